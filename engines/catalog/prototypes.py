"""Prototypes as documents: to and from JSON, their mistakes, and how two differ."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from engines.ir.prototype import Attribute, Port, Prototype, SubgraphSlot
from schemas.ops import PrototypeSpec
from schemas.problems import suggest
from schemas.tensors import DTYPE_NAMES, canonical_dtype


def to_spec(prototype: Prototype) -> PrototypeSpec:
    attributes = tuple(replace(a, default=_plain(a.default)) for a in prototype.attributes)
    fields = asdict(replace(prototype, attributes=attributes))
    del fields["name"]
    return PrototypeSpec.model_validate(fields)


def from_spec(name: str, spec: PrototypeSpec) -> Prototype:
    return canonical(
        Prototype(
            name,
            tuple(Port(**dict(port)) for port in spec.inputs),
            tuple(Port(**dict(port)) for port in spec.outputs),
            tuple(Attribute(**dict(attribute)) for attribute in spec.attributes),
            tuple(SubgraphSlot(**dict(slot)) for slot in spec.subgraphs),
            {symbol: tuple(allowed) for symbol, allowed in spec.types.items()},
            {symbol: tuple(sources) for symbol, sources in spec.promotions.items()},
        )
    )


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, bool | int | float | str | dict | None) else repr(value)


def canonical(prototype: Prototype) -> Prototype:
    """The prototype with each type under its numpy name, however it was written."""
    symbols = {*prototype.types, *prototype.promotions}

    def named(dtype: str) -> str:
        with suppress(ValueError):
            return canonical_dtype(dtype)
        return dtype

    def ports(given: Sequence[Port]) -> tuple[Port, ...]:
        return tuple(p if p.type in symbols else replace(p, type=named(p.type)) for p in given)

    return replace(
        prototype,
        inputs=ports(prototype.inputs),
        outputs=ports(prototype.outputs),
        attributes=tuple(
            replace(a, default=named(a.default))
            if a.type == "type" and isinstance(a.default, str)
            else a
            for a in prototype.attributes
        ),
        types={symbol: tuple(map(named, allowed)) for symbol, allowed in prototype.types.items()},
    )


def mistakes(prototype: Prototype) -> Iterator[str]:
    """What is wrong with a custom op's canonical prototype."""
    named: list[tuple[str, Sequence[Port | Attribute | SubgraphSlot]]] = [
        ("inputs", prototype.inputs),
        ("outputs", prototype.outputs),
        ("attributes", [*prototype.attributes, *prototype.subgraphs]),
    ]
    for what, entries in named:
        for name, count in Counter(entry.name for entry in entries).items():
            if count > 1:
                yield f"{count} {what} are called '{name}'."
    if not prototype.outputs:
        yield "An op needs an output."
    symbols = [*prototype.types, *prototype.promotions]
    for ports in prototype.inputs, prototype.outputs:
        for port in ports:
            if port.arity == "variadic" and port is not ports[-1]:
                yield f"Only the last port can be variadic, and '{port.name}' is not the last."
            if port.type not in (*symbols, *DTYPE_NAMES, "any"):
                way_out = suggest(port.type, [*symbols, *DTYPE_NAMES]) or " List it under types."
                yield f"The type '{port.type}' of '{port.name}' is not known.{way_out}"
    for symbol, allowed in prototype.types.items():
        if not allowed:
            yield f"The symbol '{symbol}' allows no type."
        for dtype in allowed:
            if dtype not in DTYPE_NAMES:
                yield f"There is no type '{dtype}'.{suggest(dtype, DTYPE_NAMES)}"
    for symbol, sources in prototype.promotions.items():
        if not sources or not set(sources) <= set(prototype.types) - {symbol}:
            yield f"'{symbol}' must be the promotion of other symbols that types lists."
        if any(port.type == symbol for port in prototype.inputs):
            yield f"'{symbol}' is a promotion, so it cannot be the type of an input."


def data_types(prototype: Prototype) -> list[str]:
    """The types of the op's first input, or with no input of its first output."""
    allowed = prototype.allowed((*prototype.inputs, *prototype.outputs)[0])
    return sorted(DTYPE_NAMES if allowed == ("any",) else allowed)


class Difference(NamedTuple):
    text: str
    compatible: bool
    """Whether the nodes that fitted before still fit, and mean the same."""


def diff(old: Prototype, new: Prototype) -> list[Difference]:
    """Empty only for prototypes that are equal apart from their names."""
    found = [
        *_diff_ports("input", old.inputs, new.inputs, old, new),
        *_diff_ports("output", old.outputs, new.outputs, old, new),
        *_diff_named("attribute", old.attributes, new.attributes),
        *_diff_named("subgraph", old.subgraphs, new.subgraphs),
    ]
    if old.promotions != new.promotions:
        found.append(Difference("the promotions changed", False))
    if not found and replace(old, name=new.name) != new:
        found.append(Difference("entries were reordered, or unused symbols changed", True))
    return found


def _diff_ports(
    side: str, before: Sequence[Port], after: Sequence[Port], old: Prototype, new: Prototype
) -> Iterator[Difference]:
    """Nodes give their tensors by position, so ports are paired by position."""
    for index, (was, now) in enumerate(zip(before, after, strict=False)):
        what = f"{side} '{now.name}'"
        if was.name != now.name:
            moved = now.name in [port.name for port in before]
            yield Difference(f"{side} {index} was '{was.name}', and is '{now.name}'", not moved)
        if was.arity != now.arity:
            looser = was.arity == "required" and now.at_least <= 1
            yield Difference(f"{what} was {was.arity}, and is {now.arity}", looser)
        if (was.homogeneous, was.at_least) != (now.homogeneous, now.at_least):
            looser = now.homogeneous <= was.homogeneous and now.at_least <= was.at_least
            yield Difference(f"{what} has other rules for its entries", looser)
        had, has = _allowed(old, was), _allowed(new, now)
        if was.type != now.type:
            tied, ties = _tied_to(old, was), _tied_to(new, now)
            same = ties <= tied if side == "input" else ties == tied and bool(ties or had == has)
            yield Difference(f"{what} had the type {was.type}, and has {now.type}", same)
        if had - has:
            yield Difference(f"{what} no longer takes {', '.join(sorted(had - has))}", False)
        if has - had:
            same = side == "input" or bool(_tied_to(new, now)) or len(had) > 1
            yield Difference(f"{what} now takes {', '.join(sorted(has - had))}", same)
    for port in before[len(after) :]:
        yield Difference(f"{side} '{port.name}' was removed", False)
    for port in after[len(before) :]:
        spare = port.arity == "optional" or (port.arity == "variadic" and not port.at_least)
        yield Difference(f"the {port.arity} {side} '{port.name}' was added", spare)


def _allowed(prototype: Prototype, port: Port) -> set[str]:
    is_open = port.type in ("any", *prototype.promotions) and port.type not in prototype.types
    return set(DTYPE_NAMES if is_open else prototype.allowed(port))


def _tied_to(prototype: Prototype, port: Port) -> set[int]:
    """The other inputs whose type must be this port's."""
    return {
        index
        for index, other in enumerate(prototype.inputs)
        if other is not port and other.type == port.type and port.type in prototype.types
    }


def _diff_named(
    what: str,
    before: Sequence[Attribute | SubgraphSlot],
    after: Sequence[Attribute | SubgraphSlot],
) -> Iterator[Difference]:
    old, new = ({entry.name: asdict(entry) for entry in entries} for entries in (before, after))
    for name in old | new:
        if name not in new:
            yield Difference(f"{what} '{name}' was removed", False)
        elif name not in old:
            needed = new[name]["required"]
            arity = "required" if needed else "optional"
            yield Difference(f"the {arity} {what} '{name}' was added", not needed)
        else:
            for field, was in old[name].items():
                if (now := new[name][field]) != was:
                    harmless = field in ("required", "default") and old[name]["required"]
                    text = f"{what} '{name}': {field} was {was!r}, and is {now!r}"
                    yield Difference(text, harmless)
