"""The blob store when its files, or its bucket, fail."""

import asyncio
import errno
import os
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

from schemas.problems import UnknownBlob
from service.errors import CannotStart, StorageFull, Unavailable
from service.settings import Settings
from service.store import bucket
from service.store.blobs import Blobs
from service.store.database import Database
from service.store.files import BlobFiles
from service.store.tokens import OPERATOR, Caller

CLIENT = Caller("ci", "compiler")


@pytest.fixture
def blobs(tmp_path):
    settings = Settings(data_dir=tmp_path, max_storage=1000)
    with closing(Database(settings)) as database:
        yield Blobs(database, BlobFiles(settings), settings)


def upload(blobs, content):
    async def chunks():
        yield content

    return asyncio.run(blobs.receive(chunks(), CLIENT))


def listed(blobs, caller=CLIENT):
    return asyncio.run(blobs.search(caller, None, 10, 0))


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def test_an_upload_that_is_not_stored_takes_no_quota_and_no_earlier_claim(blobs, monkeypatch):
    kept = upload(blobs, b"kept")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing(OSError(errno.ENOSPC, "full")))
        for content in bytes(900), b"kept":
            with pytest.raises(StorageFull):
                upload(blobs, content)
        with pytest.raises(StorageFull):
            asyncio.run(blobs.save(b"small", CLIENT))
    assert listed(blobs) == [kept]
    assert blobs.files.has(kept.digest)
    upload(blobs, b"1" * 900)


def test_a_file_that_cannot_be_removed_goes_with_a_later_sweep(blobs, monkeypatch):
    digest = upload(blobs, b"doomed").digest
    with monkeypatch.context() as patch:
        patch.setattr(blobs.files, "remove", failing(Unavailable.of("store_unavailable", "")))
        asyncio.run(blobs.delete(digest, CLIENT))
    assert blobs.files.has(digest)
    assert listed(blobs, OPERATOR) == []
    with pytest.raises(UnknownBlob):
        asyncio.run(blobs.find(digest, OPERATOR))
    asyncio.run(blobs.sweep())
    assert not blobs.files.has(digest)


def test_a_file_that_was_uploaded_again_outlives_its_pending_removal(blobs, monkeypatch):
    digest = upload(blobs, b"wanted").digest
    with monkeypatch.context() as patch:
        patch.setattr(blobs.files, "remove", failing(Unavailable.of("store_unavailable", "")))
        asyncio.run(blobs.delete(digest, CLIENT))
    upload(blobs, b"wanted")
    asyncio.run(blobs.sweep())
    assert asyncio.run(blobs.find(digest, CLIENT)).digest == digest


@pytest.fixture
def s3(monkeypatch):
    """Answers every request with its `status`, or while that is None with nothing."""
    ended = Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if server.status is None:
                ended.wait()
                return
            self.send_response(server.status)
            self.send_header("Content-Length", "0")
            self.send_header("ETag", '"0"')
            self.end_headers()

        do_PUT = do_HEAD = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION":
            monkeypatch.setenv(name, "test")
        server.status = 200
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        ended.set()
        server.shutdown()


def copies_of_s3(folder, **settings):
    return BlobFiles(Settings(data_dir=folder, store="s3://bucket/blobs", **settings))


def test_a_bucket_that_has_gone_or_is_silent_is_unavailable(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "_SILENCE_S", 0.2)
    files = copies_of_s3(tmp_path)
    s3.status = 404
    with pytest.raises(Unavailable):
        files.save([b"anything"])
    s3.status = None
    with pytest.raises(Unavailable):
        files.has("0" * 64)


def test_a_store_that_would_keep_nothing_is_refused(tmp_path):
    with pytest.raises(CannotStart, match="s3://"):
        BlobFiles(Settings(data_dir=tmp_path, store="memory:///"))


def test_the_cache_drops_what_was_used_longest_ago(s3, tmp_path):
    files = copies_of_s3(tmp_path, blob_cache=250)
    used, idle = (files.save([bytes([n]) * 100]).digest for n in range(2))
    (abandoned := tmp_path / "cache/drafts/of-a-killed-process").touch()
    for path in abandoned, *tmp_path.glob("cache/*.seal"):
        os.utime(path, (long_ago := time.time() - 10**6, long_ago))
    files.fetch(used)
    new = [files.save([bytes([n]) * 100]).digest for n in range(2, 4)]
    # It is still too full, but another process may be about to open any of the rest.
    assert [bool(files.stamp(each)) for each in (idle, used, *new)] == [False, True, True, True]
    assert not abandoned.exists()


def test_the_cache_is_not_listed_for_every_copy(s3, tmp_path, monkeypatch):
    files, trims = copies_of_s3(tmp_path, blob_cache=100_000), []
    monkeypatch.setattr(files, "_trim_cache", lambda: trims.append(1))
    for n in range(20):
        files.save([bytes([n]) * 100])
    assert len(trims) == 2
