"""`npuforge tokens`, which works on the service's database, whether the service is up or not."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from typing import Any, get_args

import click

from npuforge.cli.flags import json_flag
from npuforge.cli.output import print_json, print_records, say, wants_json
from npuforge.cli.settings import settings_flags
from npuforge.errors import Refused
from schemas.farm import Role
from schemas.problems import Refusal
from service.settings import DatabaseSettings
from service.store.database import DEFAULT_FILE, Database
from service.store.tokens import (
    ID_LENGTH,
    MAX_STALENESS_S,
    create_token,
    list_tokens,
    revoke_tokens,
)


@click.group()
def tokens() -> None:
    """The clients' tokens. Give the --data-dir or --database of the service.

    Once a token exists, every request needs one, on loopback too.

    \b
    npuforge tokens create ci --role compiler
    npuforge tokens revoke ci
    """


@tokens.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(get_args(Role)),
    default="compiler",
    show_default=True,
    help="What the client may do.",
)
@json_flag
@settings_flags(DatabaseSettings)
def create(name: str, role: Role, settings: DatabaseSettings) -> None:
    """Print a new token for the client NAME. It cannot be shown again.

    Tokens of one name share their jobs, blobs and models. A viewer may read them, a compiler may
    also compile, run and delete, and an admin may do everything to everyone's.
    """
    if _is_missing(settings):
        where = settings.data_dir.absolute()
        click.echo(f"Made a new database in {where}. Start the service there.", err=True)
    token = _transact(settings, create_token, name, role)
    if wants_json():
        print_json({"name": name, "role": role, "token": token})
    else:
        say(token)


@tokens.command("list")
@json_flag
@settings_flags(DatabaseSettings)
def list_all(settings: DatabaseSettings) -> None:
    """List the tokens that are valid."""
    records = [
        {
            "id": row.digest[:ID_LENGTH],
            "name": row.name,
            "role": row.role,
            "created_at": datetime.fromtimestamp(row.created_at, UTC).isoformat("T", "seconds"),
        }
        for row in _transact(settings, list_tokens)
        if not row.revoked
    ]
    print_records("tokens", records, ["id", "name", "role", "created_at"])


@tokens.command()
@click.argument("name_or_id")
@settings_flags(DatabaseSettings)
def revoke(name_or_id: str, settings: DatabaseSettings) -> None:
    """Revoke one token by its id, or all of a client's by its name."""
    say(f"Revoked: {_transact(settings, revoke_tokens, name_or_id)}")


def _is_missing(settings: DatabaseSettings) -> bool:
    """A mistyped folder must not pass for a service that has no tokens."""
    return not settings.database and not (settings.data_dir / DEFAULT_FILE).exists()


def _transact(settings: DatabaseSettings, work: Callable[..., Any], *arguments: Any) -> Any:
    if work is not create_token and _is_missing(settings):
        raise click.UsageError(f"No service keeps its data in {settings.data_dir.absolute()}.")
    with closing(Database(settings)) as database:
        try:
            result = asyncio.run(database.write(work, *arguments))
        except Refusal as refusal:
            raise Refused(refusal.problem().model_dump()) from None
    # When the command returns, a running service has taken note.
    time.sleep(MAX_STALENESS_S)
    return result
