"""Tensors to and from JSON."""

import base64
import math
from typing import Any, Literal

import ml_dtypes
import numpy as np

from engines.ir import constants
from engines.ir.containers import container_in
from engines.ir.dtypes import FLOAT_TYPES, INTEGER_TYPES, NUMPY_TYPES, Array, dtype_of, pack, unpack
from engines.ir.types import TensorType
from schemas.tensors import Tensor

_NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}


def decode_constant(tensor: Tensor, blobs: constants.Blobs) -> constants.Constant:
    """Values in a blob stay there. Raises ValueError with a reason for the user."""
    type = TensorType(tensor.dtype, tuple(tensor.shape))
    if tensor.blob is not None:
        return constants.BlobRange(type, tensor.blob, tensor.offset, blobs(tensor.blob))
    if tensor.base64 is not None:
        return constants.Literal(_from_base64(tensor.base64, type))
    if tensor.data is not None:
        return constants.Literal(_from_data(tensor.data, type))
    return constants.Constant(type)


def decode_tensor(tensor: Tensor, blobs: constants.Blobs) -> Array:
    return decode_constant(tensor, blobs).evaluate()


def encode_tensor(array: Array, encoding: Literal["data", "base64"] = "data") -> dict[str, Any]:
    if container := container_in(array):
        return {"dtype": container.dtype, "shape": [], "data": _plain(container.content, encoding)}
    dtype = dtype_of(array)
    head = {"dtype": dtype, "shape": list(array.shape)}
    if encoding == "base64" and dtype != "string":
        return head | {"base64": base64.b64encode(pack(array)).decode()}
    flat = array.reshape(-1)
    if dtype.startswith("complex"):
        flat = np.stack([flat.real, flat.imag], axis=1).reshape(-1)
    elif dtype not in FLOAT_TYPES:
        return head | {"data": flat.tolist()}
    wide = flat.astype(np.float64)
    data: list[Any] = wide.tolist()
    for index in np.flatnonzero(~np.isfinite(wide)):
        data[index] = str(data[index])
    return head | {"data": data}


def _plain(content: Any, encoding: Literal["data", "base64"]) -> Any:
    """The content of a sequence, map or optional as JSON."""
    if isinstance(content, np.ndarray):
        return encode_tensor(content, encoding)
    if isinstance(content, dict):
        return {str(key): _plain(value, encoding) for key, value in content.items()}
    if isinstance(content, list):
        return [_plain(entry, encoding) for entry in content]
    return content.item() if isinstance(content, np.generic) else content


def _from_base64(text: str, type: TensorType) -> Array:
    if type.dtype == "string":
        raise ValueError("strings cannot be given as bytes")
    try:
        data = base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise ValueError(f"its base64 is damaged ({error})") from error
    if len(data) != type.packed_nbytes:
        raise ValueError(f"{type} takes {type.packed_nbytes} bytes, but base64 holds {len(data)}")
    return unpack(data, type.dtype, type.shape)


def _from_data(data: Any, type: TensorType) -> Array:
    if type.dtype.startswith("complex"):
        part = "float32" if type.dtype == "complex64" else "float64"
        pairs = _from_data(data, TensorType(part, (*type.shape, 2)))
        return pairs.view(NUMPY_TYPES[type.dtype]).reshape(type.shape)
    nested = np.array(data, dtype=object)
    values = nested.reshape(-1).tolist()
    kinds = {value.__class__ for value in values}
    if list in kinds:
        raise ValueError("the rows of its data differ in length")
    if nested.size != type.size:
        raise ValueError(f"{type} takes {type.size} values, but data holds {nested.size}")
    if nested.ndim > 1 and nested.size and nested.shape != type.shape:
        raise ValueError(f"its data is nested as {list(nested.shape)}, not as {list(type.shape)}")
    if type.dtype == "string":
        _refuse_first([value for value in values if not isinstance(value, str)], type.dtype)
        return nested.reshape(type.shape)
    if not kinds <= {int, float, bool}:
        values = [_NON_FINITE.get(v.lower(), v) if isinstance(v, str) else v for v in values]
        _refuse_first([v for v in values if not isinstance(v, int | float)], type.dtype)
    convert = _floats if type.dtype in FLOAT_TYPES else _integers
    return convert(values, type.dtype).reshape(type.shape)


def _floats(values: list[Any], dtype: str) -> Array:
    try:
        wide = np.array(values, dtype=np.float64)
    except OverflowError as error:
        raise ValueError(f"a value does not fit {dtype}") from error
    with np.errstate(all="ignore"):
        narrow: Array = wide.astype(NUMPY_TYPES[dtype])
        kept = narrow.astype(np.float64)
    # The smallest types saturate where the others overflow.
    lost = (np.isfinite(wide) != np.isfinite(kept)) | (np.isnan(wide) != np.isnan(kept))
    if narrow.itemsize == 1:
        lost |= np.isfinite(wide) & (np.abs(wide) > float(ml_dtypes.finfo(narrow.dtype).max))
    _refuse_first(wide[lost][:1].tolist(), dtype)
    return narrow


def _integers(values: list[Any], dtype: str) -> Array:
    low, high = 0, 1
    if dtype in INTEGER_TYPES:
        info = ml_dtypes.iinfo(NUMPY_TYPES[dtype])
        low, high = int(info.min), int(info.max)
    _refuse_first([value for value in values if not low <= value <= high or value % 1], dtype)
    exact = np.array(list(map(int, values)), dtype=np.uint64 if low == 0 else np.int64)
    return exact.astype(NUMPY_TYPES[dtype])


def _refuse_first(misfits: list[Any], dtype: str) -> None:
    if misfits:
        raise ValueError(f"the value {misfits[0]!r:.60} does not fit {dtype}")
