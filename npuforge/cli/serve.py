"""`npuforge serve`."""

import json
import os

import click

from npuforge.cli.settings import settings_flags
from service.farm.fork_server import start_fork_server
from service.settings import Settings

_EXAMPLE = {
    "inputs": [{"name": "x", "dtype": "float32", "shape": [2]}],
    "nodes": [{"op": "Relu", "inputs": ["x"], "outputs": ["y"]}],
    "outputs": ["y"],
}


@click.command()
@settings_flags(Settings)
def serve(settings: Settings) -> None:
    """Start the service.

    Each flag is also a variable: NPUFORGE_PORT and so on. Sizes take units, as in 2GiB.
    NPUFORGE_TOKEN sets an admin's token. Off loopback tokens are required, and a first start
    without one makes one.

    \b
    npuforge serve
    npuforge serve --host 0.0.0.0 --data-dir /var/lib/npuforge --workers 4 --plugins ops
    """
    # Nothing that the service starts has a use for it.
    token = os.environ.pop("NPUFORGE_TOKEN", "").strip()
    # The children's imports and ours then run side by side.
    start_fork_server()
    from service.server import serve

    serve(settings, token, _announce)


def _announce(url: str, needs_token: bool, first_token: str | None) -> None:
    lines = [f"npuforge is listening on {url}"]
    if first_token:
        lines += [
            "This admin's token is shown only once:",
            f"  export NPUFORGE_TOKEN={first_token}",
        ]
    reachable = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    header = ' -H "Authorization: Bearer $NPUFORGE_TOKEN"' if needs_token else ""
    graph = json.dumps(_EXAMPLE, separators=(",", ":"))
    lines += ["Try it:", f"  curl {reachable}/compile{header} -d '{graph}'"]
    click.echo("\n".join(lines))
