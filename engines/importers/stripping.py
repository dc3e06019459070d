"""A copy of a user's file with placeholders for its weights, to be planned and timed elsewhere.

What a shape rule may read stays: indices, and tensors of a few numbers.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx

from engines.importers.onnx_reader import PLACEHOLDER_KEY, parse_model
from engines.importers.protobuf import RANGE_KEY
from engines.ir.dtypes import NAME_OF_ONNX_NUMBER
from engines.ir.graph import may_decide_shapes
from engines.ir.types import TensorType
from schemas.documents import parse_json
from schemas.graph import Constant

_VALUE_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


def strip_onnx(data: memoryview, open_data_file: Callable[[str], memoryview]) -> bytes:
    """The result needs no data file."""
    model = parse_model(data)
    graphs = [model.graph, *model.functions]
    for tensor in (tensor for graph in graphs for tensor in _tensors(graph)):
        type = TensorType(NAME_OF_ONNX_NUMBER.get(tensor.data_type, "string"), tuple(tensor.dims))
        place = {entry.key: entry.value for entry in tensor.external_data}
        external = tensor.data_location == onnx.TensorProto.EXTERNAL
        if not type.planned:
            continue
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        if not may_decide_shapes(type):
            for field in _VALUE_FIELDS:
                tensor.ClearField(field)
            tensor.external_data.add(key=PLACEHOLDER_KEY)
        elif RANGE_KEY in place:
            start, length = map(int, place[RANGE_KEY].split(","))
            tensor.raw_data = bytes(data[start : start + length])
        elif external:
            file, start = open_data_file(place.get("location", "")), int(place.get("offset", 0))
            tensor.raw_data = bytes(file[start : start + type.packed_nbytes])
    return model.SerializeToString()


def _tensors(graph: Any) -> Iterator[onnx.TensorProto]:
    """Those of a graph or a function, and of its subgraphs."""
    sparse = list(getattr(graph, "sparse_initializer", ()))
    yield from getattr(graph, "initializer", ())
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from _with(attribute, "t", attribute.tensors)
        sparse += _with(attribute, "sparse_tensor", attribute.sparse_tensors)
        for body in _with(attribute, "g", attribute.graphs):
            yield from _tensors(body)
    yield from (tensor.values for tensor in sparse)


def _with(attribute: Any, single: str, several: Iterable[Any]) -> list[Any]:
    return [getattr(attribute, single)] if attribute.HasField(single) else list(several)


def strip_json(data: bytes) -> bytes:
    return json.dumps(_stripped(parse_json(data))).encode()


def _stripped(value: Any) -> Any:
    if isinstance(value, list):
        return [_stripped(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    if value.keys().isdisjoint(("data", "base64", "blob")) or "dtype" not in value:
        return {key: _stripped(entry) for key, entry in value.items()}
    bare = {key: value[key] for key in ("name", "dtype", "shape") if key in value}
    placeholder = Constant.model_validate({"name": "", **bare, "placeholder": True})
    keeps = may_decide_shapes(TensorType(placeholder.dtype, tuple(placeholder.shape)))
    return value if keeps else bare | {"placeholder": True}
