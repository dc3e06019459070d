"""An ONNX model as a stream of bytes, which holds one weight at a time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import onnx
from onnx import TensorProto, helper, numpy_helper

from engines.exporters.sketch import NotExportable
from engines.importers.onnx_reader import PLACEHOLDER_KEY
from engines.importers.onnx_types import read_dims, read_dtype, write_type
from engines.importers.protobuf import field_head
from engines.ir.constants import Constant
from engines.ir.dtypes import ONNX_NUMBERS, pack
from engines.ir.types import RUN_TIME, UNKNOWN_RANK, TensorType
from engines.simulator.weights import evaluate_weights

MAX_FILE_BYTES = 2**31 - 1
"""What protobuf's readers take."""
_INLINE_BYTES = 1024
"""Shape inference reads only what lies in the model itself."""
_PAGE_BYTES = 4096
"""Weights in a data file start on a page, so that runtimes can map them."""
_METADATA_IR_VERSION = 10
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9

Chunks = Iterator[bytes | memoryview]


def new_model(opsets: Mapping[str, int]) -> onnx.ModelProto:
    imports = [helper.make_opsetid(*entry) for entry in sorted(opsets.items())]
    needed = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return onnx.ModelProto(
        ir_version=max(needed, _METADATA_IR_VERSION),
        opset_import=imports,
        producer_name="npuforge",
    )


def tensor_proto(name: str, constant: Constant) -> TensorProto:
    tensor = _header(name, constant)
    if not constant.has_values:
        tensor.external_data.add(key=PLACEHOLDER_KEY)
    elif constant.type.dtype == "string":
        return numpy_helper.from_array(evaluate_weights([constant])[0], name)
    else:
        tensor.raw_data = bytes(_packed(constant))
    return tensor


def is_large(constant: Constant) -> bool:
    type = constant.type
    return constant.has_values and type.planned and type.packed_nbytes > _INLINE_BYTES


@dataclass(frozen=True)
class OnnxFile:
    model: onnx.ModelProto
    """All but the weights."""
    weights: Mapping[str, Constant]
    """The main graph's large initializers."""

    def chunks(self, data_file: str | None) -> Chunks:
        """The model's own file. It expects `data()` beside it, if that has a name."""
        return iter([self._without_data(data_file)]) if data_file else self._whole()

    def _whole(self) -> Chunks:
        rest = onnx.ModelProto()
        rest.CopyFrom(self.model)
        rest.ClearField("graph")
        graph, heads = self.model.graph.SerializeToString(), []
        for name, constant in self.weights.items():
            length = constant.type.packed_nbytes
            head = _header(name, constant).SerializeToString() + field_head(_RAW_DATA, length)
            heads.append(field_head(_INITIALIZER, len(head) + length) + head)
        stored = sum(c.type.packed_nbytes for c in self.weights.values()) + sum(map(len, heads))
        start = rest.SerializeToString() + field_head(_GRAPH, len(graph) + stored) + graph
        if (size := len(start) + stored) > MAX_FILE_BYTES:
            raise NotExportable.of(
                "needs_data_file",
                f"The model takes {size:,} bytes, and an ONNX file holds {MAX_FILE_BYTES:,}. "
                "Name a file for the weights in 'data_file'.",
            )

        yield start
        for head, constant in zip(heads, self.weights.values(), strict=True):
            yield head
            yield _packed(constant)

    def _without_data(self, location: str) -> bytes:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for name, constant, offset in self._layout():
            tensor = _header(name, constant)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": location, "offset": offset, "length": constant.type.packed_nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            model.graph.initializer.append(tensor)
        return model.SerializeToString()

    def data(self) -> Chunks:
        end = 0
        for _, constant, offset in self._layout():
            yield bytes(offset - end)
            yield _packed(constant)
            end = offset + constant.type.packed_nbytes

    def outline(self) -> onnx.ModelProto:
        """A small model for ONNX's own tools, in which the weights are inputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        inputs = {port.name for port in model.graph.input}
        for name, constant in self.weights.items():
            if name not in inputs:
                model.graph.input.add(name=name, type=write_type(constant.type))
        return model

    def type_outputs(self, our_types: Callable[[], Mapping[str, TensorType]]) -> None:
        """ONNX wants a type and a rank for each output. Its own inference is asked first.

        Where only a run can tell the rank it is given as 1, which no runtime holds a result to.
        """
        if not self._untyped_outputs():
            return
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = onnx.shape_inference.infer_shapes(self.outline()).graph
            known = {v.name: v.type for v in (*graph.output, *graph.value_info, *graph.input)}
            for port in self._untyped_outputs():
                port.type.CopyFrom(known[port.name])
        ours = our_types() if self._untyped_outputs() else {}
        for port in self._untyped_outputs():
            if type := ours.get(port.name):
                rank = 1 if type.shape == UNKNOWN_RANK else len(type.shape)
                port.type.CopyFrom(write_type(type._replace(shape=(RUN_TIME,) * rank)))

    def _untyped_outputs(self) -> list[onnx.ValueInfoProto]:
        outputs = self.model.graph.output
        return [
            port for port in outputs if not read_dtype(port.type) or read_dims(port.type) is None
        ]

    def _layout(self) -> Iterator[tuple[str, Constant, int]]:
        offset = 0
        for name, constant in self.weights.items():
            yield name, constant, offset
            offset += -(-constant.type.packed_nbytes // _PAGE_BYTES) * _PAGE_BYTES


def _header(name: str, constant: Constant) -> TensorProto:
    dtype, shape, _ = constant.type
    return TensorProto(name=name, data_type=ONNX_NUMBERS[dtype], dims=shape)


def _packed(constant: Constant) -> memoryview:
    return pack(evaluate_weights([constant])[0])
