"""Random ops. With a `seed`, an op draws the same numbers in every run of its model."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, ShapeError
from engines.ops.operands import Operand, require_rank, require_single

_streams: ContextVar[dict[Op, np.random.RandomState] | None] = ContextVar("streams", default=None)


@contextmanager
def continuing_draws() -> Iterator[None]:
    """Around a loop: a seeded op goes on along its stream, rather than repeat its first draw."""
    outer = _streams.get()
    token = _streams.set({} if outer is None else outer)
    try:
        yield
    finally:
        _streams.reset(token)


class Random(Op):
    random = True
    lane_cycles = 8
    seed: float | None = None

    def generator(self) -> np.random.RandomState:
        """numpy promises never to change this generator's stream."""
        streams = _streams.get()
        streams = {} if streams is None else streams
        if self not in streams:
            seed = None if self.seed is None else int(self.seed) % 2**32
            streams[self] = np.random.RandomState(seed)
        return streams[self]


class Draw(Random):
    """Draw a tensor of a given shape."""

    unit = "scalar"
    shape: tuple[int, ...] = ()
    dtype: str | None = "float32"

    def infer_dtype(self) -> str:
        return self.dtype or "float32"

    def infer_shape(self) -> Shape:
        return self.shape


class DrawLike(Random):
    """Draw a tensor of the input's shape and, by default, its type."""

    unit = "scalar"
    dtype: str | None = None

    def infer_dtype(self, like: Value) -> str:
        return self.dtype or like.dtype


@op
class RandomNormal(Draw):
    """Draw from a normal distribution."""

    mean: float = 0.0
    scale: float = 1.0

    def compute(self) -> Array:
        return self.generator().standard_normal(self.shape) * self.scale + self.mean


@op
class RandomUniform(Draw):
    """Draw evenly between `low` and `high`."""

    low: float = 0.0
    high: float = 1.0

    def compute(self) -> Array:
        return self.generator().uniform(self.low, self.high, self.shape)


@op
class RandomNormalLike(DrawLike):
    """Draw from a normal distribution, in the input's shape."""

    type_only_inputs = (0,)
    mean: float = 0.0
    scale: float = 1.0

    def compute(self, like: Array) -> Array:
        return RandomNormal(self.seed, like.shape, mean=self.mean, scale=self.scale).compute()


@op
class RandomUniformLike(DrawLike):
    """Draw evenly between `low` and `high`, in the input's shape."""

    type_only_inputs = (0,)
    low: float = 0.0
    high: float = 1.0

    def compute(self, like: Array) -> Array:
        return RandomUniform(self.seed, like.shape, low=self.low, high=self.high).compute()


@op
class Bernoulli(DrawLike):
    """Draw 1 with each element's probability, and otherwise 0."""

    def compute(self, probabilities: Array) -> Array:
        return self.generator().random_sample(probabilities.shape) < probabilities


@op
class Multinomial(Random):
    """Draw classes for each row of unnormalised log-probabilities."""

    unit = "scalar"
    dtype: str | None = "int32"
    sample_size: int = 1

    def infer_dtype(self, logits: Value) -> str:
        return self.dtype or "int32"

    def infer_shape(self, logits: Operand) -> Shape:
        require_rank(logits, "the input", 2, 2)
        return logits.shape[0], self.sample_size

    def compute(self, logits: Array) -> Array:
        draws = self.generator().random_sample(self.infer_shape(logits))
        totals = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1, np.float64)
        if np.isnan(totals).any():
            raise ValueError("a row of log-probabilities gives no distribution")
        rows = zip(totals, draws * totals[:, -1:], strict=True)
        return np.array([row.searchsorted(at, "right") for row, at in rows]).reshape(draws.shape)


def _with_full_mask(data: Array) -> tuple[Array, Array]:
    return data, np.broadcast_to(True, data.shape)


@op
class InferenceDropout(Op):
    """Give the input as it is, and a mask that keeps everything."""

    op_name = "Dropout"
    opsets = range(10, 12)
    unit = "view"
    ignored_attributes = ("ratio",)

    def infer_dtype(self, data: Value) -> tuple[str, str]:
        return data.dtype, "bool"

    def compute(self, data: Array) -> tuple[Array, Array]:
        return _with_full_mask(data)


@op
class FloatMaskDropout(InferenceDropout):
    """Give the input as it is, and a mask of ones in the input's type."""

    op_name = "Dropout"
    opsets = range(1, 10)

    def infer_dtype(self, data: Value) -> tuple[str, str]:
        return data.dtype, data.dtype


@op
class Dropout(Random):
    """In training mode, zero elements at random and scale up the rest."""

    opsets = range(12, 1000)

    @staticmethod
    def is_identity(
        data: Value | None, ratio: Value | None = None, training_mode: Value | None = None
    ) -> bool:
        """Whether a node with these inputs is sure to drop nothing."""
        switches = (value for value in (ratio, training_mode) if value and value.known)
        return training_mode is None or any(not switch.array().any() for switch in switches)

    def infer_dtype(self, data: Value, *_: Value | None) -> tuple[str, str]:
        return data.dtype, "bool"

    def infer_shape(
        self, data: Value, ratio: Value | None = None, training_mode: Value | None = None
    ) -> Shape:
        require_single(ratio, "ratio")
        require_single(training_mode, "training_mode")
        return data.shape

    def compute(
        self, data: Array, ratio: Array | None = None, training_mode: Array | None = None
    ) -> tuple[Array, Array]:
        if training_mode is None or not training_mode.item():
            return _with_full_mask(data)
        dropped = 0.5 if ratio is None else float(ratio.item())
        if not 0 <= dropped < 1:
            raise ShapeError(f"ratio must be at least 0 and below 1, not {dropped}")
        mask = self.generator().random_sample(data.shape) >= dropped
        return data * mask / (1 - dropped), mask
