"""A source model as graph JSON, with one input, constant or node on each line."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from engines.catalog.onnx_schemas import TYPE_ATTRIBUTES
from engines.exporters.operators import onnx_prototype
from engines.exporters.sketch import NotExportable
from engines.importers.onnx_types import read_dtype
from engines.ir.codec import encode_tensor
from engines.ir.constants import Constant
from engines.ir.dtypes import FLOAT_TYPES, NAME_OF_ONNX_NUMBER
from engines.ir.source import AttributeRef, SourceGraph, SourceInput, SourceModel, SourceNode
from engines.simulator.weights import evaluate_weights
from schemas.graph import DEFAULT_OPSET

_MOST_NUMBERS = 256
"""A larger tensor is written as base64."""

Fields = dict[str, Any]


def write_json(model: SourceModel) -> Iterator[bytes]:
    """It holds one constant of the main graph at a time."""
    graph, opset = model.graph, model.opsets.get("", DEFAULT_OPSET)
    functions = (
        _subgraph(function.body, function.opsets.get("", opset))
        | {"name": name, "attrs": _attributes(function.defaults, opset), "opsets": function.opsets}
        for name, function in model.functions.items()
    )
    for port in graph.inputs:
        if port.dtype is None:
            message = f"The input '{port.name}' has no type that graph JSON can name."
            raise NotExportable.of("not_exportable", message)
    fields = {
        "name": graph.name,
        "opset": opset,
        "opsets": {domain: version for domain, version in model.opsets.items() if domain} or None,
        "functions": functions if model.functions else None,
        "inputs": map(_input, graph.inputs),
        "constants": _constants(graph),
        "nodes": (_node(node, opset) for node in graph.nodes),
        "outputs": graph.outputs,
        "options": model.options or None,
    }
    separator = "{\n"
    for key, value in fields.items():
        if value is not None:
            yield f'{separator}  "{key}": '.encode()
            yield from _lines(value) if isinstance(value, Iterator) else [_text(value)]
            separator = ",\n"
    yield b"\n}\n"


def _text(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def _lines(entries: Iterable[Any]) -> Iterator[bytes]:
    opening = b"[\n    "
    for entry in entries:
        yield opening + _text(entry)
        opening = b",\n    "
    yield b"[]" if opening.startswith(b"[") else b"\n  ]"


def _input(port: SourceInput) -> Fields | str:
    if port.dtype is None:
        return port.name
    shape = port.shape and [None if isinstance(d, int) and d < 0 else d for d in port.shape]
    return {"name": port.name, "dtype": port.dtype, "shape": shape}


def _constants(graph: SourceGraph) -> Iterator[Fields]:
    return ({"name": name} | _tensor(c) for name, c in graph.constants.items() if c)


def _tensor(constant: Constant) -> Fields:
    dtype, shape, _ = constant.type
    if not constant.has_values:
        return {"dtype": dtype, "shape": list(shape), "placeholder": True}
    (array,) = evaluate_weights([constant])
    # "nan" says nothing of a NaN's sign and payload.
    with np.errstate(invalid="ignore"):
        real = dtype in FLOAT_TYPES or dtype.startswith("complex")
        exact = array.size <= _MOST_NUMBERS and not (real and np.isnan(array).any())
    return encode_tensor(array, "data" if exact else "base64")


def _subgraph(graph: SourceGraph, opset: int) -> Fields:
    constants = {"constants": list(_constants(graph))} if graph.constants else {}
    nodes = [_node(node, opset) for node in graph.nodes]
    head = {"name": graph.name, "inputs": list(map(_input, graph.inputs))}
    return head | constants | {"nodes": nodes, "outputs": graph.outputs}


def _node(node: SourceNode, opset: int) -> Fields:
    fields: Fields = {
        "name": node.name, "op": node.op, "inputs": node.inputs, "outputs": node.outputs,
    }  # fmt: skip
    if node.attrs:
        attrs = fields["attrs"] = _attributes(node.attrs, opset)
        prototype = None if TYPE_ATTRIBUTES.isdisjoint(attrs) else onnx_prototype(node.op, opset)
        for attribute in prototype.attributes if prototype else ():
            if attribute.type == "type" and isinstance(number := attrs.get(attribute.name), int):
                attrs[attribute.name] = NAME_OF_ONNX_NUMBER.get(number, number)
    return fields | {key: hint for key, hint in node.hints._asdict().items() if hint is not None}


def _attributes(attrs: Mapping[str, Any], opset: int) -> Fields:
    return {name: _attribute(value, opset) for name, value in attrs.items()}


def _attribute(value: Any, opset: int) -> Any:
    match value:
        case tuple():
            return [_attribute(entry, opset) for entry in value]
        case float() if not math.isfinite(value):
            return str(value)
        case AttributeRef(name):
            return {"ref": name}
        case Constant():
            return _tensor(value)
        case SourceGraph():
            return _subgraph(value, opset)
        case onnx.TypeProto():
            return {"type": read_dtype(value)}
    return value
