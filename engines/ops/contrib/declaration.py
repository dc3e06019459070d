"""Declares an op that ONNX has no schema for."""

from collections.abc import Callable

from msgspec import NODEFAULT, structs

from engines.ir.op import AnyOp
from engines.ir.prototype import Arity, Attribute, AttributeType, Port, Prototype
from engines.ir.types import ShapeError

FLOATS = ("bfloat16", "float16", "float32", "float64")
BYTES = ("int8", "uint8")

_ARITIES: dict[str, Arity] = {"?": "optional", "*": "variadic"}
_ATTRIBUTE_TYPES: dict[object, AttributeType] = {
    int: "int", int | None: "int", float: "float", float | None: "float", str: "string",
    str | None: "type", tuple[int, ...]: "ints", tuple[float, ...]: "floats",
    tuple[str, ...]: "strings",
}  # fmt: skip


def _ports(text: str) -> tuple[Port, ...]:
    ports = []
    for word in text.split():
        name, _, symbol = word.rstrip("?*").partition(":")
        arity = _ARITIES.get(word[-1], "required")
        ports.append(Port(name, symbol or "T", arity, homogeneous=arity != "variadic"))
    return tuple(ports)


def declared(
    name: str, ports: str, domain: str = "com.microsoft::", **types: tuple[str, ...]
) -> Callable[[type[AnyOp]], type[AnyOp]]:
    """Like `@op`, with ports such as "x mask:int32? parts:V* -> y", whose default type is T.

    T is any float unless `types` says otherwise. The attributes are the class's fields.
    """

    def declare(kind: type[AnyOp]) -> type[AnyOp]:
        attributes = tuple(
            Attribute(
                field.name,
                _ATTRIBUTE_TYPES[field.type],
                None if field.default is NODEFAULT else field.default,
                field.required,
            )
            for field in sorted(structs.fields(kind), key=lambda field: field.name)
            if field.name != "output_count"
        )
        inputs, outputs = map(_ports, ports.split("->"))
        kind.op_name = domain + name
        kind.prototype = Prototype(
            kind.op_name, inputs, outputs, attributes, types={"T": FLOATS, **types}
        )
        return kind

    return declare


def refuse(**features: object) -> None:
    """Raise if any of these inputs or attributes, for which there is no kernel, is in use."""
    if used := [name for name, given in features.items() if given]:
        raise ShapeError(f"{' and '.join(used)} cannot be compiled; export the model without that")
