"""Reads a tensor between its elements, as a weighted sum of those nearby."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from engines.ir.dtypes import Array


class Neighbours(NamedTuple):
    """For each place on one axis, elements and their weights, which run along a new first axis."""

    indices: Array
    weights: Array

    def clamped(self, size: int) -> "Neighbours":
        """What lies outside the axis is its nearest edge."""
        return Neighbours(self.indices.clip(0, size - 1), self.weights)

    def inside(self, size: int) -> "Neighbours":
        """What lies outside the axis is zero."""
        within = (self.indices >= 0) & (self.indices < size)
        return Neighbours(self.indices, np.where(within, self.weights, 0)).clamped(size)


def as_indices(places: Array) -> Array:
    """Whole numbers as indices, where NaN and the infinities are far outside any tensor."""
    return np.fmin(np.fmax(places, -(2.0**40)), 2.0**40).astype(np.int64)


def neighbours(places: Array, cubic: float | None = None, stretch: float = 1) -> Neighbours:
    """A triangle filter, or Keys' cubic with this coefficient, made `stretch` times as wide."""
    radius = math.ceil((1 if cubic is None else 2) * stretch)
    offsets = np.arange(1 - radius, radius + 1).reshape(-1, *(1,) * places.ndim)
    floor = np.floor(places)
    distance = np.abs(offsets.astype(places.dtype) - (places - floor)) / stretch
    if cubic is None:
        weights = np.maximum(1 - distance, 0)
    else:
        near = ((cubic + 2) * distance - (cubic + 3)) * distance**2 + 1
        far = cubic * (distance - 1) * (distance - 2) ** 2
        weights = np.where(distance <= 1, near, np.where(distance < 2, far, 0))
    return Neighbours(as_indices(floor) + offsets, weights)


def sample(data: Array, axes: Sequence[Neighbours]) -> Array:
    """Read [N, C, *sizes] at places that are given as [N, points], into [N, C, points]."""
    batch, points = axes[0].indices.shape[1:]
    result = np.zeros((batch, data.shape[1], points), axes[0].weights.dtype)
    if not data.size:
        return result
    flat = data.reshape(batch, data.shape[1], -1).astype(result.dtype, copy=False)
    for corner in product(*(zip(*axis, strict=True) for axis in axes)):
        indices, weights = zip(*corner, strict=True)
        index, weight = np.ravel_multi_index(indices, data.shape[2:]), reduce(np.multiply, weights)
        for image in range(batch):
            result[image] += flat[image].take(index[image], axis=1) * weight[image]
    return result
