"""Reads graph JSON."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from engines.importers.onnx_types import write_type
from engines.importers.other_files import other_file, starts_like_onnx
from engines.ir.codec import decode_constant
from engines.ir.constants import Blobs, Constant
from engines.ir.graph import NO_HINTS, Hints
from engines.ir.source import (
    AttributeRef,
    SourceFunction,
    SourceGraph,
    SourceInput,
    SourceModel,
    SourceNode,
)
from engines.ir.types import UNKNOWN_RANK, TensorType
from schemas import graph as schema
from schemas.documents import parse_json
from schemas.problems import Fault, InvalidGraph, Unreadable, describe_error, suggest
from schemas.tensors import Tensor

_NODE_FIELDS = schema.Node.__annotations__
_REQUIRED_NODE_FIELDS = len(schema.Node.__required_keys__)
_MAX_NESTING = 64


def read_json(data: memoryview, blobs: Blobs, faults: list[Fault]) -> SourceModel:
    document = _parse(data)
    try:
        graph = schema.Graph.model_validate(document)
    except ValidationError as error:
        raise InvalidGraph(*(_field_fault(entry, document) for entry in error.errors())) from error
    devices = {
        name: ids
        for name in ("logic_device_id", "redundant_logic_device_id")
        if (ids := getattr(graph, name)) is not None
    }
    reader, functions = JsonReader(blobs, faults), {}
    for function in graph.functions:
        if function.name in functions:
            message = f"There are two functions called '{function.name}'. Rename one."
            faults.append(Fault(code="invalid_field", message=message))
        functions[function.name] = reader.function(function)
    opsets = graph.opsets | {"": graph.opset}
    return SourceModel(reader.graph(graph), opsets, functions, devices | graph.options)


def _parse(data: memoryview) -> Any:
    try:
        return parse_json(bytes(data))
    except Unreadable:
        what = other_file(data)
        if starts_like_onnx(data):
            what = "ONNX, where graph JSON was expected. Send it as a form: curl -F model=@m.onnx"
        if what is None:
            raise
        raise Unreadable.of("invalid_json", f"The file is {what}.") from None


def _field_fault(error: Any, document: Any) -> Fault:
    message, node = describe_error(error), None
    match error["loc"]:
        case ("nodes", int(index), *_) if isinstance(entry := document["nodes"][index], dict):
            node = str(entry.get("name") or f"{entry.get('op')}_{index}")
    if error["type"] == "extra_forbidden":
        fields = _NODE_FIELDS if node else [*schema.Graph.model_fields, *Tensor.model_fields]
        message += suggest(str(error["loc"][-1]), fields)
    return Fault(code="invalid_field", node=node, message=message)


class JsonReader:
    """Turns checked documents into source graphs, noting faults and carrying on."""

    def __init__(self, blobs: Blobs, faults: list[Fault]) -> None:
        self._blobs = blobs
        self._faults = faults

    def graph(self, graph: schema.Graph | schema.Subgraph, depth: int = 0) -> SourceGraph:
        constants: dict[str, Constant | None] = {}
        for constant in graph.constants:
            if constant.name in constants:
                message = f"There are two constants called '{constant.name}'. Rename one."
                self._faults.append(Fault(code="duplicate_tensor", message=message))
            try:
                constants[constant.name] = decode_constant(constant, self._blobs)
            except ValueError as error:
                constants[constant.name] = None
                message = f"The constant '{constant.name}' is wrong: {error}."
                self._faults.append(Fault(code="invalid_constant", message=message))
        inputs = [
            SourceInput(port)
            if isinstance(port, str)
            else SourceInput(port.name, port.dtype, port.shape)
            for port in graph.inputs
        ]
        return SourceGraph(
            graph.name, inputs, constants, self.nodes(graph.nodes, depth), graph.outputs
        )

    def function(self, function: schema.Function) -> SourceFunction:
        defaults = {
            key: None if value is None else self.attribute(function.name, key, value, 0)
            for key, value in function.attrs.items()
        }
        return SourceFunction(self.graph(function), function.opsets, defaults)

    def nodes(self, nodes: Sequence[schema.Node], depth: int = 0) -> list[SourceNode]:
        return [self._node(node, index, depth) for index, node in enumerate(nodes)]

    def _node(self, node: schema.Node, index: int, depth: int) -> SourceNode:
        name = node.get("name") or f"{node['op']}_{index}"
        attrs, hints = {}, NO_HINTS
        if len(node) > _REQUIRED_NODE_FIELDS:
            for key, value in node.get("attrs", {}).items():
                if value is not None:
                    attrs[key] = self.attribute(name, key, value, depth)
            hints = Hints(
                node.get("engine"),
                node.get("stream_label"),
                node.get("logic_device_id"),
                node.get("redundant_logic_device_id"),
            )
        return SourceNode(name, node["op"], node["inputs"], node["outputs"], attrs, hints)

    def attribute(self, node: str, key: str, value: Any, depth: int) -> Any:
        """None stands for a value whose fault has been reported."""
        try:
            return self._value(value, depth)
        except ValidationError as error:
            messages = [describe_error(entry, ["attrs", key]) for entry in error.errors()]
        except ValueError as error:
            messages = [f"The attribute '{key}' is wrong: {error}."]
        self._faults += [Fault(code="invalid_attribute", node=node, message=m) for m in messages]
        return None

    def _value(self, value: Any, depth: int) -> Any:
        if depth > _MAX_NESTING:
            raise ValueError("it is nested too deeply")
        match value:
            case list():
                return tuple(self._value(entry, depth + 1) for entry in value)
            case {"ref": str(name)} if len(value) == 1:
                return AttributeRef(name)
            case {"type": str(name)} if len(value) == 1:
                return write_type(TensorType(schema.canonical_type(name), UNKNOWN_RANK))
            case {"dtype": _}:
                return decode_constant(
                    schema.Constant.model_validate({"name": ""} | value), self._blobs
                )
            case dict():
                return self.graph(schema.Subgraph.model_validate(value), depth + 1)
        return value
