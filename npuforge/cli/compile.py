"""`npuforge compile`."""

from pathlib import Path
from typing import Any

import click

from npuforge.cli.atc import WithAtcSection, atc_flags
from npuforge.cli.flags import FILE, NEW_FILE, compiler, service_flags
from npuforge.cli.gates import enforce, gate_flags
from npuforge.cli.options import compile_flags
from npuforge.cli.output import print_json, say, wants_json
from npuforge.cli.report import print_assignments, print_report
from npuforge.sources import Source


@click.command(cls=WithAtcSection)
@click.argument("file", type=FILE, required=False)
@click.option("-o", "--output", type=NEW_FILE, help="Write the built model to this .npuf file.")
@click.option("--nodes", is_flag=True, help="List every node with its engine.")
@click.option(
    "--no-weights",
    is_flag=True,
    help="Strip the weights first. The model is placed, planned and timed, and cannot be run.",
)
@gate_flags
@compile_flags
@service_flags
@atc_flags
def compile(
    file: Path,
    output: Path | None,
    nodes: bool,
    no_weights: bool,
    gates: dict[str, Any],
    options: dict[str, Any],
) -> None:
    """Compile FILE, an ONNX model or a graph in a .json file.

    It uses the service at --url, and without one it compiles by itself.

    \b
    npuforge compile bert.onnx --dim batch=1 --dim sequence=128
    npuforge compile resnet.onnx --shape x=1,3,224,224 --target ascend310p3 -o resnet.npuf
    npuforge compile --model=resnet.onnx --framework=5 --output=resnet \\
        --soc_version=Ascend310P3 --input_shape="x:-1,3,224,224" --dynamic_batch_size=1,4,8
    npuforge compile resnet.onnx --config tuned.json --forbid host_cpu --max-latency 2ms
    """
    if output and output.exists() and output.samefile(file):
        raise click.UsageError("The built model would overwrite FILE; choose another --output.")
    source: Source = file
    if no_weights:
        from npuforge.stripping import without_weights

        source = without_weights(file)
    with compiler() as backend:
        model = backend.compile(source, **options)
        enforce(model, gates)
        if output:
            model.save(output)
    if wants_json():
        print_json(model.report)
        return
    print_report(model.report)
    if nodes:
        say()
        print_assignments(model.report["assignments"])
    if output:
        say()
        say(f"Wrote {output}")
