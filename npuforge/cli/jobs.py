"""`npuforge jobs`."""

import click

from npuforge.cli.flags import connect, service_flags
from npuforge.cli.output import print_json, print_records, say, wants_json
from npuforge.cli.report import print_report


@click.group()
def jobs() -> None:
    """The compile jobs on the service.

    \b
    npuforge jobs list --state running
    npuforge jobs watch JOB_ID
    """


@jobs.command("list")
@click.option("--state", help="Only those queued, running, succeeded, failed or cancelled.")
@click.option("--limit", default=50, show_default=True, help="How many to list.")
@service_flags
def list_jobs(state: str | None, limit: int) -> None:
    """List your jobs, newest first."""
    with connect() as client:
        found = client.jobs(state, limit)
    print_records("jobs", found, ["job_id", "owner", "state", "stage", "attempts", "created_at"])


@jobs.command()
@click.argument("job_id")
@service_flags
def watch(job_id: str) -> None:
    """Print a job's stages as they begin, and then its outcome."""
    with connect() as client:
        model = client.job(job_id).result(on_stage=None if wants_json() else say)
    (print_json if wants_json() else print_report)(model.report)


@jobs.command()
@click.argument("job_ids", metavar="JOB_ID...", nargs=-1, required=True)
@service_flags
def cancel(job_ids: tuple[str, ...]) -> None:
    """Cancel jobs."""
    with connect() as client:
        for job_id in job_ids:
            client.job(job_id).cancel()
