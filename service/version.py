"""Versions as digests of source code, which change whenever behaviour can."""

from importlib.metadata import version
from pathlib import Path

from blake3 import blake3

_ROOT = Path(__file__).parent.parent


def compiler_version() -> str:
    """A build is reused only by the compiler that made it."""
    return _digest_of("schemas", "engines")


def farm_version() -> str:
    """The machines of a farm exchange pickles, so they must all agree on this."""
    return _digest_of("schemas", "engines", "service")


def _digest_of(*packages: str) -> str:
    digest = blake3(f"{version('numpy')} {version('onnx')}".encode())
    for package in packages:
        for path in sorted((_ROOT / package).rglob("*.py")):
            digest.update(path.relative_to(_ROOT).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()
