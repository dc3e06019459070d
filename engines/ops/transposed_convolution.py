"""Ops that add windows back into an image, which is the reverse of sliding them over it."""

from collections.abc import Sequence
from math import prod

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import op
from engines.ir.types import UNKNOWN, Shape, same_dim
from engines.ops.convolution import Convolution, by_channel
from engines.ops.matmul import Inputs, Outputs, Products, shape_at
from engines.ops.operands import Operand, ints, require_rank, sizes
from engines.ops.rules import divided, require_shape
from engines.ops.windows import Slide, Windowed, interior, per_axis, steps_of, taps


def fold(columns: Array, slides: Sequence[Slide]) -> Array:
    """Add up [N, C, elements of the window, *steps] into [N, C, *sizes]."""
    image = np.zeros((*columns.shape[:2], *(slide.reach for slide in slides)), columns.dtype)
    for index, tap in enumerate(taps(slides)):
        image[tap] += columns[:, :, index]
    return np.asarray(image[interior(slides)])


@op
class ConvTranspose(Convolution):
    """Add a filter into the result for each input element: a convolution's gradient."""

    output_padding: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()

    def infer_shape(self, data: Value, weights: Value, bias: Value | None = None) -> Shape:
        kernel = self.check_kernel(data, weights)
        channels = same_dim(data.shape[1], weights.shape[0], "the input's and weights' channels")
        divided(channels, "the number of channels", self.group)
        filters = weights.shape[1] * self.group
        require_shape(bias, "the bias", (filters,))
        return data.shape[0], filters, *(s.size for s in self._reversed(data.shape[2:], kernel))

    def compute(self, data: Array, weights: Array, bias: Array | None = None) -> Array:
        (batch, channels, *steps), kernel = data.shape, weights.shape[2:]
        grouped = self.group, channels // self.group
        matrices = weights.reshape(*grouped, prod(weights.shape[1:]))
        columns = matrices.mT @ data.reshape(batch, *grouped, prod(steps))
        columns = columns.reshape(batch, weights.shape[1] * self.group, prod(kernel), *steps)
        result = fold(columns, self._reversed(data.shape[2:], kernel))
        if bias is not None:
            result += by_channel(bias, result.ndim)
        return result

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        data, weights = shape_at(inputs, 0), shape_at(inputs, 1)
        return [(self.group, data[0] * prod(data[2:]), data[1] // self.group, prod(weights[1:]))]

    def _reversed(self, steps: Shape, kernel: Shape) -> list[Slide]:
        """The slides of the convolution that leads from the result to the input."""
        rank = len(steps)
        extras = per_axis("output_padding", self.output_padding, rank, 0)
        whole = len(self.output_shape) == rank + 2
        wanted = per_axis("output_shape", self.output_shape[2 * whole :], rank, 0)
        slides = []
        for slide, extra, size in zip(self.settings(steps, kernel), extras, wanted, strict=True):
            full = (slide.size - 1) * slide.stride + slide.span + extra
            before, after = slide.before, slide.after
            if full is not UNKNOWN and (self.output_shape or self.auto_pad.startswith("SAME")):
                aim = size if self.output_shape else slide.size * slide.stride
                before, after = self.split_padding(max(full - aim, 0))
            size = size if self.output_shape else full - before - after
            slides.append(slide._replace(size=size, before=before, after=after, steps=slide.size))
        return slides


@op
class Col2Im(Windowed):
    """Add columns, each of which is one window, into an image."""

    def infer_shape(self, columns: Operand, image: Operand, block: Operand) -> Shape:
        require_rank(columns, "the input", 3, 3)
        require_rank(image, "image_shape", 1, 1)
        require_shape(block, "block_shape", image.shape)
        size, kernel = sizes(image, "image_shape"), ints(block)
        windows = prod(steps_of(self.slides(size, kernel)))
        same_dim(columns.shape[2], windows, "the numbers of columns and of windows")
        return columns.shape[0], divided(columns.shape[1], "a column", prod(kernel)), *size

    def compute(self, columns: Array, image: Array, block: Array) -> Array:
        shape = self.infer_shape(columns, image, block)
        slides = self.slides(shape[2:], ints(block))
        return fold(columns.reshape(*shape[:2], prod(ints(block)), *steps_of(slides)), slides)
