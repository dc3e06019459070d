"""`npuforge kernels`."""

from typing import Any

import click

from npuforge.cli.flags import compiler, connect, gear_index_flag, service_flags
from npuforge.cli.opening import is_model_id, open_model
from npuforge.cli.options import compile_flags
from npuforge.cli.output import print_json, wants_json


@click.command()
@click.argument("model")
@gear_index_flag
@compile_flags
@service_flags
def kernels(model: str, gear: int | None, options: dict[str, Any]) -> None:
    """Print the kernel graph of MODEL, with each port classed as in, out or internal.

    MODEL is an ONNX or .json file, a built .npuf file, or the id of a model on the service.

    \b
    npuforge kernels examples/mlp.json
    """
    with connect() if is_model_id(model) else compiler() as backend:
        text = open_model(backend, model, options).kernels(gear)
    if wants_json():
        print_json({"text": text})
    else:
        click.echo(text, nl=False)
