"""`npuforge scheduler`, `npuforge worker` and `npuforge certs`."""

from pathlib import Path

import click

from npuforge.cli.output import say
from npuforge.cli.settings import settings_flags
from service.farm.tls import make_certificates
from service.settings import SchedulerSettings, WorkerSettings


@click.command()
@settings_flags(SchedulerSettings)
def scheduler(settings: SchedulerSettings) -> None:
    """Start the Dask scheduler, which the API server and the workers connect to.

    It keeps nothing that matters, and may be restarted at any time.

    \b
    npuforge scheduler --host 10.0.0.5 --tls-dir certs
    """
    from service.farm.scheduler import run_scheduler

    run_scheduler(settings, lambda address: say(f"The scheduler is listening on {address}"))


@click.command()
@settings_flags(WorkerSettings)
def worker(settings: WorkerSettings) -> None:
    """Offer this machine's compile slots and devices to a farm.

    \b
    npuforge worker --scheduler tls://farm:8786 --tls-dir certs --host 10.0.0.7 \\
        --store s3://bucket --workers 4 --devices 0
    """
    from service.farm.member import run_member

    run_member(settings, lambda name: say(f"{name} has joined {settings.scheduler}"))


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def certs(folder: Path) -> None:
    """Make a farm's TLS certificates in FOLDER.

    Copy the folder to the scheduler, the API server and each worker, and name it in --tls-dir.
    Whoever has it can run code on all of them, so clients do not get it.

    \b
    npuforge certs ./certs
    """
    make_certificates(folder)
    say(f"Wrote the certificates to {folder}")
