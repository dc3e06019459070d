"""`npuforge devices` and `npuforge workers`."""

from typing import Any

import click

from npuforge.cli.flags import connect, service_flags
from npuforge.cli.output import print_records


@click.command()
@service_flags
def workers() -> None:
    """List the service's compile slots.

    \b
    npuforge workers --url http://farm:8000
    """
    with connect() as client:
        found = client.workers()
    print_records("workers", found, ["id", "state", "machine", "pid"])


@click.group()
def devices() -> None:
    """The service's simulated devices.

    \b
    npuforge devices list
    npuforge devices drain 0:0:1
    """


@devices.command("list")
@service_flags
def list_devices() -> None:
    """List the devices."""
    with connect() as client:
        found = client.devices()
    _print_devices(found)


@devices.command()
@click.argument("device_id")
@service_flags
def drain(device_id: str) -> None:
    """Let a device finish the run that it is on, and give it no other."""
    with connect() as client:
        device = client.drain_device(device_id)
    _print_devices([device])


@devices.command()
@click.argument("device_id")
@service_flags
def restore(device_id: str) -> None:
    """Put a drained device back into service."""
    with connect() as client:
        device = client.restore_device(device_id)
    _print_devices([device])


def _print_devices(found: list[dict[str, Any]]) -> None:
    print_records("devices", found, ["id", "state", "machine", "pid", "queue"])
