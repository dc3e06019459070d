"""A farm that would be unsafe, or could not work, does not start."""

import pytest

from service.errors import CannotStart
from service.farm.dask_setup import find_scheduler
from service.farm.tls import make_certificates
from service.settings import MachineSettings
from tests.servers import npuforge


@pytest.mark.parametrize(
    ("settings", "own_host", "reason"),
    [
        ({"scheduler": "tcp://farm.example:8786"}, "127.0.0.1", "needs TLS"),
        ({"scheduler": "127.0.0.1:8786"}, "worker.example", "needs TLS"),
        ({"scheduler": "tls://127.0.0.1:8786"}, "127.0.0.1", "--tls-dir"),
        ({"scheduler": "127.0.0.1"}, "127.0.0.1", "takes an address"),
        ({"scheduler": "127.0.0.1:8786", "store": None}, "127.0.0.1", "--store"),
    ],
)
def test_unsafe_or_incomplete_settings_are_refused(settings, own_host, reason):
    with pytest.raises(CannotStart, match=reason):
        find_scheduler(MachineSettings(**{"store": "s3://bucket"} | settings), own_host)


def test_certificates_are_private_and_never_overwritten(tmp_path):
    make_certificates(tmp_path)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    with pytest.raises(FileExistsError):
        make_certificates(tmp_path)
    settings = MachineSettings(scheduler="farm.example:8786", store="s3://b", tls_dir=tmp_path)
    address, security = find_scheduler(settings)
    assert (address, security.require_encryption) == ("tls://farm.example:8786", True)


def test_a_mistyped_data_folder_does_not_pass_for_a_service_without_tokens(tmp_path):
    flags = "--data-dir", tmp_path / "typo"
    assert npuforge("tokens", "list", *flags).returncode == 2
    assert not (tmp_path / "typo").exists()
    assert "new database" in npuforge("tokens", "create", "ci", *flags).stderr
