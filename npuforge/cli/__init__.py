"""The `npuforge` command. A command's module is imported only when that command runs."""

from importlib import import_module
from typing import Any

import click

from npuforge import __version__
from npuforge.cli.output import fail
from npuforge.errors import NpuforgeError

# A command's name, its module here, and its line in the help. The function has the same name.
COMMANDS = [
    ("serve", "serve", "Start the service."),
    ("compile", "compile", "Compile a model, and report where each node runs."),
    ("run", "run", "Run a model on the simulator."),
    ("profile", "profile", "Show where a model's estimated time goes."),
    ("kernels", "kernels", "Print a model's kernel graph."),
    ("export", "formats", "Write a build as standard ONNX."),
    ("convert", "formats", "Convert between ONNX and graph JSON."),
    ("schema", "formats", "Print the JSON Schema of graph JSON."),
    ("targets", "targets", "List the chips, or print one to describe your own."),
    ("ops", "ops", "List the ops, and write, register and roll back custom ones."),
    ("check", "explain", "List all that would not compile or would fall back, without building."),
    ("explain", "explain", "Say why nodes fall back, what that costs, and what fixes it."),
    ("verify", "accuracy", "Find the first tensor that drifts from the unoptimised graph."),
    ("tune-precision", "accuracy", "Find the few nodes that must stay in fp32."),
    ("diff", "comparison", "Show what changes from one build to another."),
    ("sweep", "comparison", "Compile one model over targets and options, into a table."),
    ("models", "models", "List, download and delete the models on a service."),
    ("blobs", "blobs", "List and delete the files that you have uploaded."),
    ("jobs", "jobs", "List, watch and cancel compile jobs."),
    ("devices", "farm", "List, drain and restore the simulated devices."),
    ("workers", "farm", "List the compile slots."),
    ("tokens", "tokens", "Create, list and revoke the clients' tokens."),
    ("scheduler", "cluster", "Start the scheduler of a farm of several machines."),
    ("worker", "cluster", "Offer this machine's compile slots and devices to a farm."),
    ("certs", "cluster", "Make the TLS certificates for a farm."),
    ("completion", "completion", "Print a script for your shell's completion."),
]

_FARM_EXTRA = ("cryptography", "dask", "distributed", "psycopg")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name, _, _ in COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for name, module, _ in COMMANDS:
            if name == cmd_name:
                command: click.Command = getattr(
                    import_module(f"npuforge.cli.{module}"), name.replace("-", "_")
                )
                return command
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, _, summary in COMMANDS])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (NpuforgeError, OSError) as error:
            fail(error)
        except ModuleNotFoundError as error:
            if error.name not in _FARM_EXTRA:
                raise
            message = f"A farm needs {error.name}. Install npuforge with its extra, [farm]."
            raise click.ClickException(message) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s", prog_name="npuforge")
def main() -> None:
    """Compile models for NPUs, and run them, without the hardware.

    \b
    npuforge compile model.onnx --dim batch=1
    npuforge run model.onnx --dim batch=1 --input x=x.npy -o outputs.npz

    `npuforge COMMAND --help` has more examples.

    Exits with 1 when refused, 2 for wrong usage, and 3 when the service cannot be reached.
    """
