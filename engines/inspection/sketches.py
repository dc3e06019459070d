"""What can be told of an op that has no kernel yet: from an msopgen definition, or from a node."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from engines.catalog.store import InvalidOp
from engines.importers.attributes import CONVERTERS
from engines.importers.importer import read_source
from engines.ir.constants import Blobs, Constant
from engines.ir.prototype import Arity, Attribute, AttributeType, Port, Prototype
from engines.ir.source import AttributeRef, SourceGraph, SourceNode
from engines.toolchain import Toolchain
from schemas.graph import Source
from schemas.problems import validation_faults
from schemas.tensors import canonical_dtype

_ARITIES: dict[str, Arity] = {"required": "required", "optional": "optional", "dynamic": "variadic"}
_SCALARS: dict[type, AttributeType] = {bool: "bool", int: "int", float: "float", str: "string"}
_TYPES: dict[str, AttributeType] = {
    "int": "int", "float": "float", "string": "string", "str": "string", "bool": "bool",
    "type": "type", "tensor": "tensor", "listint": "ints", "listfloat": "floats",
    "liststring": "strings", "liststr": "strings", "listbool": "bools", "listtype": "types",
    "listtensor": "tensors", "listlistint": "int_lists",
}  # fmt: skip
"""msopgen's names, without their underscores."""


@dataclass
class Sketch:
    prototype: Prototype
    nodes: list[str] = field(default_factory=list)
    combinations: list[tuple[str, ...]] = field(default_factory=list)
    """The types of all ports that go together, where the symbols alone allow more."""


def _words(given: Any) -> Any:
    return given.split(",") if isinstance(given, str) else given


class _Port(BaseModel):
    name: str
    param_type: str = "required"
    type: Annotated[list[str], BeforeValidator(_words), Field(min_length=1)]


class _Attribute(BaseModel):
    name: str
    param_type: str = "optional"
    type: str
    default_value: Any = None


class _Definition(BaseModel):
    op: str
    input_desc: list[_Port] = []
    output_desc: Annotated[list[_Port], Field(min_length=1)]
    attr: list[_Attribute] = []


def sketch_msopgen(document: Any) -> list[Sketch]:
    """Formats are passed over: a kernel always sees row-major values."""
    try:
        listed = document if isinstance(document, list) else [document]
        definitions = TypeAdapter(list[_Definition]).validate_python(listed)
    except ValidationError as error:
        raise InvalidOp(*validation_faults(error)) from None
    sketches = []
    for definition in definitions:
        try:
            sketches.append(_from_definition(definition))
        except ValueError as error:
            message = f"In {definition.op}, {str(error).rstrip('.')}."
            raise InvalidOp.of("invalid_definition", message) from None
    return sketches


def _from_definition(definition: _Definition) -> Sketch:
    described, split = [*definition.input_desc, *definition.output_desc], len(definition.input_desc)
    length = max(len(port.type) for port in described)
    columns = []
    for port in described:
        if len(port.type) not in (1, length):
            raise ValueError(f"'{port.name}' lists {len(port.type)} types, and another {length}")
        column = tuple(canonical_dtype(t.strip().lower().removeprefix("dt_")) for t in port.type)
        columns.append(column * (length // len(column)))
    varying = [column for column in dict.fromkeys(columns) if len(set(column)) > 1]
    symbols = {column: f"T{index or ''}" for index, column in enumerate(varying)}
    ports = [
        Port(port.name, symbols.get(column, column[0]), _choice(port.param_type, _ARITIES))
        for port, column in zip(described, columns, strict=True)
    ]
    prototype = Prototype(
        definition.op,
        tuple(ports[:split]),
        tuple(ports[split:]),
        tuple(map(_from_attribute, definition.attr)),
        types={symbol: tuple(dict.fromkeys(column)) for column, symbol in symbols.items()},
    )
    is_plain = len(varying) < 2 and all(column in columns[:split] for column in varying)
    rows = [] if is_plain else list(dict.fromkeys(zip(*columns, strict=True)))
    return Sketch(prototype, combinations=rows)


def _choice(given: str, choices: Mapping[str, Any]) -> Any:
    if (key := given.strip().lower().replace("_", "")) not in choices:
        raise ValueError(f"'{given}' is none of {', '.join(choices)}")
    return choices[key]


def _from_attribute(given: _Attribute) -> Attribute:
    kind, default = _choice(given.type, _TYPES), given.default_value
    required = _choice(given.param_type, {"required": True, "optional": False})
    if required or default is None or (default == "" and kind != "string") or "tensor" in kind:
        return Attribute(given.name, kind, None, required)
    try:
        # msopgen's own samples quote every default.
        if isinstance(default, str) and kind not in ("string", "type"):
            default = json.loads(default if kind == "strings" else default.lower())
        return Attribute(given.name, kind, CONVERTERS[kind](_tuples(default)))
    except ValueError:
        raise ValueError(f"the default of '{given.name}' is no {given.type}") from None


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def sketch_model(source: Source, blobs: Blobs, toolchain: Toolchain) -> list[Sketch]:
    """One for each op that the model uses and nothing defines."""
    model = read_source(source, blobs, [])
    known = {*toolchain.catalog.names(), *model.functions}
    uses: dict[str, list[SourceNode]] = {}
    for graph in [model.graph, *(function.body for function in model.functions.values())]:
        for node in _all_nodes(graph):
            if node.op not in known:
                uses.setdefault(node.op, []).append(node)
    return [_from_nodes(name, nodes) for name, nodes in uses.items()]


def _all_nodes(graph: SourceGraph) -> Iterator[SourceNode]:
    for node in graph.nodes:
        yield node
        for body in node.subgraphs():
            yield from _all_nodes(body)


def _from_nodes(name: str, nodes: list[SourceNode]) -> Sketch:
    """What only some of the nodes give is optional. The outputs have the first input's type."""

    def ports(stem: str, used: list[list[str]]) -> tuple[Port, ...]:
        count = max(map(len, used))
        return tuple(
            Port(
                f"{stem}{index}" if count > 1 else stem,
                "T" if stem == "y" or index == 0 else "any",
                "required" if all(any(names[index : index + 1]) for names in used) else "optional",
            )
            for index in range(count)
        )

    attributes = []
    for key in dict.fromkeys(key for node in nodes for key in node.attrs):
        values = [node.attrs[key] for node in nodes if key in node.attrs]
        kind = _kind_of([value for value in values if not isinstance(value, AttributeRef)])
        if kind is None:
            message = f"A numpy kernel cannot take the attribute '{key}' of {name}."
            raise InvalidOp.of("invalid_definition", message)
        attributes.append(Attribute(key, kind, None, len(values) == len(nodes)))
    inputs = ports("x", [list(node.inputs) for node in nodes])
    outputs = ports("y", [list(node.outputs) for node in nodes])
    floats = ("float32", "float16", "bfloat16", "float64")
    types = {"T": (*floats, "int32", "int64") if inputs else floats[:1]}
    prototype = Prototype(name, inputs, outputs, tuple(attributes), types=types)
    return Sketch(prototype, [node.name for node in nodes])


def _kind_of(values: list[Any]) -> AttributeType | None:
    if any(isinstance(value, tuple) for value in values):
        entries = [entry for value in values if isinstance(value, tuple) for entry in value]
        inner = _kind_of(entries) if entries else "int"
        return "int_lists" if inner == "ints" else _TYPES.get(f"list{inner}")
    kinds = {"tensor" if isinstance(v, Constant) else _SCALARS.get(type(v)) for v in values}
    return "float" if "float" in kinds or not kinds else _TYPES.get(kinds.pop() or "")
