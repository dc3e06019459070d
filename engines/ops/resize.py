"""Resizing, one axis after another."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from engines.ir.dtypes import Array, dtype_of
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, normalize_axes
from engines.ops.interpolation import as_indices, neighbours
from engines.ops.matmul import Inputs, Outputs
from engines.ops.operands import Operand, ints, is_known, is_unsized, require_choice
from engines.ops.quantization import round_to
from engines.ops.rules import all_inputs, differ, require_shape

_TRANSFORMS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
)  # fmt: skip
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Stretch(NamedTuple):
    """What becomes of one axis. Scales are float32, which decides the sizes and the ties."""

    axis: int
    before: int
    after: int
    scale: np.float32


def _present(operand: Operand | None) -> Operand | None:
    """Opset 11 marks an absent input by leaving it empty."""
    return operand if operand is not None and differ(prod(operand.shape), 0) else None


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape(len(values), *(1,) * (rank - axis - 1))


@op
class Resize(Op):
    """Resample by the nearest element, or by linear or cubic interpolation."""

    antialias: int = 0
    axes: tuple[int, ...] = ()
    coordinate_transformation_mode: str = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: str = "stretch"
    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"
    opsets = range(11, 1000)

    def infer_dtype(self, data: Value, *_: Value | None) -> str:
        require_choice("mode", self.mode, ("nearest", "linear", "cubic"))
        require_choice("nearest_mode", self.nearest_mode, _ROUNDINGS)
        transform, policy = self.coordinate_transformation_mode, self.keep_aspect_ratio_policy
        require_choice("coordinate_transformation_mode", transform, _TRANSFORMS)
        require_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
        if self.mode != "nearest" and data.dtype in ("string", "bool"):
            raise ShapeError(f"{data.dtype} cannot be interpolated, so mode must be nearest")
        return data.dtype

    def infer_shape(self, *inputs: Value | None) -> Shape:
        data, roi, scales, sizes = all_inputs(inputs, 4)
        stretches = self.stretches(data.shape, scales, sizes)
        if self.coordinate_transformation_mode == "tf_crop_and_resize":
            require_shape(_present(roi), "roi", (2 * len(stretches),))
        after = {stretch.axis: stretch.after for stretch in stretches}
        return tuple(after.get(axis, dim) for axis, dim in enumerate(data.shape))

    def compute(self, *inputs: Array | None) -> Array:
        data, roi, scales, sizes = all_inputs(inputs, 4)
        return self.resized(data, self.stretches(data.shape, scales, sizes), roi)

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return outputs[0].size * {"nearest": 1, "linear": 6, "cubic": 12}[self.mode]

    def stretches(self, shape: Shape, scales: Any, sizes: Any) -> list[Stretch]:
        axes = normalize_axes(self.axes or range(len(shape)), len(shape))
        given = [each for each in (scales, sizes) if _present(each) is not None]
        unsized = any(each is not None and is_unsized(each) for each in (scales, sizes))
        if len(given) > 1 or not (given or unsized):
            raise ShapeError("exactly one of scales and sizes must be given")
        for each in given:
            require_shape(each, "scales" if each is scales else "sizes", (len(axes),))
        before = [shape[axis] for axis in axes]
        if not given or not is_known(given[0]):
            return [Stretch(axis, shape[axis], UNKNOWN, np.float32(1)) for axis in axes]
        if given[0] is scales:
            after, factors = _scaled(
                before, scales.array() if isinstance(scales, Value) else scales
            )
        else:
            after, factors = self._fitted(before, ints(sizes))
        return list(map(Stretch, axes, before, after, factors))

    def _fitted(self, before: list[int], after: Shape) -> tuple[Sequence[int], Array]:
        for size, wanted in zip(before, after, strict=True):
            if wanted < 0 or (wanted and size is not UNKNOWN and size == 0):
                raise ShapeError(f"the sizes {before} cannot be resized to {list(after)}")
        keeps_ratio = self.keep_aspect_ratio_policy != "stretch"
        if any(dim is UNKNOWN for dim in before):
            return [UNKNOWN] * len(before) if keeps_ratio else after, np.ones(len(before))
        old = np.array(before, np.float32)
        factors = np.array(after, np.float32) / np.maximum(old, 1)
        if not keeps_ratio:
            return after, factors
        factors[:] = (
            factors.min() if self.keep_aspect_ratio_policy == "not_larger" else factors.max()
        )
        return [int(size + 0.5) for size in factors * old], factors

    def resized(self, data: Array, stretches: list[Stretch], roi: Array | None = None) -> Array:
        if not data.size or not all(stretch.after for stretch in stretches):
            after = {stretch.axis: stretch.after for stretch in stretches}
            return np.empty([after.get(*each) for each in enumerate(data.shape)], data.dtype)
        crops = self.coordinate_transformation_mode == "tf_crop_and_resize"
        bounds: Sequence[Sequence[float]] = [(0.0, 1.0)] * len(stretches)
        if crops and roi is not None and roi.size:
            bounds = roi.reshape(2, -1).T.tolist()
        result, outside = data, []
        if self.mode != "nearest" and data.dtype.kind in "iu":
            result = data.astype(np.float64)
        # Gathering along an inner axis is slow, so it is done while the data is smallest.
        for stretch, (start, end) in sorted(
            zip(stretches, bounds, strict=True),
            key=lambda pair: (1, -pair[0].axis) if pair[0].scale > 1 else (0, pair[0].axis),
        ):
            if stretch.scale == 1 and (start, end) == (0, 1):
                continue
            places = self._places(stretch, start, end)
            result = self._resampled(result, stretch, places)
            if crops:
                beyond = (places < 0) | (places > stretch.before - 1)
                outside.append(_along(beyond, stretch.axis, data.ndim))
        for beyond in outside:
            result = np.where(
                beyond, np.array(self.extrapolation_value).astype(result.dtype), result
            )
        if result.dtype != data.dtype:
            return round_to(result, None, dtype_of(data))
        return result

    def _places(self, stretch: Stretch, start: float, end: float) -> Array:
        """Where each element of the result lies in the input."""
        _, before, after, scale = stretch
        steps: Array = np.arange(after, dtype=np.float32)
        match self.coordinate_transformation_mode:
            case "asymmetric":
                return np.asarray(steps / scale)
            case "tf_half_pixel_for_nn":
                return (steps + 0.5) / scale
            case "align_corners":
                return np.asarray(steps * (before - 1) / max(after - 1, 1))
            case "pytorch_half_pixel" if after == 1:
                return steps
            case "half_pixel_symmetric":
                offset = before / 2 * (1 - after / (scale * before))
                return np.asarray(offset + (steps + 0.5) / scale - 0.5, np.float32)
            case "tf_crop_and_resize" if after == 1:
                return steps + (start + end) / 2 * (before - 1)
            case "tf_crop_and_resize":
                first, last = np.float32(start), np.float32(end)
                return first * (before - 1) + steps * (last - first) * (before - 1) / (after - 1)
        return (steps + 0.5) / scale - 0.5

    def rounding(self, stretch: Stretch) -> str:
        return self.nearest_mode

    def _resampled(self, data: Array, stretch: Stretch, places: Array) -> Array:
        axis, size = stretch.axis, stretch.before
        if self.mode == "nearest":
            return data.take(
                as_indices(_ROUNDINGS[self.rounding(stretch)](places)), axis, mode="clip"
            )
        near = neighbours(
            places.astype(data.real.dtype),
            self.cubic_coeff_a if self.mode == "cubic" else None,
            max(1 / float(stretch.scale), 1) if self.antialias else 1,
        )
        indices, weights = near.inside(size) if self.exclude_outside else near.clamped(size)
        if self.exclude_outside or self.antialias:
            weights = weights / weights.sum(axis=0)
        result: Array = data.take(indices[0], axis)
        result *= _along(weights[0], axis, data.ndim)
        for index, weight in zip(indices[1:], weights[1:], strict=True):
            part = data.take(index, axis)
            part *= _along(weight, axis, data.ndim)
            result += part
        return result


def _scaled(before: list[int], scales: Array) -> tuple[Sequence[int], Array]:
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise ShapeError(f"the scales must be over 0, but are {scales.tolist()}")
    pairs = zip(before, scales, strict=True)
    return [
        dim if dim is UNKNOWN or scale == 1 else int(scale * dim) for dim, scale in pairs
    ], scales


@op
class Upsample(Resize):
    """Resample by the nearest element or linearly, with the first elements aligned."""

    coordinate_transformation_mode: str = "asymmetric"
    opsets = range(1, 1000)
    became_inputs = {"scales": (1, "float32")}

    def infer_shape(self, *inputs: Value | None) -> Shape:
        require_choice("mode", self.mode, ("nearest", "linear"))
        return super().infer_shape(inputs[0], None, inputs[1])

    def compute(self, *inputs: Array | None) -> Array:
        return super().compute(inputs[0], None, inputs[1])

    def rounding(self, stretch: Stretch) -> str:
        return "ceil" if stretch.scale < 1 else "floor"


@op
class ResizeByScales(Upsample):
    """Opset 10's Resize: an Upsample that may also shrink."""

    op_name = "Resize"
    opsets = range(10, 11)
    became_inputs = {}
