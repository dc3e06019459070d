"""The flags that several commands share, and the service or compiler that they choose."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from npuforge.cli.output import WANTS_JSON, progress

if TYPE_CHECKING:
    from npuforge.client import Client
    from npuforge.local import LocalCompiler
    from schemas.targets import Target

Command = Callable[..., Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_URL = "npuforge.url"
_PLUGINS = "npuforge.plugins"
_TARGETS = "npuforge.targets"


def _remember(key: str) -> Callable[[click.Context, click.Parameter, Any], None]:
    def remember(ctx: click.Context, param: click.Parameter, value: Any) -> None:
        # A subcommand's default must not undo what was typed after its group.
        source = ctx.get_parameter_source(param.name or "")
        if key not in ctx.meta or source is ParameterSource.COMMANDLINE:
            ctx.meta[key] = value

    return remember


json_flag = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=_remember(WANTS_JSON),
    help="Print only the answer, or the problem, as JSON.",
)


def service_flags(command: Command) -> Command:
    """--url and --json, which `connect`, `compiler` and `wants_json` then read."""
    return click.option(
        "--url",
        envvar="NPUFORGE_URL",
        show_envvar=True,
        expose_value=False,
        callback=_remember(_URL),
        help="The service. Its token is read from NPUFORGE_TOKEN.",
    )(json_flag(command))


def service_url() -> str | None:
    return click.get_current_context().meta.get(_URL)


@contextmanager
def connect() -> Iterator["Client"]:
    """A client of the service at --url, or on this machine. Print after leaving the block."""
    # httpx goes without its own command line, whose imports take a third of its time.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from npuforge.client import Client

    with progress() as callbacks, Client(service_url(), **callbacks) as client:
        yield client


@contextmanager
def compiler() -> Iterator["Client | LocalCompiler"]:
    """The service at --url, and without one this process."""
    if service_url():
        with connect() as client:
            yield client
    else:
        from service.heap import collect_rarely

        collect_rarely()
        from npuforge.local import LocalCompiler

        gc.freeze()  # Or Python would walk all that was imported as it exits.
        with progress() as callbacks:
            plugins = click.get_current_context().meta.get(_PLUGINS)
            yield LocalCompiler(callbacks.get("on_stage"), plugins, local_targets())


gear_index_flag = click.option(
    "--gear-index", "gear", type=click.IntRange(0), help="Which gear. By default, the largest."
)

plugins_flag = click.option(
    "--plugins",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="NPUFORGE_PLUGINS",
    expose_value=False,
    callback=_remember(_PLUGINS),
    help="A folder of custom ops, for a compile with no service.",
)

targets_flag = click.option(
    "--targets",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="NPUFORGE_TARGETS",
    expose_value=False,
    callback=_remember(_TARGETS),
    help="A folder of further chips, as TOML files, for use with no service.",
)


def local_targets() -> dict[str, "Target"]:
    from engines.targets import load_targets

    try:
        return load_targets(click.get_current_context().meta.get(_TARGETS))
    except ValueError as error:
        raise click.UsageError(f"A target cannot be read: {error}") from None
