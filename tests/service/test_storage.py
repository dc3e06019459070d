"""What is kept, for how long, and what happens when it is damaged."""

import asyncio
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from npuforge import Refused
from service.errors import CannotStart, StorageFull, Unauthenticated
from service.settings import DatabaseSettings, MachineSettings
from service.store.database import Database
from service.store.files import BlobFiles
from service.store.tables import metadata
from service.store.tokens import OPERATOR, Gate
from tests.samples import adder, check_linear, codes, linear
from tests.servers import Service, npuforge, wait_for


def flip_a_byte(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        byte = file.read(1)[0]
        file.seek(before.st_size // 2)
        file.write(bytes([byte ^ 0x40]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("use", ["run", "download", "compile"])
def test_a_damaged_blob_is_never_served_and_an_upload_repairs_it(service, client, http, use):
    proto, weights = linear(256)
    model = client.compile(proto, dims={"batch": 1})
    check_linear(model, weights)
    digest = client.upload(proto.SerializeToString())
    flip_a_byte(service.data_dir / "blobs" / digest)

    if use == "run":
        with pytest.raises(Refused, match="damaged"):
            check_linear(model, weights)
    elif use == "download":
        assert codes(http.get(model.summary["url"])) == ["damaged_blob"]
    else:
        request = {"onnx": digest, "options": {"dims": {"batch": 2}}}
        assert codes(http.post("/compile", json=request)) == ["damaged_blob"]
    assert http.head(f"/blobs/{digest}").status_code == 404
    check_linear(client.compile(proto, dims={"batch": 1}), weights)


def test_rot_that_leaves_the_seal_fitting_is_not_compiled(service, client, http):
    digest = client.upload(linear()[0].SerializeToString())
    flip_a_byte(path := service.data_dir / "blobs" / digest)
    os.utime(path, (yesterday := time.time() - 86400, yesterday))
    stamp = BlobFiles(MachineSettings(data_dir=service.data_dir)).stamp(digest)
    path.with_suffix(".seal").write_text(stamp)
    assert http.head(f"/blobs/{digest}").status_code == 200
    request = {"onnx": digest, "options": {"dims": {"batch": 1}}}
    assert codes(http.post("/compile", json=request)) == ["damaged_blob"]


def test_quota_and_expiry(start_service):
    service = start_service("--max-storage", "1MB", "--upload-ttl", 1, "--model-ttl", 2.5)
    client, http = service.client(), service.http()
    proto, weights = linear(400)
    model = client.compile(proto, dims={"batch": 1})
    loose = client.upload(b"nothing refers to this")
    idle = client.compile(adder())

    assert codes(http.post("/blobs", content=bytes(500_000))) == ["storage_limit"]
    assert http.post("/blobs", content=proto.SerializeToString()).status_code == 200

    def idle_model_is_gone():
        check_linear(model, weights)
        time.sleep(0.1)
        return idle.id not in [entry["model_id"] for entry in client.models()]

    wait_for(idle_model_is_gone)
    assert http.head(f"/blobs/{loose}").status_code == 404
    check_linear(model, weights)

    model.delete()
    wait_for(lambda: [path.name for path in (service.data_dir / "blobs").iterdir()] == ["drafts"])
    assert http.post("/blobs", content=bytes(500_000)).status_code == 200


def test_an_upload_leaves_room_for_the_database(tmp_path):
    files = BlobFiles(MachineSettings(data_dir=tmp_path, min_free_disk="1EiB"))
    with pytest.raises(StorageFull):
        files.save([b"anything"])


def test_the_migrations_make_the_tables_and_a_newer_database_is_refused(tmp_path):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection), metadata)

    with closing(Database(settings := DatabaseSettings(data_dir=tmp_path))) as database:
        assert asyncio.run(database.read(differences)) == []
    with closing(sqlite3.connect(tmp_path / "npuforge.db", isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(CannotStart, match="newer npuforge"):
        Database(settings)


def test_off_loopback_the_first_start_makes_a_token_and_no_later_one_does(tmp_path):
    async def start_twice(database):
        gate = Gate(database, None, public=True)
        with pytest.raises(Unauthenticated):
            await gate.identify(None)
        assert await gate.identify(await gate.make_first_token()) == OPERATOR
        assert await Gate(database, None, public=True).make_first_token() is None

    with closing(Database(DatabaseSettings(data_dir=tmp_path))) as database:
        asyncio.run(start_twice(database))


def test_a_sqlite_url_names_a_file_that_takes_one_server(start_service, tmp_path):
    flags = "--database", f"sqlite:///{tmp_path}/records.db", "--workers", 1, "--devices", 0
    start_service(*flags).client().compile(adder())
    assert (tmp_path / "records.db").exists()
    second = npuforge("serve", "--port", 0, *flags, cwd=tmp_path)
    assert second.returncode == 1
    assert "Another npuforge server is using this database" in second.stderr


def test_a_start_removes_the_temporary_folders_of_killed_servers_only(tmp_path):
    with tempfile.TemporaryDirectory() as shared:  # A socket's path must be short.
        (foreign := Path(shared, "pymp-foreign")).mkdir()
        flags = "--workers", 1, "--devices", 0
        with Service(tmp_path / "alive", *flags, TMPDIR=shared):
            kept = set(Path(shared).iterdir())
            with Service(tmp_path / "killed", *flags, TMPDIR=shared) as killed:
                killed.kill()
                assert set(Path(shared).iterdir()) > kept
                assert killed.start().stop() == 0
            assert set(Path(shared).iterdir()) == kept > {foreign}


def test_a_client_frees_its_storage_from_the_command_line(start_service):
    service = start_service("--max-storage", "1MB")
    client, (proto, weights) = service.client(), linear(256)
    model = client.compile(proto, dims={"batch": 1})
    client.upload(bytes(600_000))
    with pytest.raises(Refused, match="npuforge blobs prune"):
        client.upload(bytes(600_001))
    assert "Blobs deleted: 1," in npuforge("blobs", "prune", "--url", service.url).stdout
    client.upload(bytes(600_001))
    check_linear(model, weights)
