"""The two set-ups of a farm, behind one face."""

import asyncio
import os
import secrets
import signal
from contextlib import ExitStack, closing, contextmanager

import httpx
import pytest
from sqlalchemy import make_url

from service.farm.tls import make_certificates
from service.settings import DatabaseSettings
from service.store.database import Database
from service.store.tokens import MAX_STALENESS_S, create_token
from tests.servers import Daemon, Service, send_signal, wait_for

ADMIN_TOKEN = "the-token-of-the-admin"
DATABASE = os.environ.get("FARM_TEST_DATABASE")
"""The URL of a PostgreSQL user that may create databases."""
S3 = os.environ.get("FARM_TEST_S3")
"""The URL of an S3 server that accepts any key."""


def require_servers():
    if not (DATABASE and S3):
        reason = "needs PostgreSQL and an S3 server, which .ci/run starts"
        (pytest.fail if os.environ.get("FARM_TEST_REQUIRED") else pytest.skip)(reason)


class Farm:
    """Two compile slots and the devices `primary` and `standby`, with tokens required."""

    def __init__(self, service, database=None, scheduler=None, members=()):
        self.service = service
        self.database = database
        self.scheduler = scheduler
        self.members = members
        self.admin = service.client()
        self.primary, self.standby = ("0:0:0", "0:1:0") if members else ("0:0:0", "0:0:1")

    def await_health(self):
        def is_whole():
            states = [row["state"] for row in self.admin.workers() + self.admin.devices()]
            return sorted(states) == ["idle", "idle", "ready", "ready"]

        wait_for(is_whole)

    def opened_database(self):
        settings = DatabaseSettings(data_dir=self.service.data_dir, database=self.database)
        return closing(Database(settings))

    def make_tokens(self, *clients):
        """A token for each pair of a name and a role."""

        async def create(database):
            tokens = [await database.write(create_token, name, role) for name, role in clients]
            await asyncio.sleep(MAX_STALENESS_S)
            return tokens

        with self.opened_database() as database:
            return asyncio.run(create(database))

    def new_tokens(self, count):
        return self.make_tokens(*((secrets.token_hex(4), "compiler") for _ in range(count)))

    def add_plugin(self, name, code):
        (self.service.folder / "plugins" / f"{name}.py").write_text(code)
        assert not self.admin.ops.refresh()["errors"]

    def device(self, id):
        return next(device for device in self.admin.devices() if device["id"] == id)

    def busy_workers(self):
        return [worker["pid"] for worker in self.admin.workers() if worker["state"] == "busy"]

    def frozen_workers(self):
        """Hold every compile slot still, so that jobs stay where they are."""
        return frozen([worker["pid"] for worker in self.admin.workers()])


@contextmanager
def frozen(pids):
    for pid in pids:
        send_signal(pid, signal.SIGSTOP)
    try:
        yield pids
    finally:
        for pid in pids:
            send_signal(pid, signal.SIGCONT)


def _plugins(folder):
    (folder / "plugins").mkdir(parents=True)
    return "--plugins", folder / "plugins"


@contextmanager
def one_machine(folder, *flags):
    with Service(folder, *_plugins(folder), *flags, NPUFORGE_TOKEN=ADMIN_TOKEN) as service:
        yield Farm(service)


@contextmanager
def several_machines(folder, *flags, members=2, member_flags=("--workers", 1, "--devices", 1)):
    """A scheduler, workers and an API server that share only PostgreSQL, S3 and TLS."""
    with ExitStack() as stack:
        database = stack.enter_context(new_database())
        bucket = f"npuforge-{secrets.token_hex(4)}"
        httpx.put(f"{S3}/{bucket}", trust_env=False).raise_for_status()
        make_certificates(folder / "certs")
        shared = {
            "NPUFORGE_TLS_DIR": str(folder / "certs"),
            "NPUFORGE_STORE": f"s3://{bucket}/blobs",
            "AWS_ENDPOINT_URL": S3,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }
        scheduler = Daemon(folder / "scheduler", "scheduler", "--port", 0, **shared)
        shared["NPUFORGE_SCHEDULER"] = stack.enter_context(scheduler).url
        workers = [
            Daemon(folder / f"worker-{n}", "worker", "--server-id", n, *member_flags, **shared)
            for n in range(members)
        ]
        service = Service(
            folder / "api",
            "--database",
            database,
            *_plugins(folder / "api"),
            *flags,
            NPUFORGE_TOKEN=ADMIN_TOKEN,
            **shared,
        )
        for daemon in *workers, service:
            stack.callback(daemon.launch().kill)
        for daemon in *workers, service:
            daemon.await_greeting()
        yield Farm(service, database, scheduler, workers)


@contextmanager
def new_database():
    import psycopg

    name = f"npuforge_{secrets.token_hex(4)}"
    with psycopg.connect(DATABASE, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield make_url(DATABASE).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
