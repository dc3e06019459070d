"""ONNX's TypeProto, to our types and back."""

import onnx
from onnx import helper

from engines.ir.containers import is_container
from engines.ir.dtypes import NAME_OF_ONNX_NUMBER, ONNX_NUMBERS
from engines.ir.types import RUN_TIME, UNKNOWN_RANK, TensorType


def read_dtype(proto: onnx.TypeProto) -> str | None:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return NAME_OF_ONNX_NUMBER.get(proto.tensor_type.elem_type)
        case "sequence_type":
            element = read_dtype(proto.sequence_type.elem_type)
            return element and f"seq({element})"
        case "optional_type":
            element = read_dtype(proto.optional_type.elem_type)
            return element and f"optional({element})"
        case "map_type":
            key = NAME_OF_ONNX_NUMBER.get(proto.map_type.key_type)
            value = read_dtype(proto.map_type.value_type)
            return key and value and f"map({key},{value})"
    return None


def read_dims(proto: onnx.TypeProto) -> list[int | str | None] | None:
    if not proto.HasField("tensor_type"):
        return []
    if not proto.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None
        for dim in proto.tensor_type.shape.dim
    ]


def read_type(proto: onnx.TypeProto) -> TensorType | None:
    dtype, dims = read_dtype(proto), read_dims(proto)
    if dtype is None:
        return None
    if dims is None:
        return TensorType(dtype, UNKNOWN_RANK)
    return TensorType(dtype, tuple(d if isinstance(d, int) and d >= 0 else RUN_TIME for d in dims))


def write_type(type: TensorType) -> onnx.TypeProto:
    if not is_container(type.dtype):
        dims = None if type.shape == UNKNOWN_RANK else [d if d >= 0 else None for d in type.shape]
        return helper.make_tensor_type_proto(ONNX_NUMBERS[type.dtype], dims)
    kind, _, inner = type.dtype[:-1].partition("(")
    if kind == "map":
        key, _, inner = inner.partition(",")
        value = write_type(TensorType(inner, ()))
        return helper.make_map_type_proto(ONNX_NUMBERS[key], value)
    wrap = helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto
    return wrap(write_type(TensorType(inner, UNKNOWN_RANK)))
