"""Changes of element type."""

import ml_dtypes
import numpy as np

from engines.ir.copies import converted
from engines.ir.dtypes import (
    FLOAT_TYPES,
    INTEGER_TYPES,
    ITEM_BYTES,
    NUMPY_TYPES,
    PACKED_BITS,
    Array,
    dtype_of,
)
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import ShapeError
from engines.ops.operands import require_choice

_ROUND_MODES = ("up", "down", "nearest")
_NARROW_TYPES = frozenset(
    name for name in NUMPY_TYPES if name in PACKED_BITS or name.startswith(("float8", "bfloat"))
)
"""ml_dtypes converts these to and from numpy's own types, but not to each other."""


def convert(x: Array, to: str, *, saturate: bool = True, round_mode: str = "up") -> Array:
    """An array in another type, by the rules of ONNX's Cast."""
    source = dtype_of(x)
    if source == to and to != "float8_e5m2":  # whose infinities saturate
        return x
    if source == "string":
        x = _parse(x, to)
    elif source in _NARROW_TYPES:
        x = x.astype(np.int8 if source in INTEGER_TYPES else np.float32)
    if to == "string":
        return _format(x)
    if to == "float8_e8m0fnu":
        return _power_of_two(x.astype(np.float64), saturate, round_mode)
    if saturate and to.startswith("float8"):
        largest = float(ml_dtypes.finfo(NUMPY_TYPES[to]).max)
        x = np.clip(x.astype(np.promote_types(x.dtype, np.float32), copy=False), -largest, largest)
    return converted(np.asarray(x), NUMPY_TYPES[to])


def _parse(texts: Array, to: str) -> Array:
    if to in FLOAT_TYPES or to == "bool":
        return np.array([float(text) for text in texts.flat]).reshape(texts.shape)
    wrapped = [_parse_integer(text) % 2**64 for text in texts.flat]
    return np.array(wrapped, np.uint64).reshape(texts.shape)


def _parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return int(float(text))


def _format(x: Array) -> Array:
    if x.dtype.kind == "f":
        texts = [f"{n:.8g}".replace("nan", "NaN").replace("inf", "INF") for n in x.ravel().tolist()]
    else:
        texts = [str(int(number)) for number in x.flat]
    return np.array(texts, object).reshape(x.shape)


def _power_of_two(x: Array, saturate: bool, round_mode: str) -> Array:
    """float8_e8m0fnu: code c is 2 ** (c - 127), and 255 is NaN."""
    size = np.abs(x)
    fraction, exponent = np.frexp(size.clip(2.0**-127, 2.0**127))
    rounds_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    valid = ~np.isnan(x) if saturate else (size >= 2.0**-127) & (size <= 2.0**127)
    codes = np.where(valid, exponent + 126 + rounds_up, 255).astype(np.uint8)
    return codes.view(NUMPY_TYPES["float8_e8m0fnu"])


@op
class Cast(Op):
    """Convert to another type."""

    elementwise = True
    any_type = True
    exact_types = True
    to: str
    saturate: int = 1
    round_mode: str = "up"

    def infer_dtype(self, x: Value) -> str:
        require_choice("to", self.to, NUMPY_TYPES)
        require_choice("round_mode", self.round_mode, _ROUND_MODES)
        return self.to

    def compute(self, x: Array) -> Array:
        return convert(x, self.to, saturate=bool(self.saturate), round_mode=self.round_mode)


@op
class CastLike(Op):
    """Convert to the type of a second tensor."""

    any_type = True
    exact_types = True
    type_only_inputs = (1,)
    saturate: int = 1
    round_mode: str = "up"

    def as_cast(self, to: str) -> Cast:
        return Cast(to, self.saturate, self.round_mode)

    def infer_dtype(self, x: Value, like: Value) -> str:
        return self.as_cast(like.dtype).infer_dtype(x)

    def compute(self, x: Array, like: Array) -> Array:
        return self.as_cast(dtype_of(like)).compute(x)


@op
class BitCast(Op):
    """Read the same bits as another type of the same width."""

    unit = "move"
    to: str

    def infer_dtype(self, x: Value) -> str:
        require_choice("to", self.to, [name for name in NUMPY_TYPES if name != "string"])
        source, target = (PACKED_BITS.get(t, 8 * ITEM_BYTES[t]) for t in (x.dtype, self.to))
        if source != target:
            raise ShapeError(f"{x.dtype} has {source} bits, but {self.to} has {target}")
        return self.to

    def compute(self, x: Array) -> Array:
        return x.view(NUMPY_TYPES[self.to])
