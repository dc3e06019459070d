"""Follows the static sizes in the shape of a partly dynamic tensor through arithmetic on it."""

from collections.abc import Sequence

import numpy as np

from engines.ir.dtypes import NUMPY_TYPES, Array
from engines.ir.graph import Partial, Value
from engines.ir.op import Op, run_kernel
from engines.ir.types import RUN_TIME, UNKNOWN_RANK, TensorType

_MAX_ENTRIES = 64
_TYPES = ("int64", "int32", "bool")


def partial_results(
    op: Op, inputs: Sequence[Value | None], types: Sequence[TensorType]
) -> list[Partial] | None:
    """What is known of an op's results, where its inputs are not all constant."""
    first = inputs[0] if inputs else None
    if first and first.shape != UNKNOWN_RANK and (sizes := op.listed_sizes(first.shape)):
        return [Partial(types[0], tuple(None if size == RUN_TIME else size for size in sizes))]
    if not all(map(_is_followed, types)):
        return None
    positions = range(len(inputs))
    sources = positions if op.elementwise else positions[op.copied_inputs]
    if not any(v and (v.partial or v.known) for v in (inputs[index] for index in sources)):
        return None
    values: list[Array | None] = []
    flags: list[Array | None] = []
    for index, value in enumerate(inputs):
        if value is None:
            entries = known = None
        elif index in sources and _is_followed(value.type):
            entries, known = _split(value)
        elif index not in sources and value.known:
            entries = known = value.array()
        else:
            return None
        values.append(entries)
        flags.append(known)
    with np.errstate(all="ignore"):
        results = run_kernel(op, values, [type.dtype for type in types])
    if op.elementwise:
        masks = [np.all(np.broadcast_arrays(*(f for f in flags if f is not None)), axis=0)]
    else:
        masks = run_kernel(op, flags, ["bool"] * len(types))
    return [
        Partial(type, tuple(int(n) if k else None for n, k in zip(r.flat, m.flat, strict=True)))
        for type, r, m in zip(types, results, masks, strict=True)
    ]


def _is_followed(type: TensorType) -> bool:
    return type.dtype in _TYPES and type.static and 0 < type.size <= _MAX_ENTRIES


def _split(value: Value) -> tuple[Array, Array]:
    """The entries, with a harmless 1 for each that comes at run time, and which are known."""
    if value.known:
        return value.array(), np.ones(value.shape, bool)
    entries = value.partial.entries if value.partial else (None,) * value.type.size
    numbers = np.array([1 if n is None else n for n in entries], NUMPY_TYPES[value.dtype])
    known = np.array([n is not None for n in entries])
    return numbers.reshape(value.shape), known.reshape(value.shape)
