"""What the scheduler, the workers and the API server agree on: Dask's settings, and its names."""

import asyncio
import logging
from pathlib import Path
from signal import SIGINT, SIGTERM
from urllib.parse import urlsplit

import dask
from distributed import Security

from service.errors import CannotStart
from service.farm.tls import AUTHORITY, CERTIFICATE, KEY
from service.settings import MachineSettings, is_loopback

EXTENSION = "npuforge"
"""The name of our part of a Dask worker, and of the report that rides on its heartbeats."""
STAGE_TOPIC = "npuforge-stage"
NO_DASHBOARD = "127.0.0.1:0"
"""Dask opens an HTTP port even with no dashboard, and by default on every address."""


def configure_dask() -> None:
    dask.config.set(
        {
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "distributed.scheduler.worker-ttl": "30s",
            "distributed.worker.profile.enabled": False,
            "distributed.comm.timeouts.connect": "5s",
            "distributed.admin.large-graph-warning-threshold": "1TB",
            # Each connection would keep its last 1000 messages, with the tensors in them.
            "distributed.admin.low-level-log-length": 1,
            "distributed.admin.tick.interval": "500ms",
            "distributed.admin.system-monitor.interval": "10s",
        }
    )
    # Dask gives its loggers a format of their own when it is imported.
    for name in "distributed", "distributed.client":
        logger = logging.getLogger(name)
        logger.handlers.clear()
        logger.propagate = True
        logger.setLevel(logging.WARNING)


def security_for(tls_dir: Path | None, *hosts: str) -> Security:
    if {"", "0.0.0.0", "::"} & set(hosts):
        raise CannotStart(
            "Give an address or name by which the farm's other machines reach this one."
        )
    if tls_dir is None:
        if exposed := [host for host in hosts if not is_loopback(host)]:
            raise CannotStart(
                f"{exposed[0]} is not on loopback, so the farm needs TLS. "
                "Run `npuforge certs DIR`, and give --tls-dir DIR."
            )
        return Security()
    if missing := [
        name for name in (AUTHORITY, CERTIFICATE, KEY) if not (tls_dir / name).is_file()
    ]:
        raise CannotStart(f"{tls_dir} lacks {missing[0]}. `npuforge certs` makes such a folder.")
    files = {
        f"tls_{role}_{part}": str(tls_dir / name)
        for role in ("client", "scheduler", "worker")
        for part, name in (("cert", CERTIFICATE), ("key", KEY))
    }
    return Security(require_encryption=True, tls_ca_file=str(tls_dir / AUTHORITY), **files)


def protocol_for(tls_dir: Path | None) -> str:
    return "tls" if tls_dir else "tcp"


def find_scheduler(settings: MachineSettings, *own_hosts: str) -> tuple[str, Security]:
    if not settings.scheduler or not settings.store:
        raise CannotStart("A farm needs --scheduler, and a --store that all its machines reach.")
    protocol = protocol_for(settings.tls_dir)
    address = settings.scheduler if "://" in settings.scheduler else f"//{settings.scheduler}"
    try:
        url = urlsplit(address, protocol)
        host, port = url.hostname, url.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise CannotStart("--scheduler takes an address such as tls://farm:8786.")
    security = security_for(settings.tls_dir, host, *own_hosts)
    if url.scheme != protocol:
        raise CannotStart(
            "--scheduler starts with tls:// if there is a --tls-dir, and else tcp://."
        )
    return url.geturl(), security


def on_stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in SIGINT, SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
