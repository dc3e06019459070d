"""Arrays to and from the bodies of a run."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, TensorSpec
from safetensors.numpy import save

Arrays = dict[str, NDArray[Any]]
Port = Mapping[str, Any]


def numpy_type(name: str) -> np.dtype[Any]:
    if name == "string":
        return np.dtype(object)
    if hasattr(np, name):
        return np.dtype(name)
    # It is slow to import, and most models have none of its types.
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def as_arrays(inputs: Mapping[str, Any], ports: Iterable[Port]) -> Arrays:
    """An array keeps its type. Python's numbers and lists take that of their input."""
    types = {port["name"]: port["dtype"] for port in ports}
    arrays = {}
    for name, value in inputs.items():
        array = np.asarray(value, order="C")
        if array.dtype.kind in "UT":
            array = array.astype(object)
        elif not hasattr(value, "dtype") and name in types and not is_container(types[name]):
            array = _converted(array, numpy_type(types[name]))
        arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return arrays


def _converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Values that do not fit keep their type, for which the model then refuses them."""
    if array.dtype.kind not in "biufc" or dtype.kind == "O":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if "float" in dtype.name or dtype.kind == "c":
            fits = np.array_equal(np.isfinite(converted), np.isfinite(array))
        else:
            fits = np.array_equal(converted, array)
    return converted if fits else array


def fits_safetensors(name: str, dtype: str) -> bool:
    try:
        TensorSpec(dtype=dtype, shape=[0], data_ptr=0, data_len=0)
    except (SafetensorError, ValueError):
        return False
    return name != "__metadata__"


def to_safetensors(arrays: Arrays) -> bytes:
    # The library reads an array's memory as it lies, whatever its strides.
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def from_safetensors(content: bytearray, ports: Iterable[Port]) -> Arrays:
    """The arrays of the ports, in their order. They are views, where the library would copy."""
    data_start = 8 + int.from_bytes(content[:8], "little")
    entries, data = json.loads(content[8:data_start]), memoryview(content)[data_start:]
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], numpy_type(port["dtype"])).reshape(
            entry["shape"]
        )
        for port in ports
        if (entry := entries.get(name := port["name"]))
    }


def to_json_tensor(array: NDArray[Any]) -> dict[str, Any]:
    """For what safetensors cannot hold. A complex number is a pair."""
    flat = array.ravel()
    data = (flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat).tolist()
    dtype = "string" if array.dtype.kind == "O" else array.dtype.name
    return {"dtype": dtype, "shape": list(array.shape), "data": data}


def is_container(dtype: str) -> bool:
    return dtype.endswith(")")


def _content(data: Any) -> Any:
    """A sequence as a list, and an empty optional as None."""
    if isinstance(data, list):
        return list(map(_content, data))
    return None if data is None else from_json_tensor(data)


def from_json_tensor(tensor: Mapping[str, Any]) -> Any:
    if is_container(tensor["dtype"]):
        return _content(tensor["data"])
    dtype, data = numpy_type(tensor["dtype"]), tensor["data"]
    if dtype.kind == "c":
        data = np.array(data, np.float64).view(np.complex128)
    elif "float" in dtype.name:
        data = np.array(data, np.float64)
    return np.array(data, dtype).reshape(tensor["shape"])
