"""`npuforge check` and `npuforge explain`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from npuforge.cli.flags import FILE, compiler, service_flags
from npuforge.cli.opening import backend_for, open_model
from npuforge.cli.options import compile_flags
from npuforge.cli.output import in_time, print_json, say, wants_json
from npuforge.cli.report import print_ruled_out, some_of


@click.command()
@click.argument("file", type=FILE)
@compile_flags
@service_flags
def check(file: Path, options: dict[str, Any]) -> None:
    """List all in FILE that would not compile, or would leave the cube and vector units.

    Nothing is built. It exits with 1 if the model would not compile.

    \b
    npuforge check bert.onnx --target ascend310p3
    """
    with compiler() as backend:
        report = backend.check(file, **options)
    (print_json if wants_json() else _print_check)(report)
    sys.exit(not report["ok"])


@click.command()
@click.argument("model")
@click.option("--node", help="Explain this node: its engine, and why it was not fused.")
@click.option("--no-savings", is_flag=True, help="Do not build with other options.")
@compile_flags
@service_flags
def explain(model: str, node: str | None, no_savings: bool, options: dict[str, Any]) -> None:
    """Say why nodes of MODEL fall back, what that costs, and what fixes it.

    MODEL is an ONNX or .json file, or the id of a model on the service.

    \b
    npuforge explain bert.onnx --target ascend310p3 --dim batch=1
    npuforge explain bert.onnx --dim batch=1 --node /encoder/layer.0/output/Add
    """
    with backend_for(model) as backend:
        answer = open_model(backend, model, options).explain(node, savings=not no_savings)
    if wants_json():
        print_json(answer)
    else:
        (_print_model if node is None else _print_node)(answer)


def _print_check(report: dict[str, Any]) -> None:
    fallbacks = report["fallbacks"]
    count = len({name for fallback in fallbacks for name in fallback["nodes"]})
    verdict = "compiles" if report["ok"] else "does not compile"
    say(f"{report['name']} {verdict} for {report['target']}. Nodes that fall back: {count:,}.")
    if report["blockers"]:
        say()
        say("Blockers:")
    for fault in report["blockers"]:
        say(f"  {fault['node']}: {fault['message']}" if fault["node"] else f"  {fault['message']}")
    for fallback in fallbacks:
        _print_fallback(fallback)
    print_ruled_out(report["ruled_out"])
    if report["assumptions"] or report["unchecked"]:
        say()
    for assumption in report["assumptions"]:
        say(f"Assumed: {assumption}")
    if report["unchecked"]:
        say(f"Not placed until the blockers are fixed: {some_of(report['unchecked'])}")


def _print_model(answer: dict[str, Any]) -> None:
    fallbacks = answer["fallbacks"]
    verdict = "Fallbacks, costliest first:" if fallbacks else "No node falls back."
    say(f"{in_time(answer['latency_us'])} on {answer['target']}. {verdict}")
    for fallback in fallbacks:
        _print_fallback(fallback)
    shown = [trial for fallback in fallbacks for trial in fallback["trials"]]
    if advice := [trial for trial in answer["advice"] if trial not in shown]:
        say()
        say("Options that make it faster:")
        _print_trials(advice)


def _print_fallback(fallback: dict[str, Any]) -> None:
    say()
    ops = some_of([f"{count:,} {op}" for op, count in fallback["ops"].items()])
    say(f"{ops} on {fallback['engine']}")
    say(f"  nodes  {some_of(fallback['nodes'])}")
    if "cost_us" in fallback:
        say(f"  cost   {in_time(fallback['cost_us'])}, {fallback['share']:.0%} of the latency")
    say(f"  cause  {fallback['cause']}")
    say(f"  fix    {fallback['fix']}")
    _print_trials(fallback.get("trials", []))


def _print_node(answer: dict[str, Any]) -> None:
    row = answer["assignment"]
    say(f"{row['node']} ({', '.join(filter(None, [row['op'], row.get('dtype')]))})")
    for sentence in answer["why"]:
        say(f"  {sentence}")
    if answer["fused_with"]:
        say(f"  with   {some_of(answer['fused_with'])}")
    if answer["kernel_us"]:
        say(f"  time   {in_time(answer['kernel_us'])}")
    if answer["fix"]:
        say(f"  fix    {answer['fix']}")
    _print_trials(answer["trials"])


def _print_trials(trials: list[dict[str, Any]]) -> None:
    for trial in trials:
        saving = trial["saving_us"]
        effect = f"{'saves' if saving >= 0 else 'adds'} {in_time(abs(saving))}"
        options = json.dumps(trial["options"], ensure_ascii=False)
        say(f"  built  {options}: {in_time(trial['latency_us'])}, which {effect}")
