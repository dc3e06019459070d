"""`npuforge ops`."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from npuforge.cli.flags import FILE, NEW_FILE, connect, json_flag, service_flags
from npuforge.cli.options import read_json_object
from npuforge.cli.output import print_json, print_table, say, wants_json

_SHORT = 12
"""As much of a version as is shown, and as a rollback needs."""


@click.group()
@service_flags
def ops() -> None:
    """The service's catalog of ops, and the writing of custom ones.

    \b
    npuforge ops list --engine aicore --target ascend310p3
    npuforge ops show MatMul
    npuforge ops new model.onnx -o my_ops.py
    npuforge ops test my_ops.py
    """


@ops.command("list")
@click.option("--engine", help="Only ops with a kernel on this engine.")
@click.option("--library", help="basic, transformer, custom, or an engine's kernel library.")
@click.option("--target", metavar="CHIP", help="Only ops with a kernel for this chip.")
@click.option("--type", "--dtype", "type", help="Only ops that take data of this type.")
@click.option("--name", help="Only ops with this in their name.")
@service_flags
def list_ops(**filters: str | None) -> None:
    """List the built-in and custom ops."""
    with connect() as client:
        answer = client.ops.list(**filters)
    if wants_json():
        return print_json(answer)
    rows = [
        [
            op["name"],
            op["kind"],
            op["library"],
            " ".join(kernel["engine"] for kernel in op["kernels"]),
            (op["version"] or "")[:_SHORT],
        ]
        for op in answer["ops"]
    ]
    return print_table(["op", "kind", "library", "engines", "version"], rows)


@ops.command()
@click.argument("name")
@service_flags
def show(name: str) -> None:
    """Show an op's prototype, kernels and versions."""
    with connect() as client:
        op = client.ops.show(name)
    (print_json if wants_json() else _print_op)(op)


@ops.command()
@click.argument("file", type=FILE)
@click.option("--name", help="For a .json file. By default its `name`, or else the file's.")
@click.option(
    "--plugins",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="NPUFORGE_PLUGINS",
    show_envvar=True,
    help="For a .py file: the service's plug-in folder, to copy it into.",
)
@service_flags
def register(file: Path, name: str | None, plugins: Path | None) -> None:
    """Put an op into service: a graph in a .json file, or a Python plug-in.

    Code never travels over HTTP, so a plug-in needs access to the service's folder.
    """
    if file.suffix.lower() != ".py":
        definition = read_json_object(file)
        named = definition.pop("name", None)
        with connect() as client:
            change = client.ops.define(name or str(named or file.stem), definition)
        return _print_change(change)
    if plugins is None:
        raise click.UsageError("Give the service's plug-in folder as --plugins.")
    from npuforge.authoring import install_plugin

    installed = install_plugin(file, plugins)
    with connect() as client:
        change = client.ops.refresh()
    return _print_change(change, installed)


@ops.command()
@service_flags
def refresh() -> None:
    """Load the plug-ins that have changed. Exits with 1 if one fails."""
    with connect() as client:
        change = client.ops.refresh()
    _print_change(change)


@ops.command()
@click.argument("name")
@click.argument("version", required=False)
@service_flags
def rollback(name: str, version: str | None) -> None:
    """Put VERSION of an op into service, or by default the one before the present one."""
    with connect() as client:
        change = client.ops.roll_back(name, version)
    _print_change(change)


@ops.command()
@click.argument("name")
@service_flags
def delete(name: str) -> None:
    """Take an op that is defined by a graph out of service."""
    with connect() as client:
        change = client.ops.delete(name)
    _print_change(change)


@ops.command()
@click.argument("file", type=FILE)
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=60, help="Seconds.")
@json_flag
def test(file: Path, timeout: float) -> None:
    """Check a plug-in's kernels against their own rules and examples. It needs no service."""
    from npuforge.authoring import try_plugin

    trials = try_plugin(file, timeout)
    failed = sum(trial.failure is not None for trial in trials)
    if wants_json():
        print_json({"passed": not failed, "trials": [trial._asdict() for trial in trials]})
    else:
        for op, case, failure in trials:
            say(f"FAILED  {op}: {case}: {failure}" if failure else f"ok      {op}: {case}")
        say(f"{len(trials) - failed} passed, {failed} failed")
    sys.exit(1 if failed else 0)


@ops.command()
@click.argument("source", type=FILE)
@click.option("--op", "--node", "only", help="One op of several, by its name or its node's.")
@click.option("-o", "--output", type=NEW_FILE, help="The file to write. By default, it is printed.")
def new(source: Path, only: str | None, output: Path | None) -> None:
    """Start a plug-in from an msopgen definition, or from the unknown nodes of a model."""
    from npuforge.authoring import starting_file

    text = starting_file(source, only)
    if output is None:
        return click.echo(text, nl=False)
    with output.open("x", encoding="utf-8") as file:
        file.write(text)
    return say(f"Wrote {output}. Write its kernels, then run: npuforge ops test {output}")


def _print_change(change: dict[str, Any], about: str | None = None) -> None:
    """It is a failure if there is an error, or with `about` an error in that file."""
    if wants_json():
        print_json(change)
    else:
        for name in change["added"]:
            say(f"added    {name}")
        for each in change["changes"]:
            note = "" if each["compatible"] else ", not compatible"
            say(f"changed  {each['name']} ({each['version'][:_SHORT]}{note})")
            for difference in each["differences"]:
                say(f"           {difference}")
        for name in change["removed"]:
            say(f"removed  {name}")
        for error in change["errors"]:
            say(f"error    {error['file']}: {error['message'].removeprefix(error['file'] + ', ')}")
        say(f"Generation {change['generation']}")
    if any(about in (None, error["file"]) for error in change["errors"]):
        sys.exit(1)


def _print_op(op: dict[str, Any]) -> None:
    prototype = op["prototype"]
    replacing = ", replaces the built-in" if op["replaces_builtin"] else ""
    say(f"{op['name']} ({op['kind']}, {op['library']} library{replacing})  {op['doc']}".rstrip())
    say()
    rows = [
        [side, port["name"], port["type"], port["arity"]]
        for side in ("input", "output")
        for port in prototype[f"{side}s"]
    ]
    for each in prototype["attributes"]:
        default = "optional" if each["default"] is None else f"default {each['default']}"
        rows.append(
            ["attribute", each["name"], each["type"], "required" if each["required"] else default]
        )
    for slot in prototype["subgraphs"]:
        rows.append(["subgraph", slot["name"], "graphs" if slot["dynamic"] else "graph", ""])
    print_table(["entry", "name", "type", ""], rows)
    for symbol, allowed in prototype["types"].items():
        say(f"{symbol}: {', '.join(allowed)}")
    for symbol, sources in prototype["promotions"].items():
        say(f"{symbol}: the promotion of {', '.join(sources)}")
    say()
    kernels = [
        [k["engine"], k["kernel_lib"], k["compute_cost"], "; ".join(k["constraints"])]
        for k in op["kernels"]
    ]
    print_table(["engine", "library", "cost", "requires that"], kernels)
    if op["versions"]:
        say()
        history = [
            [
                each["version"][:_SHORT],
                f"{datetime.fromtimestamp(each['created_at']):%Y-%m-%d %H:%M:%S}",
                "in service" if each["in_service"] else "",
            ]
            for each in op["versions"]
        ]
        print_table(["version", "created", ""], history)
    if op["used_by"]:
        say(f"Used by {', '.join(op['used_by'])}")
