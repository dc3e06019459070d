"""The flags of `npuforge compile` that fail a CI job."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from npuforge.cli.flags import Command
from npuforge.errors import Refused
from npuforge.model import BuiltModel

_MICROSECONDS = {"": 1, "us": 1, "µs": 1, "μs": 1, "ms": 1e3, "s": 1e6}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmg", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


def _quantity(units: dict[str, Any], example: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(\w*)\s*", text.lower())
        if not found or found[2] not in units or float(found[1]) > 1e18:
            raise ValueError(f"'{text}' is not like {example}.")
        return float(found[1]) * float(units[found[2]])

    return parse


def gate_flags(command: Command) -> Command:
    """The command gets them as one dict, `gates`, which is empty if none is given."""

    @click.option("--forbid", multiple=True, metavar="ENGINE", help="Fail if a node runs on it.")
    @click.option(
        "--max-latency",
        type=_quantity(_MICROSECONDS, "800us or 2.5ms"),
        metavar="TIME",
        help="Fail above this latency, such as 2.5ms. A bare number is in microseconds.",
    )
    @click.option(
        "--max-arena",
        type=_quantity(_BYTES, "65536, 64MiB or 1.5GB"),
        metavar="SIZE",
        help="Fail above this arena, such as 64MiB. A bare number is in bytes.",
    )
    @wraps(command)
    def with_gates(
        forbid: tuple[str, ...], max_latency: float | None, max_arena: float | None, **others: Any
    ) -> Any:
        gates = {
            "forbid": [name.strip() for text in forbid for name in text.split(",")] or None,
            "max_latency_us": max_latency,
            "max_arena_bytes": None if max_arena is None else int(max_arena),
        }
        return command(gates={k: v for k, v in gates.items() if v is not None}, **others)

    return with_gates


def enforce(model: BuiltModel, gates: dict[str, Any]) -> None:
    if gates and (violations := model.gates(**gates)["violations"]):
        raise Refused({"title": "The model fails its gates", "status": 422, "errors": violations})
