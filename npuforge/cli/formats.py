"""`npuforge export`, `convert` and `schema`."""

import json
from pathlib import Path
from typing import Any

import click

from npuforge.cli.flags import (
    FILE,
    NEW_FILE,
    compiler,
    connect,
    gear_index_flag,
    json_flag,
    service_flags,
)
from npuforge.cli.opening import is_model_id, open_model
from npuforge.cli.options import compile_flags
from npuforge.cli.output import plain, print_json, say, wants_json

_data_file_flag = click.option(
    "--external-data",
    is_flag=True,
    help="Put the weights in OUTPUT.data, as happens anyway over 2 GB.",
)


@click.command()
@click.argument("model")
@click.option("-o", "--output", type=NEW_FILE, required=True, help="The .onnx file to write.")
@click.option("--opset", type=int, help="From 18. By default 21, or more if an op needs it.")
@click.option(
    "--rounding",
    type=click.Choice(["kernel", "op"]),
    default="kernel",
    help="Round 16-bit floats where a kernel stores them, as the simulator does (the default), "
    "or after every op, which leaves no casts inside kernels.",
)
@gear_index_flag
@_data_file_flag
@compile_flags
@service_flags
def export(model: str, output: Path, options: dict[str, Any], **how: Any) -> None:
    """Write the build of MODEL as standard ONNX: simplified, in the chosen precision, and with
    each node's engine in its metadata.

    MODEL is an ONNX or .json file, which is compiled first, a built .npuf file, or the id of a
    model on the service.

    \b
    npuforge export bert.onnx --dim batch=1,sequence=128 --precision fp16 -o bert-fp16.onnx
    npuforge export resnet.npuf --opset 18 --rounding op -o resnet.onnx
    """
    _spare(Path(model), output)
    with connect() if is_model_id(model) else compiler() as backend:
        _report(open_model(backend, model, options).export(output, **how))


@click.command()
@click.argument("file", type=FILE)
@click.argument("destination", type=NEW_FILE, required=False, metavar="[OUTPUT]")
@click.option("-o", "--output", type=NEW_FILE, help="OUTPUT, given as a flag.")
@_data_file_flag
@json_flag
def convert(file: Path, destination: Path | None, output: Path | None, external_data: bool) -> None:
    """Convert FILE between ONNX and graph JSON, node for node and bit for bit.

    The endings decide the formats. OUTPUT is by default FILE with the other ending. No service is
    needed, and nothing is compiled.

    \b
    npuforge convert model.onnx model.json
    npuforge convert examples/mlp.json -o mlp.onnx
    """
    from npuforge.converting import convert_file

    if destination and output:
        raise click.UsageError("Name one OUTPUT.")
    output = destination or output
    if output is None:
        output = file.with_suffix(".onnx" if file.suffix.lower() == ".json" else ".json")
        if output.exists():
            raise click.UsageError(f"{output} exists. To replace it, name it as OUTPUT.")
    if output.suffix.lower() not in (".onnx", ".json"):
        raise click.UsageError("OUTPUT must end in .onnx or .json.")
    _spare(file, output)
    written, complaint = convert_file(file, output, external_data)
    if complaint:
        click.echo(plain(f"Other tools may refuse it. {complaint}"), err=True)
    _report(written)


@click.command()
def schema() -> None:
    """Print the JSON Schema of graph JSON, with which editors complete and check a graph.

    \b
    npuforge schema > graph.schema.json
    Then start a graph with {"$schema": "graph.schema.json", ...
    """
    from schemas.json_schema import graph_json_schema

    click.echo(json.dumps(graph_json_schema(), indent=2))


def _spare(source: Path, output: Path) -> None:
    if source.exists() and output.exists() and output.samefile(source):
        raise click.UsageError(f"That would overwrite {source}; choose another output.")


def _report(written: list[Path]) -> None:
    if wants_json():
        print_json({"files": list(map(str, written))})
    else:
        say(f"Wrote {' and '.join(map(str, written))}")
