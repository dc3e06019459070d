"""ONNX's sequences, maps and optionals, whose types are written like `seq(float32)`.

Such a value travels as an array of rank 0 that holds a Container, so that plans, bodies and
submodels need know nothing but arrays.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Container:
    dtype: str
    content: Any


def is_container(dtype: str) -> bool:
    return dtype.endswith(")")


def box(content: Any, dtype: str) -> NDArray[Any]:
    if not is_container(dtype):
        return np.asarray(content)
    return np.array(Container(dtype, _detached(content)), dtype=object)


def _detached(content: Any) -> Any:
    """A view may lie in the arena, whose bytes are reused while the container lives on."""
    if isinstance(content, list):
        return list(map(_detached, content))
    return (
        content.copy() if isinstance(content, np.ndarray) and content.base is not None else content
    )


def container_in(array: NDArray[Any]) -> Container | None:
    held = array.item() if array.dtype == object and array.ndim == 0 else None
    return held if isinstance(held, Container) else None


def unbox(array: NDArray[Any]) -> Any:
    container = container_in(array)
    return container.content if container else array
