"""Ops on the boxes of object detectors."""

import math
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape
from engines.ops.interpolation import Neighbours, as_indices, neighbours
from engines.ops.matmul import Inputs, Outputs, multiply, shape_at
from engines.ops.operands import require_choice, require_rank, require_single
from engines.ops.rules import all_inputs, require_indices, require_positive, require_shape
from engines.ops.windows import per_axis


@op
class RoiAlign(Op):
    """Pool each region to one size, reading it by bilinear interpolation."""

    coordinate_transformation_mode: str = "half_pixel"
    mode: str = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0
    opsets = range(16, 1000)

    def infer_shape(self, data: Value, regions: Value, images: Value) -> Shape:
        require_choice("mode", self.mode, ("avg", "max"))
        require_choice(
            "coordinate_transformation_mode",
            self.coordinate_transformation_mode,
            ("half_pixel", "output_half_pixel"),
        )
        require_positive("output_height", self.output_height)
        require_positive("output_width", self.output_width)
        require_rank(data, "the input", 4, 4)
        require_shape(regions, "the regions", (UNKNOWN, 4))
        require_shape(images, "batch_indices", regions.shape[:1])
        return regions.shape[0], data.shape[1], self.output_height, self.output_width

    def compute(self, data: Array, regions: Array, images: Array) -> Array:
        require_indices(images, "the batch index of a region", len(data))
        bins = self.output_height, self.output_width
        result = np.zeros((len(regions), data.shape[1], *bins), data.dtype)
        for pooled, (left, top, right, bottom), image in zip(result, regions, images, strict=True):
            rows = self._near(top, bottom, bins[0], data.shape[2])
            columns = self._near(left, right, bins[1], data.shape[3])
            if data.size and rows.indices.size and columns.indices.size:
                pooled[...] = (_mean if self.mode == "avg" else _max)(data[image], rows, columns)
        return result

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return 8 * outputs[0].size * (self.sampling_ratio or 2) ** 2

    def _near(self, start: Any, end: Any, bins: int, size: int) -> Neighbours:
        """The samples of each bin along one axis, as [2, bins, samples]."""
        shift = 0.5 if self.coordinate_transformation_mode == "half_pixel" else 0
        start, end = start * self.spatial_scale - shift, end * self.spatial_scale - shift
        pitch = (end - start if shift else np.maximum(end - start, 1)) / bins
        count = self.sampling_ratio if self.sampling_ratio > 0 else max(math.ceil(pitch), 0)
        within = (np.arange(count, dtype=start.dtype) + 0.5) * pitch / max(count, 1)
        places = start + np.arange(bins, dtype=start.dtype)[:, None] * pitch + within
        indices, weights = neighbours(places.clip(0, size - 1)).clamped(size)
        return Neighbours(indices, weights * ((places >= -1) & (places <= size)))


def _mean(image: Array, rows: Neighbours, columns: Neighbours) -> Array:
    """The mean is separable: two small matrix products over the part that the region covers."""
    matrices, covered = [], []
    for indices, weights in rows, columns:
        low, high = indices.min(), indices.max() + 1
        hits = indices[..., None] == np.arange(low, high)
        matrices.append((weights[..., None] * hits).sum(axis=(0, 2)) / weights.shape[2])
        covered.append(slice(low, high))
    return np.asarray(matrices[0] @ multiply(image[:, covered[0], covered[1]], matrices[1].T))


def _max(image: Array, rows: Neighbours, columns: Neighbours) -> Array:
    """ONNX takes the largest of the weighted neighbours, not of their sums."""
    weighed = image.take(rows.indices, axis=1).take(columns.indices, axis=-1)
    weighed *= np.multiply.outer(rows.weights, columns.weights)
    return np.asarray(weighed.max(axis=(1, 3, 4, 6)))


@op
class UnshiftedRoiAlign(RoiAlign):
    """Pool each region to one size, without the half-pixel shift that opset 16 brought."""

    coordinate_transformation_mode: str = "output_half_pixel"
    op_name = "RoiAlign"
    opsets = range(1, 16)


def _bins(start: int, end: int, count: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(end - start + 1, 1)) / count)
    return [
        slice(max(start + math.floor(low), 0), max(start + math.ceil(high), 0))
        for low, high in pairwise(edges)
    ]


@op
class MaxRoiPool(Op):
    """Cut each region into bins of whole pixels, and give the largest element of each."""

    pooled_shape: tuple[int, ...]
    spatial_scale: float = 1.0
    lane_cycles = 4

    def infer_shape(self, data: Value, regions: Value) -> Shape:
        require_rank(data, "the input", 4, 4)
        require_shape(regions, "the regions", (UNKNOWN, 5))
        return regions.shape[0], data.shape[1], *per_axis("pooled_shape", self.pooled_shape, 2, 1)

    def compute(self, data: Array, regions: Array) -> Array:
        images = as_indices(regions[:, 0])
        require_indices(images, "the batch index of a region", len(data))
        scaled = regions[:, 1:] * self.spatial_scale
        corners = as_indices(np.trunc(scaled + np.copysign(0.5, scaled))).tolist()
        height, width = per_axis("pooled_shape", self.pooled_shape, 2, 1)
        result = np.zeros((len(regions), data.shape[1], height, width), data.dtype)
        for pooled, image, (left, top, right, bottom) in zip(result, images, corners, strict=True):
            for (y, rows), (x, columns) in product(
                enumerate(_bins(top, bottom, height)), enumerate(_bins(left, right, width))
            ):
                if (cell := data[image, :, rows, columns]).size:
                    pooled[:, y, x] = cell.max(axis=(1, 2))
        return result


def _survivors(low: Array, high: Array, order: Array, limit: int, overlap: float) -> list[int]:
    """Take the best box and drop those that overlap it, over and over. Corners are [2, boxes]."""
    areas = (high - low).prod(axis=0)
    kept: list[int] = []
    while order.size and len(kept) < limit:
        best, order = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(high[:, order], high[:, best, None])
        sides -= np.maximum(low[:, order], low[:, best, None])
        shared = np.maximum(sides, 0).prod(axis=0)
        order = order[~(shared / (areas[best] + areas[order] - shared) > overlap)]
    return kept


@op
class NonMaxSuppression(Op):
    """Select, for each class, the best boxes that do not overlap a better one too much."""

    center_point_box: int = 0
    unit = "scalar"
    sized_by_values = True

    def infer_dtype(self, *_: Value | None) -> str:
        return "int64"

    def infer_shape(self, boxes: Value, scores: Value, *settings: Value | None) -> Shape:
        require_choice("center_point_box", self.center_point_box, (0, 1))
        require_shape(boxes, "the boxes", (UNKNOWN, UNKNOWN, 4))
        require_shape(scores, "the scores", (boxes.shape[0], UNKNOWN, boxes.shape[1]))
        for setting in settings:
            require_single(setting, "a limit or threshold")
        return UNKNOWN, 3

    def compute(self, boxes: Array, scores: Array, *settings: Array | None) -> Array:
        limit, overlap, least = (s if s is None else s.item() for s in all_inputs(settings, 3))
        first, second = boxes[..., :2].mT, boxes[..., 2:].mT
        if self.center_point_box:
            first, second = first - second / 2, first + second / 2
        low, high = np.minimum(first, second), np.maximum(first, second)
        selected = []
        for image, kind in np.ndindex(scores.shape[:2]):
            score = scores[image, kind]
            candidates = np.arange(len(score)) if least is None else np.flatnonzero(score > least)
            order = candidates[np.argsort(-score[candidates], kind="stable")]
            kept = _survivors(low[image], high[image], order, limit or 0, overlap or 0)
            selected += [(image, kind, box) for box in kept]
        return np.array(selected, np.int64).reshape(-1, 3)

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return 20 * prod(shape_at(inputs, 1))
