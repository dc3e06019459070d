"""`npuforge run`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from npuforge.cli.flags import NEW_FILE, service_flags
from npuforge.cli.opening import backend_for, open_model
from npuforge.cli.options import compile_flags
from npuforge.cli.output import in_time, print_json, print_table, say, wants_json
from npuforge.cli.report import describe_type
from npuforge.cli.tensor_files import SUFFIXES, outputs_as_json, read_inputs, write_outputs
from npuforge.tensors import Arrays, is_container

_VALUES_SHOWN = 6

inputs_flag = click.option(
    "-i",
    "--input",
    "--inputs",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help=f"A file of inputs: {', '.join(SUFFIXES)}. May be repeated.",
)


@click.command()
@click.argument("model")
@inputs_flag
@click.option("-o", "--output", type=NEW_FILE, help="Write the outputs to a file of such a kind.")
@compile_flags
@service_flags
def run(model: str, inputs: tuple[str, ...], output: Path | None, options: dict[str, Any]) -> None:
    """Run MODEL on the simulator.

    MODEL is an ONNX or .json file, which is compiled first, a built .npuf file, or the id of a
    model on the service.

    \b
    npuforge run bert.onnx --dim batch=1 --input inputs.npz -o outputs.npz
    npuforge run resnet.npuf --input x=cat.npy
    """
    if output and output.suffix.lower() not in SUFFIXES:
        raise click.UsageError(f"--output must end in one of {', '.join(SUFFIXES)}.")
    with backend_for(model) as backend:
        built = open_model(backend, model, options)
        result = built.simulate(read_inputs(inputs, built.summary["inputs"]))
    types = {port["name"]: port["dtype"] for port in built.summary["outputs"]}
    containers = {name: dtype for name, dtype in types.items() if is_container(dtype)}
    if containers and output and output.suffix.lower() != ".json":
        raise click.UsageError(
            f"Only .json can hold '{next(iter(containers))}', which is no tensor."
        )
    if output:
        write_outputs(output, _boxed(result.outputs, containers))
    if wants_json():
        print_json(vars(result) | {"outputs": outputs_as_json(_boxed(result.outputs, containers))})
        return
    rows = [
        [n, containers[n], "see --json"]
        if n in containers
        else [n, describe_type(a.dtype, a.shape), _first_values(a)]
        for n, a in result.outputs.items()
    ]
    print_table(["output", "type", "values"], rows)
    devices = f" on {', '.join(result.devices)}" if result.devices else ""
    say()
    say(f"Simulated latency: {in_time(result.simulated_latency_us)}{devices}")
    if output:
        say(f"Wrote {output}")


def _boxed(outputs: Arrays, containers: dict[str, str]) -> Arrays:
    from engines.ir.containers import box

    return outputs | {name: box(outputs[name], dtype) for name, dtype in containers.items()}


def _first_values(array: Any) -> str:
    values = np.ravel(array)[:_VALUES_SHOWN].tolist()
    texts = [f"{value:.6g}" if isinstance(value, float) else repr(value) for value in values]
    return ", ".join(texts + ["..."] * (array.size > _VALUES_SHOWN))
