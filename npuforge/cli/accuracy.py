"""`npuforge verify` and `npuforge tune-precision`."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from npuforge.cli.flags import FILE, NEW_FILE, service_flags
from npuforge.cli.opening import backend_for, is_built, open_model
from npuforge.cli.options import compile_flags
from npuforge.cli.output import in_time, print_json, print_table, say, wants_json
from npuforge.cli.report import some_of
from npuforge.cli.run import inputs_flag
from npuforge.cli.tensor_files import read_inputs
from npuforge.model import write_file
from npuforge.tensors import Port

_TOLERANCE = click.FloatRange(min=0)
_seed_flag = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Draws the inputs that are not given."
)


@click.command()
@click.argument("model")
@inputs_flag
@_seed_flag
@click.option(
    "--tolerance",
    type=_TOLERANCE,
    help="The largest error, over the tensor's largest magnitude. By default it suits the types.",
)
@click.option("--source", type=FILE, help="The ONNX or .json file that a built MODEL should equal.")
@click.option("--all", "all_tensors", is_flag=True, help="List every tensor that was compared.")
@compile_flags
@service_flags
def verify(
    model: str,
    inputs: tuple[str, ...],
    source: Path | None,
    options: dict[str, Any],
    **settings: Any,
) -> None:
    """Run MODEL beside its unoptimised graph, and name the first tensor that drifts.

    MODEL is an ONNX or .json file, a built .npuf file with its --source, or the id of a model on
    the service. It exits with 1 if an output is outside the tolerance.

    \b
    npuforge verify bert.onnx --dim batch=1 --precision fp16 --input inputs.npz
    npuforge verify bert.npuf --source bert.onnx
    """
    with backend_for(model) as backend:
        built = open_model(backend, model, options)
        if source:
            summary = built.summary
            gears = [{p["name"]: p["shape"] for p in gear["inputs"]} for gear in summary["gears"]]
            outputs = [port["name"] for port in summary["outputs"]]
            settings["source"] = backend.compile(source, gears=gears, dims={}, outputs=outputs)
        answer = built.verify(read_inputs(inputs, built.summary["inputs"]), **settings)
    (print_json if wants_json() else _print_verification)(answer)
    sys.exit(not answer["passed"])


@click.command()
@click.argument("model")
@inputs_flag
@_seed_flag
@click.option(
    "--tolerance",
    type=_TOLERANCE,
    default=0.01,
    show_default=True,
    help="The largest error of an output, over its largest magnitude.",
)
@click.option(
    "--max-builds",
    type=click.IntRange(1, 1000),
    default=60,
    show_default=True,
    help="Make the set no smaller after this many builds.",
)
@click.option("-o", "--output", type=NEW_FILE, help="Write the options for `compile --config`.")
@compile_flags
@service_flags
def tune_precision(
    model: str,
    inputs: tuple[str, ...],
    output: Path | None,
    options: dict[str, Any],
    **settings: Any,
) -> None:
    """Find a small set of MODEL's nodes to keep in fp32, so that it meets a tolerance.

    The others take --precision, by default fp16. An input that is given again starts another
    sample. It exits with 1, and writes nothing, if the tolerance cannot be met.

    \b
    npuforge tune-precision bert.onnx --dim batch=1 -i a.npz -i b.npz -o tuned.json
    npuforge compile bert.onnx --config tuned.json
    """
    if output and output.exists() and Path(model).exists() and output.samefile(model):
        raise click.UsageError("The options would overwrite MODEL; choose another --output.")
    if is_built(model) and "precision" in options:
        settings["precision"] = options.pop("precision")
    with backend_for(model) as backend:
        built = open_model(backend, model, options)
        answer = built.tune_precision(_samples(inputs, built.summary["inputs"]), **settings)
    text = json.dumps(answer["options"], indent=2)
    if output and answer["met"]:
        write_file(output, [f"{text}\n".encode()])
    if wants_json():
        print_json(answer)
    else:
        _print_tuning(answer)
        if answer["met"]:
            say()
            click.echo(f"Wrote {output}" if output else text)
    sys.exit(not answer["met"])


def _samples(arguments: Iterable[str], ports: list[Port]) -> list[dict[str, Any]]:
    samples: list[dict[str, Any]] = []
    for argument in arguments:
        found = read_inputs([argument], ports)
        if not samples or not samples[-1].keys().isdisjoint(found):
            samples.append({})
        samples[-1] |= found
    return samples


def _error(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.2e}"


def _cosine(value: float | None) -> str:
    return "-" if value is None else f"{value:.6f}"


def _print_verification(answer: dict[str, Any]) -> None:
    verdict = "Passed: every" if answer["passed"] else "Failed: not every"
    say(f"{verdict} output is within {answer['tolerance']:g} of the unoptimised graph's.")
    seeded = f" Seeded inputs: {some_of(answer['seeded'])}." if answer["seeded"] else ""
    say(f"Tensors compared: {answer['compared']:,}.{seeded}")
    for heading, errors in ("tensor", answer["tensors"]), ("output", answer["outputs"]):
        if errors:
            say()
            print_table(
                [heading, "node", "type", "max error", "relative", "cosine", ""],
                (
                    [
                        *(each["tensor"], each["node"], each["dtype"]),
                        *(_error(each["max_error"]), _error(each["relative_error"])),
                        *(_cosine(each["cosine"]), "" if each["within_tolerance"] else "drifts"),
                    ]
                    for each in errors
                ),
            )
    if drift := answer["first_drift"]:
        _print_place("First drift", drift)
        errors = f"{_error(drift['max_error'])}, relative {_error(drift['relative_error'])}"
        say(f"  largest error {errors}, cosine {_cosine(drift['cosine'])}")
    if overflow := answer["first_overflow"]:
        _print_place("First overflow", overflow)
        if overflow["in_reference"]:
            cause = "the unoptimised graph has them too, so look at the graph or its inputs"
        else:
            cause = f"the unoptimised graph reaches {overflow['reference_magnitude']:.3g}"
        say(f"  elements out of range: {overflow['elements']:,}; {cause}")


def _print_place(label: str, at: dict[str, Any]) -> None:
    say()
    kernel = f", in the kernel '{at['kernel']}'" if at["kernel"] not in (None, at["node"]) else ""
    node = f"node '{at['node']}', " if at["node"] else ""
    say(f"{label}: {node}tensor '{at['tensor']}' ({at['dtype']}){kernel}")


def _print_tuning(answer: dict[str, Any]) -> None:
    kept = f"{len(answer['kept']):,} of {answer['nodes']:,} nodes in fp32"
    verdict = "is met with" if answer["met"] else "is not met even with"
    say(f"The tolerance {answer['tolerance']:g} {verdict} {kept} (builds: {answer['builds']}).")
    if answer["seeded"]:
        say(f"Seeded inputs: {some_of(answer['seeded'])}. Real ones give a set that you can trust.")
    say()
    print_table(
        ["", "relative error", "latency", "fallbacks"],
        (
            [label, _error(at["relative_error"]), in_time(at["latency_us"]), at["fallback_nodes"]]
            for label, at in [("before", answer["before"]), ("after", answer["after"])]
        ),
    )
    if answer["met"] and answer["kept"]:
        say()
        say(f"Kept: {some_of(answer['kept'])}")
