"""Activation functions."""

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import op
from engines.ir.types import Shape
from engines.ops.elementwise import Elementwise, Ufunc
from engines.ops.operands import require_choice, require_single, same_shape
from engines.ops.special import gelu, sigmoid, softplus


@op
class Relu(Elementwise):
    """max(x, 0)"""

    def compute(self, x: Array) -> Array:
        # numpy vectorises clip between two scalars, but not maximum with one.
        return x.clip(0, np.inf if x.dtype.kind == "f" else None)


@op
class LeakyRelu(Elementwise):
    """Scale negative values by `alpha`."""

    lane_cycles = 2
    alpha: float = 0.01

    def compute(self, x: Array) -> Array:
        scaled = x * self.alpha
        return np.maximum(x, scaled) if 0 < self.alpha <= 1 else np.where(x < 0, scaled, x)


@op
class PRelu(Elementwise):
    """Scale negative values by a tensor of slopes."""

    lane_cycles = 3

    def compute(self, x: Array, slope: Array) -> Array:
        if 0 < slope.min(initial=1) <= slope.max(initial=1) <= 1:
            return np.asarray(np.maximum(x, x * slope))
        return np.where(x < 0, x * slope, x)


@op
class ThresholdedRelu(Elementwise):
    """Keep values above `alpha`, and give 0 for the rest."""

    lane_cycles = 2
    alpha: float = 1.0

    def compute(self, x: Array) -> Array:
        return np.where(x > self.alpha, x, 0)


@op
class Clip(Elementwise):
    """Limit values to a range. Where the bounds cross, the upper one wins."""

    any_type = True
    lane_cycles = 2
    became_inputs = {"min": (1, None), "max": (2, None)}

    def infer_shape(self, x: Value, low: Value | None = None, high: Value | None = None) -> Shape:
        require_single(low, "min")
        require_single(high, "max")
        return x.shape

    def compute(self, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
        bounds = (b.reshape(()) if b is not None and b.size == 1 else b for b in (low, high))
        clipped: Array = np.clip(x, next(bounds), next(bounds))
        return clipped


@op
class Sigmoid(Elementwise):
    """1 / (1 + exp(-x))"""

    lane_cycles = 6

    def compute(self, x: Array) -> Array:
        return sigmoid(x)


@op
class Tanh(Ufunc):
    """The hyperbolic tangent."""

    function = np.tanh
    lane_cycles = 8


@op
class HardSigmoid(Elementwise):
    """alpha * x + beta, limited to [0, 1]."""

    lane_cycles = 4
    alpha: float = 0.2
    beta: float = 0.5

    def compute(self, x: Array) -> Array:
        line = np.asarray(x * self.alpha)
        line += self.beta
        return line.clip(0, 1, out=line)


@op
class HardSwish(Elementwise):
    """x times its hard sigmoid."""

    lane_cycles = 5

    def compute(self, x: Array) -> Array:
        gate = HardSigmoid(alpha=1 / 6).compute(x)
        gate *= x
        return gate


@op
class Swish(Elementwise):
    """x * sigmoid(alpha * x)"""

    lane_cycles = 7
    alpha: float = 1.0

    def compute(self, x: Array) -> Array:
        return sigmoid(x, slope=self.alpha, times=x)


@op
class Gelu(Elementwise):
    """x times the normal distribution function of x."""

    lane_cycles = 12
    approximate: str = "none"

    def infer_dtype(self, x: Value) -> str:
        require_choice("approximate", self.approximate, ("none", "tanh"))
        return x.dtype

    def compute(self, x: Array) -> Array:
        return gelu(x, approximate=self.approximate == "tanh")


class Gated(Elementwise):
    """An activation of the first input, times the second."""

    library = "transformer"

    def infer_shape(self, gate: Value, linear: Value) -> Shape:
        return same_shape(gate.shape, linear.shape, "the shapes of the gate and the value")


@op
class SwiGLU(Gated):
    """swish(a) * b"""

    lane_cycles = 8
    alpha: float = 1.0

    def compute(self, gate: Array, linear: Array) -> Array:
        return np.asarray(Swish(self.alpha).compute(gate) * linear)


@op
class GeGLU(Gated):
    """gelu(a) * b"""

    lane_cycles = 13
    approximate: str = "none"

    def infer_dtype(self, gate: Value, linear: Value) -> str:
        return Gelu(self.approximate).infer_dtype(gate)

    def compute(self, gate: Array, linear: Array) -> Array:
        return np.asarray(Gelu(self.approximate).compute(gate) * linear)


@op
class Elu(Elementwise):
    """alpha * (exp(x) - 1) for negative x."""

    lane_cycles = 6
    alpha: float = 1.0

    def compute(self, x: Array) -> Array:
        return np.asarray(x.clip(0, np.inf) + self.alpha * np.expm1(x.clip(-np.inf, 0)))


@op
class Selu(Elementwise):
    """Elu, scaled by `gamma`."""

    lane_cycles = 7
    alpha: float = 1.6732631921768188
    gamma: float = 1.0507010221481323

    def compute(self, x: Array) -> Array:
        return self.gamma * Elu(self.alpha).compute(x)


@op
class Celu(Elementwise):
    """alpha * (exp(x / alpha) - 1) for negative x."""

    lane_cycles = 7
    alpha: float = 1.0

    def compute(self, x: Array) -> Array:
        below = self.alpha * np.expm1(x / self.alpha)
        return np.asarray(x.clip(0, np.inf) + below.clip(-np.inf, 0))


@op
class Softplus(Elementwise):
    """log(1 + exp(x))"""

    lane_cycles = 8

    def compute(self, x: Array) -> Array:
        return softplus(x)


@op
class Mish(Elementwise):
    """x * tanh(softplus(x))"""

    lane_cycles = 14

    def compute(self, x: Array) -> Array:
        return np.asarray(x * np.tanh(softplus(x)))


@op
class Softsign(Elementwise):
    """x / (1 + |x|)"""

    lane_cycles = 4

    def compute(self, x: Array) -> Array:
        return np.asarray(x / (1 + np.abs(x)))


@op
class Shrink(Elementwise):
    """Give 0 within `lambd` of 0, and move the rest toward it by `bias`."""

    lane_cycles = 6
    bias: float = 0.0
    lambd: float = 0.5

    def compute(self, x: Array) -> Array:
        return np.where(x < -self.lambd, x + self.bias, np.where(x > self.lambd, x - self.bias, 0))
