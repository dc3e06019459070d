"""Reads an ONNX model. Its weights stay where they are in the blobs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, numpy_helper

from engines.catalog.onnx_schemas import qualified_name
from engines.importers.onnx_types import read_dims, read_dtype
from engines.importers.other_files import other_file, starts_like_json, starts_like_onnx
from engines.importers.protobuf import RANGE_KEY, Truncated, WireError, without_weights
from engines.ir.constants import BlobRange, Blobs, Constant, Literal, Recipe
from engines.ir.dtypes import NAME_OF_ONNX_NUMBER, unpack
from engines.ir.graph import Hints
from engines.ir.source import (
    AttributeRef,
    SourceFunction,
    SourceGraph,
    SourceInput,
    SourceModel,
    SourceNode,
)
from engines.ir.types import TensorType, shared_type
from engines.ops.sparse import Densify
from schemas.documents import parse_json
from schemas.graph import Source
from schemas.problems import Fault, Refusal, Unreadable
from schemas.tensors import MAX_ARRAY_RANK

PLACEHOLDER_KEY = "npuforge.placeholder"
"""The external-data entry of a tensor whose values were left out."""
OPTIONS_KEY = "npuforge.options"
"""The metadata of a model that has options, as JSON. Only then are its nodes' hints read."""
HINT_KEYS = tuple(
    f"npuforge.hint.{name}"
    for name in ("engine", "stream_label", "logic_device_id", "redundant_logic_device_id")
)


def read_onnx(source: Source, blobs: Blobs, faults: list[Fault]) -> SourceModel:
    model = parse_model(blobs(source.digest))
    # Before IR version 4, every initializer had to be listed as an input.
    reader = OnnxReader(faults, source, blobs, has_defaults=model.ir_version >= 4)
    options = next((entry.value for entry in model.metadata_props if entry.key == OPTIONS_KEY), "")
    reader.reads_hints = bool(options)
    if not isinstance(given := parse_json(options or "{}"), dict):
        raise Unreadable.of("invalid_json", f"The metadata '{OPTIONS_KEY}' must be a JSON object.")
    try:
        return SourceModel(
            reader.graph(model.graph),
            read_opsets(model.opset_import),
            {_op_name(f.domain, f.name, f.overload): reader.function(f) for f in model.functions},
            given,
        )
    except (TypeError, UnicodeError) as error:
        # protobuf hands over such text as bytes.
        raise Unreadable.of("not_onnx", "The model holds text that is not UTF-8.") from error


def parse_model(data: memoryview) -> onnx.ModelProto:
    """Its large tensors hold their place in `data` instead of their values."""
    try:
        model = onnx.ModelProto.FromString(without_weights(data))
    except (WireError, DecodeError) as error:
        raise _not_onnx(data, error) from error
    if not model.HasField("graph"):
        raise _not_onnx(data, Truncated("it holds no graph"))
    if not model.opset_import:
        # The opsets come last, and without them the ops have no certain meaning.
        raise _not_onnx(data, Truncated("it names no opset"))
    return model


def _not_onnx(data: memoryview, error: Exception) -> Refusal:
    what = other_file(data) or f"not an ONNX model: {error}"
    if isinstance(error, Truncated) and starts_like_onnx(data):
        what = f"truncated, perhaps by a download that was cut short: {error}"
    elif starts_like_json(data):
        what = "JSON. Give graph JSON a name that ends in .json, or send it as the body itself"
    return Unreadable.of("not_onnx", f"The file is {what}.")


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def _op_name(domain: str, name: str, overload: str) -> str:
    return qualified_name(domain, f"{name}:{overload}" if overload else name)


class OnnxReader:
    """Turns protobuf messages into source graphs, noting faults and carrying on."""

    def __init__(
        self,
        faults: list[Fault],
        source: Source | None = None,
        blobs: Blobs | None = None,
        has_defaults: bool = True,
    ) -> None:
        self._faults = faults
        self._source = source
        self._blobs = blobs
        self._has_defaults = has_defaults
        self._opened: dict[str, memoryview] = {}
        self._missing: set[str] = set()
        self._attributes: dict[bytes, Any] = {}
        self.reads_hints = False

    def graph(self, graph: onnx.GraphProto) -> SourceGraph:
        constants = {tensor.name: self._tensor(tensor) for tensor in graph.initializer}
        constants |= {s.values.name: self._sparse(s) for s in graph.sparse_initializer}
        if len(constants) < len(graph.initializer) + len(graph.sparse_initializer):
            message = f"Graph '{graph.name}' has two initializers of one name. Rename one."
            self._faults.append(Fault(code="duplicate_tensor", message=message))
        inputs = [
            SourceInput(port.name, read_dtype(port.type), read_dims(port.type))
            for port in graph.input
            if self._has_defaults or port.name not in constants
        ]
        outputs = [port.name for port in graph.output]
        dims = (dim for port in inputs for dim in port.shape or () if not isinstance(dim, int))
        _require_text(graph.name, *constants, *(port.name for port in inputs), *outputs)
        _require_text(*filter(None, dims))
        return SourceGraph(
            graph.name or "graph", inputs, constants, self._nodes(graph.node), outputs
        )

    def function(self, function: onnx.FunctionProto) -> SourceFunction:
        inputs = [SourceInput(name) for name in function.input]
        _require_text(function.name, *function.input, *function.output, *function.attribute)
        body = SourceGraph(
            function.name, inputs, {}, self._nodes(function.node), function.output[:]
        )
        defaults = dict.fromkeys(function.attribute) | self._read_attrs(function.attribute_proto)
        return SourceFunction(body, read_opsets(function.opset_import), defaults)

    def _nodes(self, protos: Iterable[onnx.NodeProto]) -> list[SourceNode]:
        nodes = []
        texts: list[str] = []
        for index, node in enumerate(protos):
            op, domain, attributes = node.op_type, node.domain, node.attribute
            name, inputs, outputs = node.name or f"{op}_{index}", node.input[:], node.output[:]
            texts += name, op, *inputs, *outputs
            if domain:
                _require_text(domain, op)
                op = _op_name(domain, op, node.overload)
            attrs = self._read_attrs(attributes) if attributes else {}
            nodes.append(SourceNode(name, op, inputs, outputs, attrs))
            if self.reads_hints and (noted := {e.key: e.value for e in node.metadata_props}):
                _require_text(*noted.values())
                nodes[-1].hints = Hints(*map(noted.get, HINT_KEYS))
        _require_text(*texts)
        return nodes

    def _read_attrs(self, attributes: Iterable[AttributeProto]) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for attribute in attributes:
            # Layers repeat their attributes and small constants, which then are one object.
            key = attribute.SerializeToString()
            if key not in self._attributes:
                _require_text(attribute.name, attribute.ref_attr_name)
                self._attributes[key] = (attribute.name, self._attribute(attribute))
            name, value = self._attributes[key]
            if attrs.setdefault(name, value) is not value:
                message = f"A node has two values for its attribute '{name}'. Keep one."
                self._faults.append(Fault(code="invalid_attribute", message=message))
        return attrs

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.ref_attr_name:
            return AttributeRef(attribute.ref_attr_name)
        if attribute.type == AttributeProto.UNDEFINED:
            message = f"The attribute '{attribute.name}' has no type. Export the model again."
            self._faults.append(Fault(code="invalid_attribute", message=message))
            return None
        value = onnx.helper.get_attribute_value(attribute)
        return tuple(map(self._entry, value)) if isinstance(value, list) else self._entry(value)

    def _entry(self, value: Any) -> Any:
        match value:
            case bytes():
                return value.decode()
            case onnx.TensorProto():
                return self._tensor(value)
            case onnx.SparseTensorProto():
                return self._sparse(value)
            case onnx.GraphProto():
                return self.graph(value)
        return value

    def _tensor(self, tensor: onnx.TensorProto) -> Constant | None:
        try:
            if tensor.data_type not in NAME_OF_ONNX_NUMBER:
                raise ValueError(f"its type number {tensor.data_type} is unknown")
            if len(tensor.dims) > MAX_ARRAY_RANK:
                raise ValueError(f"it has more than {MAX_ARRAY_RANK} dimensions")
            type = shared_type(NAME_OF_ONNX_NUMBER[tensor.data_type], tuple(tensor.dims[:]))
            if not type.static:
                raise ValueError(f"its shape {list(type.shape)} is negative")
            if entries := tensor.external_data:
                place = {entry.key: entry.value for entry in entries}
                if PLACEHOLDER_KEY in place:
                    return Constant(type)
                if RANGE_KEY in place or tensor.data_location == onnx.TensorProto.EXTERNAL:
                    return self._stored_tensor(type, place)
            if raw := tensor.raw_data:
                _require_length(type, len(raw))
                return Literal(unpack(raw, type.dtype, type.shape))
            if type.size > 8 * tensor.ByteSize():
                raise ValueError(f"it holds too few values for {type}")
            return Literal(numpy_helper.to_array(tensor))
        except ValueError as error:
            message = f"The tensor '{tensor.name}' is damaged: {error}."
            self._faults.append(Fault(code="invalid_constant", message=message))
            return None

    def _stored_tensor(self, type: TensorType, place: Mapping[str, str]) -> Constant | None:
        if self._source is None or self._blobs is None:
            raise ValueError("its values are not at hand")
        if RANGE_KEY in place:
            digest = self._source.digest
            offset, length = map(int, place[RANGE_KEY].split(","))
        else:
            location = place.get("location", "")
            if location not in self._source.external_data:
                self._report_missing(location)
                return None
            digest = self._source.external_data[location]
            offset, length = int(place.get("offset", 0)), int(place.get("length", 0))
        _require_length(type, length or type.packed_nbytes)
        if digest not in self._opened:
            self._opened[digest] = self._blobs(digest)
        data = self._opened[digest]
        if offset + type.packed_nbytes > len(data) and RANGE_KEY not in place:
            what = other_file(data) or "truncated, perhaps by a download that was cut short"
            raise ValueError(f"its data file '{location}', of {len(data):,} bytes, is {what}")
        return BlobRange(type, digest, offset, data)

    def _report_missing(self, location: str) -> None:
        if location not in self._missing:
            self._missing.add(location)
            message = (
                f"The model keeps weights in the file '{location}'. Upload it to /blobs, and give "
                "its digest under that name in 'external_data'."
            )
            fault = Fault(code="missing_external_data", message=message, location=location)
            self._faults.append(fault)

    def _sparse(self, sparse: onnx.SparseTensorProto) -> Constant | None:
        values, indices = self._tensor(sparse.values), self._tensor(sparse.indices)
        if values is None or indices is None:
            return None
        shape = tuple(int(dim) for dim in np.maximum(sparse.dims[:], 0))
        return Recipe(TensorType(values.type.dtype, shape), Densify(shape), [values, indices])


def _require_length(type: TensorType, length: int) -> None:
    if length != type.packed_nbytes:
        raise ValueError(f"{type} takes {type.packed_nbytes} bytes, but it has {length}")


def _require_text(*names: Any) -> None:
    """Raises TypeError unless all are strings."""
    "".join(names)
