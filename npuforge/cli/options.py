"""The flags that set a compile's options, and the parsing of their values."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from npuforge.cli.flags import FILE, Command, local_targets, plugins_flag, targets_flag


def _complete_target(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    with ctx:
        return [name for name in local_targets() if name.startswith(typed.lower())]


def split_pair(text: str, form: str) -> tuple[str, str]:
    """Names may hold anything, so the value starts after the last equals sign."""
    name, equals, value = text.rpartition("=")
    if not equals or not name.strip():
        raise click.BadParameter(f"'{text}' is not of the form {form}.")
    return name.strip(), value.strip()


def _size(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,19}\s*", text):
        raise click.BadParameter(f"'{text}' is not a size.")
    return int(text.strip())


def _dims(text: str) -> dict[str, int]:
    pairs = (split_pair(pair, "NAME=N") for pair in text.split(","))
    return {name: _size(size) for name, size in pairs}


def _shape(text: str) -> dict[str, list[int]]:
    name, sizes = split_pair(text, "INPUT=1,3,224,224")
    sizes = sizes.strip("[]()")
    return {name: [_size(size) for size in re.split("[,x]", sizes)] if sizes else []}


def parse_option(text: str) -> dict[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"'{text}' is not of the form NAME=VALUE.")
    is_structured = value.lstrip().startswith(("{", "["))
    try:
        return {name.strip(): parse_json_argument(value, name)}
    except click.BadParameter:
        if is_structured:
            raise
        return {name.strip(): value}


def parse_json_argument(text: bytes | str, place: object) -> Any:
    from schemas.documents import parse_json
    from schemas.problems import Unreadable

    try:
        return parse_json(text)
    except Unreadable as error:
        raise click.BadParameter(f"{place}: {error}") from None


def read_json_object(path: Path) -> dict[str, Any]:
    document = parse_json_argument(path.read_bytes(), path)
    if not isinstance(document, dict):
        raise click.BadParameter(f"{path} must hold a JSON object.")
    return document


def _merged(parse: Callable[[str], dict[str, Any]]) -> Callable[[Any], Any]:
    return lambda texts: {key: value for text in texts for key, value in parse(text).items()}


def _names(texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


def _flag(flag: str, key: str, convert: Callable[[Any], Any] = lambda v: v, **how: Any) -> Command:
    """A flag that, if it is given, sets the option `key`."""

    def callback(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        return None if value is None or value is False or value == () else convert(value)

    return click.option(flag, f"option_{key}", callback=callback, **how)


_COMPILE_FLAGS = [
    _flag(
        "--target",
        "target",
        metavar="CHIP",
        shell_complete=_complete_target,
        help="The chip; `npuforge targets` lists them. By default, ascend910b2.",
    ),
    _flag(
        "--dim", "dims", _merged(_dims), multiple=True, metavar="NAME=N", help="Bind a dimension."
    ),
    _flag(
        "--shape",
        "shapes",
        _merged(_shape),
        multiple=True,
        metavar="INPUT=1,3,224,224",
        help="Bind a whole input.",
    ),
    _flag(
        "--gear",
        "gears",
        lambda texts: list(map(_dims, texts)),
        multiple=True,
        metavar="NAME=N,...",
        help="Add one of several bindings to the model.",
    ),
    _flag(
        "--precision",
        "precision",
        metavar="MODE",
        help="By default, origin: the graph's own types.",
    ),
    _flag(
        "--cut-at",
        "outputs",
        list,
        multiple=True,
        metavar="TENSOR",
        help="Make this tensor an output, in place of the graph's.",
    ),
    _flag(
        "--exclude-engine",
        "exclude_engines",
        _names,
        multiple=True,
        metavar="ENGINE",
        help="Place no node on this engine.",
    ),
    _flag(
        "--disable-pass",
        "disable_passes",
        _names,
        multiple=True,
        metavar="PASS",
        help="Leave out a pass, or 'all'.",
    ),
    _flag("--optimize-for", "optimize_for", metavar="GOAL", help="latency (default) or memory."),
    _flag(
        "--memory-budget", "memory_budget", type=int, metavar="BYTES", help="A limit on the arena."
    ),
    _flag("--max-streams", "max_streams", type=int, help="An upper limit on the streams."),
    _flag(
        "--deployment",
        "deployment",
        read_json_object,
        type=FILE,
        help="A JSON file that puts nodes on devices.",
    ),
    _flag("--name", "name", metavar="NAME", help="The model's name, in place of the graph's."),
    _flag("--no-cache", "use_cache", lambda _: False, is_flag=True, help="Compile afresh."),
    _flag(
        "--option",
        "any",
        _merged(parse_option),
        multiple=True,
        metavar="NAME=JSON",
        help="Set any option.",
    ),
    _flag(
        "--config",
        "file",
        read_json_object,
        type=FILE,
        help="A JSON file of options, which flags override.",
    ),
    plugins_flag,
    targets_flag,
]


def compile_flags(command: Command) -> Command:
    """The flags for a compile's options. The command gets them as one dict, `options`."""

    @wraps(command)
    def with_options(**arguments: Any) -> Any:
        keys = [name for name in arguments if name.startswith("option_")]
        given = {key.removeprefix("option_"): arguments.pop(key) for key in keys}
        options = (given.pop("file") or {}) | (given.pop("any") or {})
        for key, value in given.items():
            if isinstance(value, dict) and isinstance(options.get(key), dict):
                options[key] |= value
            elif value is not None:
                options[key] = value
        return command(options=options, **arguments)

    decorated: Command = with_options
    for flag in reversed(_COMPILE_FLAGS):
        decorated = flag(decorated)
    return decorated
