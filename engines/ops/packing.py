"""Small codes packed into words, least significant first."""

import numpy as np

from engines.ir.dtypes import ITEM_BYTES, NAME_OF_ONNX_NUMBER, ONNX_NUMBERS, Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, normalize_axis
from engines.ops.operands import Operand, require_choice, single_int, with_dim


class Packing(Op):
    """A group of codes is the digits of one number, and the numbers' bits run on across words."""

    lane_cycles = 4
    axis: int = -1
    bits: int | None = None
    radix: int | None = None
    group_size: int | None = None

    def coding(self) -> tuple[int, int, int]:
        """The radix, the codes in a group, and the bits that a group takes."""
        bits, radix, group = self.bits, self.radix, self.group_size
        if bits is not None and radix is None and group is None:
            require_choice("bits", bits, range(1, 9))
            return 2**bits, 1, bits
        if bits is not None or radix is None or group is None:
            raise ShapeError("give either bits, or both radix and group_size")
        if not (2 <= radix <= 256 and 1 <= group < 63 and radix**group < 2**63):
            raise ShapeError(f"groups of {group} codes in radix {radix} are not possible")
        return radix, group, (radix**group - 1).bit_length()

    def words(self, codes: int, word_bytes: int) -> int:
        _, group, width = self.coding()
        return -(-codes // group * width // (8 * word_bytes))


def _fill_up(rows: Array, length: int) -> Array:
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, length - rows.shape[-1])])


@op
class Pack(Packing):
    """Pack codes into words along an axis."""

    output_type: int = ONNX_NUMBERS["uint8"]

    def infer_dtype(self, codes: Value) -> str:
        words = ONNX_NUMBERS["uint8"], ONNX_NUMBERS["uint32"]
        require_choice("output_type", self.output_type, words)
        return NAME_OF_ONNX_NUMBER[self.output_type]

    def infer_shape(self, codes: Operand) -> Shape:
        axis = normalize_axis(self.axis, len(codes.shape))
        return with_dim(codes.shape, axis, self.words(codes.shape[axis], self._word_bytes()))

    def compute(self, codes: Array) -> Array:
        radix, group, width = self.coding()
        if int(codes.max(initial=0)) >= radix:
            raise ValueError(f"codes must be below {radix}")
        rows = np.moveaxis(codes, self.axis, -1)
        *outer, count = rows.shape
        groups, word_bytes = -(-count // group), self._word_bytes()
        digits = _fill_up(rows, groups * group).reshape(*outer, groups, group)
        numbers = (digits @ radix ** np.arange(group))[..., None].astype("<u8").view(np.uint8)
        bits = np.unpackbits(numbers, -1, width, "little").reshape(*outer, groups * width)
        stream = np.packbits(bits, -1, "little")
        stream = np.ascontiguousarray(_fill_up(stream, self.words(count, word_bytes) * word_bytes))
        return np.moveaxis(stream.view(f"<u{word_bytes}"), -1, self.axis)

    def _word_bytes(self) -> int:
        return ITEM_BYTES[NAME_OF_ONNX_NUMBER[self.output_type]]


@op
class Unpack(Packing):
    """Unpack `count` codes from words along an axis."""

    def infer_dtype(self, words: Value, count: Value) -> str:
        return "uint8"

    def infer_shape(self, words: Operand, count: Operand) -> Shape:
        axis, codes = normalize_axis(self.axis, len(words.shape)), single_int(count, "count")
        held, needed = words.shape[axis], self.words(codes, ITEM_BYTES[str(words.dtype)])
        if codes is not UNKNOWN and (codes < 0 or (held is not UNKNOWN and held != needed)):
            raise ShapeError(f"{held} words do not hold exactly {codes} codes")
        return with_dim(words.shape, axis, codes)

    def compute(self, words: Array, count: Array) -> Array:
        codes = self.infer_shape(words, count)[self.axis]
        radix, group, width = self.coding()
        stream = np.ascontiguousarray(np.moveaxis(words, self.axis, -1)).view(np.uint8)
        outer, groups = stream.shape[:-1], -(-codes // group)
        bits = np.unpackbits(stream, -1, groups * width, "little").reshape(*outer, groups, width)
        numbers = bits @ 2 ** np.arange(width)
        if numbers.max(initial=0) >= radix**group:
            raise ValueError(f"a group is not {group} codes in radix {radix}")
        digits = numbers[..., None] // radix ** np.arange(group) % radix
        return np.moveaxis(digits.reshape(*outer, groups * group)[..., :codes], -1, self.axis)
