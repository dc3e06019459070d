"""Weights in the block formats of GGUF files. Each decoder takes a matrix with a block a row."""

from collections.abc import Callable
from math import prod

import numpy as np

from engines.ir.dtypes import HALF_TYPES, NUMPY_TYPES, Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, ShapeError
from engines.ops.operands import require_choice
from engines.ops.rules import require_shape

_NONLINEAR = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32
)
_FLOAT4 = np.arange(16, dtype=np.uint8).view(NUMPY_TYPES["float4_e2m1fn"]).astype(np.float32)


def _half(block: Array, at: int) -> Array:
    return block[:, at : at + 2].copy().view("<f2").astype(np.float32)


def _fields(packed: Array, bits: int, run: int) -> Array:
    """Of each run of bytes, the lowest field of every byte, then the next field, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Array = packed.reshape(len(packed), -1, 1, run) >> shifts & (2**bits - 1)
    return fields.reshape(len(packed), -1).view(np.int8)


def _scaled(codes: Array, scales: Array, offsets: Array | None = None) -> Array:
    """A block has one scale, and perhaps an offset, for each of several equal parts."""
    result: Array = codes.reshape(*scales.shape, -1) * scales[..., None]
    return result if offsets is None else result + offsets[..., None]


def _five_bits(block: Array) -> Array:
    return np.asarray(_fields(block[:, 4:], 4, 16) | _fields(block[:, :4], 1, 1) << 4)


def _q2_k(block: Array) -> Array:
    scales, offsets = (
        _half(block, 80) * (block[:, :16] & 15),
        _half(block, 82) * (block[:, :16] >> 4),
    )
    return _scaled(_fields(block[:, 16:80], 2, 32), scales, -offsets)


def _q3_k(block: Array) -> Array:
    codes = _fields(block[:, 32:96], 2, 32) | _fields(block[:, :32], 1, 32) << 2
    scales = _fields(block[:, 96:104], 4, 8) | _fields(block[:, 104:108], 2, 4) << 4
    return _scaled(codes - 4, _half(block, 108) * (scales - 32))


def _with_six_bit_scales(block: Array, codes: Array) -> Array:
    first, second, rest = block[:, 4:8], block[:, 8:12], block[:, 12:16]
    scales = np.hstack([first & 63, rest & 15 | first >> 6 << 4])
    offsets = np.hstack([second & 63, rest >> 4 | second >> 6 << 4])
    return _scaled(codes, _half(block, 0) * scales, -_half(block, 2) * offsets)


def _q5_k(block: Array) -> Array:
    codes = _fields(block[:, 48:], 4, 32) | _fields(block[:, 16:48], 1, 32) << 4
    return _with_six_bit_scales(block, codes)


def _q6_k(block: Array) -> Array:
    codes = _fields(block[:, :128], 4, 64) | _fields(block[:, 128:192], 2, 32) << 4
    return _scaled(codes - 32, _half(block, 208) * block[:, 192:208].view(np.int8))


def _iq4_xs(block: Array) -> Array:
    scales = _fields(block[:, 4:8], 4, 1) | _fields(block[:, 2:4], 2, 1) << 4
    return _scaled(_NONLINEAR[_fields(block[:, 8:], 4, 16)], _half(block, 0) * (scales - 32))


def _tq1_0(block: Array) -> Array:
    """A byte is a fraction of 256, whose first digits in base 3 are the codes."""
    runs = (block[:, :32], 5), (block[:, 32:48], 5), (block[:, 48:52], 4)
    fractions = np.hstack([run * 3**digit for run, digits in runs for digit in range(digits)])
    return _scaled((fractions.astype(np.int16) * 3 >> 8) - 1, _half(block, 52))


def _mxfp4(block: Array) -> Array:
    exponents = block[:, :1].astype(np.int32) - 127
    return np.asarray(np.ldexp(_FLOAT4[_fields(block[:, 1:], 4, 16)], exponents))


_FORMATS: dict[str, tuple[int, int, Callable[[Array], Array]]] = {
    "gguf:q4_0": (32, 18, lambda b: _scaled(_fields(b[:, 2:], 4, 16) - 8, _half(b, 0))),
    "gguf:q4_1": (32, 20, lambda b: _scaled(_fields(b[:, 4:], 4, 16), _half(b, 0), _half(b, 2))),
    "gguf:q5_0": (32, 22, lambda b: _scaled(_five_bits(b[:, 2:]) - 16, _half(b, 0))),
    "gguf:q5_1": (32, 24, lambda b: _scaled(_five_bits(b[:, 4:]), _half(b, 0), _half(b, 2))),
    "gguf:q8_0": (32, 34, lambda b: _scaled(b[:, 2:].view(np.int8), _half(b, 0))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(b[:, 4:].view(np.int8), _half(b, 0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32))),
    "gguf:q5_k": (256, 176, _q5_k),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _scaled(b[:, 4:260].view(np.int8), b[:, :4].view("<f4"))),
    "gguf:iq4_nl": (32, 18, lambda b: _scaled(_NONLINEAR[_fields(b[:, 2:], 4, 16)], _half(b, 0))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(_fields(b[:, :64], 2, 32) - 1, _half(b, 64))),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:q1_0": (128, 18, lambda b: _scaled(_fields(b[:, 2:], 1, 1) * 2 - 1, _half(b, 0))),
    "gguf:q2_0": (64, 18, lambda b: _scaled(_fields(b[:, 2:], 2, 1) - 1, _half(b, 0))),
}
"""The elements and the bytes of a block, and its decoder."""
_HOST_FORMATS = frozenset(
    f"gguf:{name}"
    for name in ("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "nvfp4")
)
"""These are left to the host, most of them because they need large codebooks."""


@op
class DequantizePacked(Op):
    """Decode the bytes of a block-quantised tensor."""

    format: str
    shape: tuple[int, ...]
    output_dtype: str = "float32"
    foldable = False  # Weights stay as small as they came.
    lane_cycles = 4

    def specialized(self) -> Op | None:
        return None if self.format in _HOST_FORMATS else self

    def infer_dtype(self, packed: Value) -> str:
        require_choice(
            "output_dtype", self.output_dtype, ("float32", "float64", *sorted(HALF_TYPES))
        )
        return self.output_dtype

    def infer_shape(self, packed: Value) -> Shape:
        require_choice("format", self.format, _FORMATS)
        elements, size, _ = _FORMATS[self.format]
        if not self.shape or self.shape[-1] % elements:
            raise ShapeError(f"the shape {list(self.shape)} must end in a multiple of {elements}")
        require_shape(packed, "the packed bytes", (prod(self.shape) // elements * size,))
        return self.shape

    def compute(self, packed: Array) -> Array:
        _, size, decode = _FORMATS[self.format]
        if not packed.size:
            return np.empty(self.shape, np.float32)
        return decode(np.ascontiguousarray(packed).reshape(-1, size)).reshape(self.shape)
