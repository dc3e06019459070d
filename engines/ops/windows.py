"""Windows that slide over the spatial axes, as convolutions and pools share them."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.op import Op
from engines.ir.types import UNKNOWN, Shape, ShapeError
from engines.ops.operands import require_choice


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    steps: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The padded length that holds the input and every window."""
        return max((self.steps - 1) * self.stride + self.span, self.before + self.size)

    def tap(self, index: int) -> slice:
        """Where one element of the window lies at each step, on the padded axis."""
        start = index * self.dilation
        return slice(start, start + self.steps * self.stride, self.stride)


def steps_of(slides: Sequence[Slide]) -> Shape:
    return tuple(slide.steps for slide in slides)


def taps(slides: Sequence[Slide]) -> Iterator[tuple[Any, ...]]:
    """Each element of the window in row-major order, as an index into the padded axes."""
    return product(
        [...], *([slide.tap(index) for index in range(slide.kernel)] for slide in slides)
    )


def interior(slides: Sequence[Slide]) -> tuple[Any, ...]:
    """Where the data lies, as an index into the padded axes."""
    return ..., *(slice(slide.before, slide.before + slide.size) for slide in slides)


def padded(data: Array, slides: Sequence[Slide], fill: float = 0) -> Array:
    """The data with its last axes padded, or itself where no window leaves it."""
    shape = data.shape[: -len(slides)] + tuple(slide.reach for slide in slides)
    if shape == data.shape:
        return data
    result = np.full(shape, fill, data.dtype)
    result[interior(slides)] = data
    return result


def patches(data: Array, slides: Sequence[Slide]) -> Array:
    """A view of padded data as [N, C, *kernel, *steps]."""
    data = np.ascontiguousarray(data)
    moves = list(zip(data.strides[2:], slides, strict=True))
    return strided(
        data,
        (*data.shape[:2], *(slide.kernel for slide in slides), *steps_of(slides)),
        (
            *data.strides[:2],
            *(pitch * slide.dilation for pitch, slide in moves),
            *(pitch * slide.stride for pitch, slide in moves),
        ),
    )


def strided(data: Array, shape: Shape, strides: Shape) -> Array:
    """A view of contiguous data. Unlike `as_strided`, it is quick and checks its bounds."""
    return np.ndarray(shape, data.dtype, data, 0, strides)


def per_axis(name: str, given: Shape, count: int, default: int) -> Shape:
    """An attribute with an entry for each axis, whose default is also its least value."""
    if not given:
        return (default,) * count
    if len(given) != count:
        raise ShapeError(f"{name} needs {count} entries here, but is {list(given)}")
    if any(entry is not UNKNOWN and entry < default for entry in given):
        raise ShapeError(f"no entry of {name} may be under {default}, but it is {list(given)}")
    return given


class Windowed(Op):
    auto_pad: str = "NOTSET"
    dilations: tuple[int, ...] = ()
    kernel_shape: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def settings(self, sizes: Shape, kernel: Shape) -> Iterator[Slide]:
        """The attributes by axis, before `auto_pad` is applied and the steps are counted."""
        require_choice("auto_pad", self.auto_pad, ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"))
        rank = len(sizes)
        pads = per_axis("pads", self.pads if self.auto_pad == "NOTSET" else (), 2 * rank, 0)
        return map(
            Slide,
            sizes,
            per_axis("the kernel's shape", kernel, rank, 1),
            per_axis("strides", self.strides, rank, 1),
            per_axis("dilations", self.dilations, rank, 1),
            pads[:rank],
            pads[rank:],
            (UNKNOWN,) * rank,
        )

    def split_padding(self, total: int) -> tuple[int, int]:
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return before, total - before

    def slides(self, sizes: Shape, kernel: Shape, ceil_mode: int = 0) -> list[Slide]:
        return [self._counted(slide, ceil_mode) for slide in self.settings(sizes, kernel)]

    def _counted(self, slide: Slide, ceil_mode: int) -> Slide:
        size, kernel, stride, dilation, before, after, _ = slide
        if size is UNKNOWN or kernel is UNKNOWN:
            return slide
        if self.auto_pad.startswith("SAME"):
            steps = -(-size // stride)
            before, after = self.split_padding(max((steps - 1) * stride + slide.span - size, 0))
        else:
            room = before + size + after - slide.span
            steps = (-(-room // stride) if ceil_mode else room // stride) + 1
            if ceil_mode and (steps - 1) * stride >= before + size:
                steps -= 1
            if steps < 1 and size:
                raise ShapeError(
                    f"a window that spans {slide.span} does not fit an axis of size {size} "
                    f"with a padding of {before + after}"
                )
        return Slide(size, kernel, stride, dilation, before, after, max(steps, 0))
