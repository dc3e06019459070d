"""A farm's certificates. Dask runs whatever reaches its ports, so off loopback they are a must."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

AUTHORITY, CERTIFICATE, KEY = "ca.pem", "farm.pem", "farm.key"
_LIFETIME = timedelta(days=3650)


def make_certificates(folder: Path) -> None:
    """One certificate for all members. The authority's key is dropped, so it signs no other."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    authority_key, member_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority = x509.Name.from_rfc4514_string("CN=npuforge farm authority")

    def sign(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> bytes:
        is_authority, now = key is authority_key, datetime.now(UTC)
        usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(authority)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, critical=False)
            .sign(authority_key, hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
        )

    files = {
        AUTHORITY: sign(authority, authority_key),
        CERTIFICATE: sign(x509.Name.from_rfc4514_string("CN=npuforge farm member"), member_key),
        KEY: member_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ),
    }
    if any((folder / name).exists() for name in files):
        raise FileExistsError(f"{folder} holds certificates already, and they were left alone.")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    for name, content in files.items():
        with open(
            folder / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            file.write(content)
