"""Element types. A type is its numpy name."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from engines.ir.containers import container_in
from schemas.tensors import DTYPE_NAMES

Array = NDArray[Any]

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(object if name == "string" else getattr(ml_dtypes, name, name))
    for name in DTYPE_NAMES
}
NAME_OF_NUMPY_TYPE = {dtype: name for name, dtype in NUMPY_TYPES.items()}
ONNX_NUMBERS = {name: number for number, name in enumerate(DTYPE_NAMES, start=1)}
NAME_OF_ONNX_NUMBER = dict(enumerate(DTYPE_NAMES, start=1))

ITEM_BYTES = {name: dtype.itemsize for name, dtype in NUMPY_TYPES.items()}
PACKED_BITS = {
    "int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4,
    "float6_e2m3fn": 6, "float6_e3m2fn": 6,
}  # fmt: skip
"""Types that are packed in files and as weights. In the arena an element takes a whole byte."""

HALF_TYPES = frozenset({"float16", "bfloat16"})
FLOAT_TYPES = frozenset(name for name in DTYPE_NAMES if "float" in name)
INTEGER_TYPES = frozenset(name for name in DTYPE_NAMES if "int" in name)


def dtype_of(array: Array) -> str:
    if array.dtype.kind not in "OUS":
        return NAME_OF_NUMPY_TYPE[array.dtype]
    container = container_in(array)
    return container.dtype if container else "string"


def unpack(data: bytes | memoryview, dtype: str, shape: tuple[int, ...]) -> Array:
    """Read little-endian bytes. Unless the type is packed, the result is a view of them."""
    bits = PACKED_BITS.get(dtype)
    if bits is None:
        return np.frombuffer(data, NUMPY_TYPES[dtype]).reshape(shape)
    count = int(np.prod(shape))
    packed = np.frombuffer(data, np.uint8)
    group_bytes = np.lcm(bits, 8) // 8
    groups = np.pad(packed, (0, -packed.size % group_bytes)).reshape(-1, group_bytes)
    words: Array = groups[:, 0].astype(np.uint8 if group_bytes == 1 else np.uint32)
    for index in range(1, group_bytes):
        words |= groups[:, index].astype(np.uint32) << 8 * index
    fields = [(words >> shift) & (2**bits - 1) for shift in range(0, 8 * group_bytes, bits)]
    codes = np.stack(fields, axis=1).astype(np.uint8, copy=False).reshape(-1)[:count]
    return codes.view(NUMPY_TYPES[dtype]).reshape(shape)


def pack(array: Array) -> memoryview:
    """The inverse of `unpack`."""
    codes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    bits = PACKED_BITS.get(dtype_of(array))
    if bits is None:
        return codes.data
    stream = np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(stream, bitorder="little").data
