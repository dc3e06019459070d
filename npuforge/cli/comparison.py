"""`npuforge diff` and `npuforge sweep`."""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import click

from npuforge.cli.flags import FILE, compiler, service_flags
from npuforge.cli.opening import backend_for, is_built, open_model
from npuforge.cli.options import compile_flags, parse_json_argument, parse_option
from npuforge.cli.output import in_bytes, in_time, plain, print_json, print_table, say, wants_json

_NODES_SHOWN = 20
_FIGURES = "latency_us", "arena_bytes", "weight_bytes", "kernels", "fallback_nodes"


def _changes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for text in texts for name, value in parse_option(text).items()}


@click.command()
@click.argument("before")
@click.argument("after", required=False)
@click.option(
    "--with",
    "changes",
    multiple=True,
    metavar="NAME=JSON",
    callback=_changes,
    help="An option for AFTER alone.",
)
@click.option("--all", "every", is_flag=True, help="List every node that differs.")
@compile_flags
@service_flags
def diff(
    before: str, after: str | None, changes: dict[str, Any], every: bool, options: dict[str, Any]
) -> None:
    """Show what changes from one build to another.

    Each is an ONNX or .json file, a built .npuf file, or the id of a model on the service.
    Without AFTER, BEFORE is compiled again --with other options.

    \b
    npuforge diff old.npuf new.npuf
    npuforge diff bert.onnx --dim batch=1 --with precision=fp16
    """
    if after is None and not changes:
        raise click.UsageError("Give a second model, or an option --with which to build this one.")
    after = after or before
    # The flags are for whichever of the two is still to be compiled.
    old_options = {} if is_built(before) and not is_built(after) else options
    new_options = {} if is_built(after) and not is_built(before) else options
    with backend_for(before, after) as backend:
        old = open_model(backend, before, old_options)
        answer = old.diff(open_model(backend, after, new_options | changes))
    if wants_json():
        print_json(answer)
    elif answer["before"] == answer["after"]:
        say("The two builds are the same.")
    else:
        _print_diff(answer, None if every else _NODES_SHOWN)


def _print_diff(answer: dict[str, Any], most: int | None) -> None:
    options = [each for each in answer["options"] if each["name"] != "target"]
    print_table(
        ["", "before", "after", "change"],
        (
            [name, _figure(name, old), _figure(name, new), _percent(old, new)]
            for name, old, new in map(dict.values, options + answer["figures"])
        ),
    )
    if nodes := answer["nodes"]:
        say()
        rows = (
            [each["node"], _state(each["before"]), _state(each["after"])] for each in nodes[:most]
        )
        print_table(["node", "before", "after"], rows)
        if most and len(nodes) > most:
            say(f"and {len(nodes) - most:,} more, which --all lists")


def _figure(name: str, value: Any) -> str:
    if name.endswith("_us"):
        return in_time(value)
    return in_bytes(value) if name.endswith("_bytes") else _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _percent(old: Any, new: Any) -> str:
    are_numbers = isinstance(old, int | float) and isinstance(new, int | float)
    return f"{new / old - 1:+.1%}" if are_numbers and old and old != new else ""


def _state(state: dict[str, Any] | None) -> str:
    if state is None or state["engine"] is None:
        return "no task" if state else "absent"
    fused = " fused" if "+" in state["kernel"] else ""
    return f"{state['engine']} {state['dtype']}{fused} {in_time(state['time_us'])}"


def _vary(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    vary: dict[str, list[Any]] = {}
    for text in texts:
        name, equals, values = text.partition("=")
        if not equals:
            raise click.BadParameter(f"'{text}' is not of the form NAME=A,B.")
        try:
            parsed = parse_json_argument(f"[{values}]", name)
        except click.BadParameter:
            parsed = [value.strip() for value in values.split(",")]
        vary.setdefault(name.strip(), []).extend(parsed)
    return vary


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--vary",
    multiple=True,
    metavar="OPTION=A,B",
    callback=_vary,
    help="Values to try; dims.NAME is one dimension. By default every target, or with "
    "--target every precision.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV.")
@compile_flags
@service_flags
def sweep(file: Path, vary: dict[str, Any], as_csv: bool, options: dict[str, Any]) -> None:
    """Compile FILE for every combination of targets and options, and show a table.

    A service builds them in parallel. It exits with 1 if none could be built.

    \b
    npuforge sweep bert.onnx --vary target=ascend310p3,ascend910b2 --vary dims.batch=1,8
    """
    with compiler() as backend:
        rows = backend.sweep(file, vary, **options)
    if wants_json():
        print_json({"rows": rows})
    else:
        (_print_csv if as_csv else _print_sweep)(rows)
    sys.exit(all(row["error"] for row in rows))


def _refusal(row: dict[str, Any]) -> str:
    if not (problem := row["error"]):
        return ""
    faults = [": ".join(filter(None, (f["node"], f["message"]))) for f in problem["errors"]]
    more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
    return f"{faults[0] if faults else problem['title']}{more}"


def _print_sweep(rows: list[dict[str, Any]]) -> None:
    print_table(
        [*map(plain, rows[0]["values"]), "latency", "arena", "weights", "kernels", "fallbacks", ""],
        (
            [
                *map(_text, row["values"].values()),
                *("-" if row["error"] else _figure(name, row[name]) for name in _FIGURES),
                _refusal(row),
            ]
            for row in rows
        ),
    )


def _print_csv(rows: list[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*map(_cell, rows[0]["values"]), *_FIGURES, "model_id", "error"])
    for row in rows:
        values = [_cell(_text(value)) for value in row["values"].values()]
        figures = [row[name] for name in (*_FIGURES, "model_id")]
        writer.writerow([*values, *figures, _cell(_refusal(row))])


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = plain(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
