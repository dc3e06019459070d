"""`npuforge models`."""

from pathlib import Path

import click

from npuforge.cli.flags import FILE, NEW_FILE, connect, service_flags
from npuforge.cli.output import print_json, print_records, say, wants_json
from npuforge.cli.report import print_report
from npuforge.model import Model


@click.group()
def models() -> None:
    """The models on the service.

    \b
    npuforge models list
    npuforge models download MODEL_ID -o model.npuf
    """


@models.command("list")
@service_flags
def list_models() -> None:
    """List your models, newest first."""
    with connect() as client:
        found = client.models()
    print_records("models", found, ["model_id", "name", "target", "owner", "created_at"])


@models.command()
@click.argument("model_id")
@service_flags
def show(model_id: str) -> None:
    """Summarise a model."""
    with connect() as client:
        model = client.model(model_id)
    _print(model)


@models.command()
@click.argument("file", type=FILE)
@service_flags
def upload(file: Path) -> None:
    """Put a .npuf file on the service."""
    with connect() as client:
        model = client.upload_model(file)
    _print(model)


@models.command()
@click.argument("model_id")
@click.option("-o", "--output", type=NEW_FILE, required=True, help="The .npuf file to write.")
@service_flags
def download(model_id: str, output: Path) -> None:
    """Write a model as one self-contained file."""
    with connect() as client:
        client.model(model_id).save(output)
    if not wants_json():
        say(f"Wrote {output}")


@models.command()
@click.argument("model_ids", metavar="MODEL_ID...", nargs=-1, required=True)
@service_flags
def delete(model_ids: tuple[str, ...]) -> None:
    """Drop your claim on models. Each goes with its last owner."""
    with connect() as client:
        for model_id in model_ids:
            client.model(model_id).delete()


def _print(model: Model) -> None:
    (print_json if wants_json() else print_report)(model.report)
