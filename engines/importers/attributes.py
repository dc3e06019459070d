"""Checks a node's attributes against its prototype, and gives each its declared type."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from engines.ir.constants import Constant
from engines.ir.dtypes import NAME_OF_ONNX_NUMBER
from engines.ir.op import TensorAttribute
from engines.ir.prototype import Prototype
from engines.ir.source import SourceGraph
from schemas.problems import suggest
from schemas.tensors import canonical_dtype

_MAX_TENSOR_BYTES = 64 << 20


def _integer(value: Any) -> int:
    if isinstance(value, int | float) and -(2**63) <= value < 2**63 and value == int(value):
        return int(value)
    raise ValueError("must be an integer")


def _real(value: Any) -> float:
    if isinstance(value, float) or value in ("nan", "inf", "-inf"):
        return float(value)
    if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 2**1023:
        return float(value)
    raise ValueError("must be a number")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    raise ValueError("must be a string")


def _truth(value: Any) -> bool:
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    raise ValueError("must be true or false")


def _dtype(value: Any) -> str | None:
    if isinstance(value, str):
        try:
            return canonical_dtype(value)
        except ValueError as error:
            raise ValueError(f"must be a type, and {str(error).rstrip('.')}") from error
    if isinstance(value, int | float) and (value == 0 or value in NAME_OF_ONNX_NUMBER):
        return NAME_OF_ONNX_NUMBER.get(int(value))
    raise ValueError("must be the name of a type, or ONNX's number for it")


def _tensor(value: Any) -> TensorAttribute:
    if not (isinstance(value, Constant) and value.has_values):
        raise ValueError("must be a tensor")
    if value.type.nbytes > _MAX_TENSOR_BYTES:
        raise ValueError("is too large for an attribute")
    return TensorAttribute.of(value.evaluate())


def _list_of(entry: Callable[[Any], Any], what: str) -> Callable[[Any], tuple[Any, ...]]:
    def convert(value: Any) -> tuple[Any, ...]:
        try:
            if isinstance(value, tuple):
                return tuple(map(entry, value))
        except ValueError:
            pass
        raise ValueError(f"must be a list of {what}")

    return convert


CONVERTERS: Mapping[str, Callable[[Any], Any]] = {
    "int": _integer,
    "float": _real,
    "string": _text,
    "type": _dtype,
    "tensor": _tensor,
    "ints": _list_of(_integer, "integers"),
    "floats": _list_of(_real, "numbers"),
    "strings": _list_of(_text, "strings"),
    "tensors": _list_of(_tensor, "tensors"),
    "bool": _truth,
    "bools": _list_of(_truth, "truth values"),
    "types": _list_of(_dtype, "types"),
    "int_lists": _list_of(_list_of(_integer, "integers"), "lists of integers"),
    "opaque": lambda value: value,
}


def convert_attributes(
    prototype: Prototype, given: Mapping[str, Any], converted: dict[str, Any]
) -> Iterator[tuple[str, str]]:
    """Fill `converted`, and yield the code and message of each fault."""
    declared = {attribute.name: attribute for attribute in prototype.attributes}
    slots = {slot.name: slot for slot in prototype.subgraphs}
    for name, value in given.items():
        if name in declared:
            try:
                converted[name] = CONVERTERS[declared[name].type](value)
                if converted[name] is None and declared[name].required:
                    raise ValueError("must name a type")
            except ValueError as error:
                yield "invalid_attribute", f"The attribute '{name}' of {prototype.name} {error}."
        elif name in slots:
            bodies = value if slots[name].dynamic and isinstance(value, tuple) else (value,)
            sound = bodies and all(isinstance(body, SourceGraph) for body in bodies)
            if not sound or slots[name].dynamic != isinstance(value, tuple):
                what = "a list of graphs" if slots[name].dynamic else "a graph"
                yield "invalid_attribute", f"The attribute '{name}' must be {what}."
        else:
            yield "unknown_attribute", _unknown(prototype, name, [*declared, *slots])
    for name, entry in (declared | slots).items():
        if entry.required and name not in given:
            yield "missing_attribute", f"{prototype.name} needs the attribute '{name}'."


def _unknown(prototype: Prototype, name: str, known: list[str]) -> str:
    way_out = suggest(name, known) or f" It has {', '.join(known) or 'none'}."
    for position, port in enumerate(prototype.inputs):
        if port.name.lower() == name.lower():
            way_out = f" At this opset it is input {position}: give it as a constant."
    return f"{prototype.name} has no attribute '{name}'.{way_out}"
