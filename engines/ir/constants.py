"""Constants are descriptions of values, so that a compile need not touch large weights."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np

from engines.ir.dtypes import Array, dtype_of, unpack
from engines.ir.op import Op, run_kernel
from engines.ir.types import TensorType, shared_type

Blobs = Callable[[str], memoryview]
"""The bytes of a blob, by digest. Raises UnknownBlob."""

SMALL_BYTES = 4096
"""Constants up to this size are evaluated by the compile."""
MAX_TOUCHED_BYTES = 16 << 20
"""What the compile may touch to learn a constant that could decide a shape."""


class Constant:
    """As it stands, a placeholder: a type with no values. Subclasses have values."""

    __slots__ = ("type",)
    inputs: Sequence["Constant | None"] = ()
    has_values = False

    def __init__(self, type: TensorType) -> None:
        self.type = type

    @property
    def touched_bytes(self) -> int:
        """What evaluating it would read and write, at most."""
        return self.type.nbytes

    def compute(self, inputs: Sequence[Array | None]) -> Array:
        raise ValueError("a placeholder has no values")

    def evaluate(self) -> Array:
        return evaluate([self])[0] if self.inputs else self.compute(())


class Literal(Constant):
    __slots__ = ("array",)
    has_values = True

    def __init__(self, array: Array) -> None:
        self.type = shared_type(dtype_of(array), array.shape)
        self.array = array

    def compute(self, inputs: Sequence[Array | None]) -> Array:
        return self.array


class BlobRange(Constant):
    """Little-endian values that lie in a blob."""

    __slots__ = ("blob", "digest", "offset")
    has_values = True

    def __init__(self, type: TensorType, digest: str, offset: int, blob: memoryview) -> None:
        if not 0 <= offset <= len(blob) - type.packed_nbytes:
            raise ValueError(
                f"{type} needs {type.packed_nbytes} bytes from offset {offset}, "
                f"but the data ends at {len(blob)}"
            )
        if type.dtype == "string":
            raise ValueError("strings cannot be given as bytes")
        self.type = type
        self.digest = digest
        self.offset = offset
        self.blob = blob

    def compute(self, inputs: Sequence[Array | None]) -> Array:
        data = self.blob[self.offset : self.offset + self.type.packed_nbytes]
        return unpack(data, self.type.dtype, self.type.shape)


class Recipe(Constant):
    """One output of an op over other constants: a fill, a cast, a transpose, a scale."""

    __slots__ = ("_touched_bytes", "has_values", "inputs", "op", "output")

    def __init__(
        self, type: TensorType, op: Op, inputs: Sequence[Constant | None], output: int = 0
    ) -> None:
        self.type = type
        self.op = op
        self.inputs = inputs
        self.output = output
        self.has_values = all(source is None or source.has_values for source in inputs)
        touched = type.nbytes + sum(source.touched_bytes for source in inputs if source)
        self._touched_bytes = min(touched, 2**62)

    @property
    def touched_bytes(self) -> int:
        return self._touched_bytes

    def compute(self, inputs: Sequence[Array | None]) -> Array:
        # Each output before ours is cast to our type for nothing, which is rare and harmless.
        with np.errstate(all="ignore"):
            return run_kernel(self.op, inputs, [self.type.dtype] * (self.output + 1))[-1]


def in_dependency_order(
    constants: Iterable[Constant], done: Container[Constant] = ()
) -> list[Constant]:
    """These constants and what they are made from (unless `done`), each after its inputs."""
    ordered: dict[Constant, None] = {}
    for root in constants:
        stack = [root]
        while stack:
            waiting = [c for c in stack[-1].inputs if c and c not in ordered and c not in done]
            if waiting:
                stack += waiting
            else:
                ordered[stack.pop()] = None
    return list(ordered)


def evaluate(constants: Sequence[Constant]) -> list[Array]:
    """Evaluate constants, holding what they are made from no longer than it is needed."""
    ordered = in_dependency_order(constants)
    uses = Counter(source for constant in ordered for source in constant.inputs)
    uses.update(constants)
    arrays: dict[Constant | None, Array] = {}
    for constant in ordered:
        arrays[constant] = constant.compute([arrays.get(source) for source in constant.inputs])
        for source in constant.inputs:
            uses[source] -= 1
            if not uses[source]:
                arrays.pop(source, None)
    return [arrays[constant] for constant in constants]
