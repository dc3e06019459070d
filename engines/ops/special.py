"""Functions that numpy lacks. Each returns a new array, which the caller may write to."""

import math
from collections.abc import Sequence

import numpy as np

from engines.ir.dtypes import Array

# A minimax fit of erf(x) = tanh(x * P(x * x)), to a relative error of 1e-7. P grows without bound
# past the fitted range, so large arguments need no clamp.
_ERF_TERMS = (
    1.128379274, 0.1027690558, -1.918308686e-4, -6.197846046e-4,
    8.763730779e-5, -5.668472526e-6, 1.418520523e-7,
)  # fmt: skip
_GELU_TERMS = tuple(term / 2 ** (power + 0.5) for power, term in enumerate(_ERF_TERMS))
_TANH_GELU_TERMS = (math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi))

_STEPS_PER_UNIT = 128
_ERF_SATURATES = 6
_ERF_TABLE = np.array(
    [math.erf(step / _STEPS_PER_UNIT) for step in range(_ERF_SATURATES * _STEPS_PER_UNIT + 1)]
)


def _tanh_of_odd_polynomial(x: Array, terms: Sequence[float]) -> Array:
    square = x * x
    result = np.asarray(square * terms[-1])
    for term in terms[-2:0:-1]:
        result += term
        result *= square
    result += terms[0]
    result *= x
    np.tanh(result, out=result)
    return result


def _erf_float64(x: Array) -> Array:
    """The nearest tabulated value, plus the rest of the integral by three-point Gauss."""
    size = np.minimum(np.abs(x), _ERF_SATURATES)
    step = np.rint(np.nan_to_num(size) * _STEPS_PER_UNIT)
    half = (size - step / _STEPS_PER_UNIT) / 2
    middle, reach = size - half, half * math.sqrt(0.6)
    sides = np.exp(-((middle - reach) ** 2)) + np.exp(-((middle + reach) ** 2))
    rest = half * (5 * sides + 8 * np.exp(-(middle**2))) * (2 / 9 / math.sqrt(math.pi))
    return np.asarray(np.copysign(_ERF_TABLE[step.astype(np.intp)] + rest, x))


def erf(x: Array) -> Array:
    if x.dtype == np.float32:
        return _tanh_of_odd_polynomial(x, _ERF_TERMS)
    return _erf_float64(x.astype(np.float64, copy=False))


def gelu(x: Array, *, approximate: bool = False) -> Array:
    """x times the normal distribution function, or its usual approximation by tanh."""
    if approximate or x.dtype == np.float32:
        result = _tanh_of_odd_polynomial(x, _TANH_GELU_TERMS if approximate else _GELU_TERMS)
    else:
        result = erf(x * math.sqrt(0.5))
    result += 1
    result *= 0.5
    result *= x
    return result


def sigmoid(x: Array, *, slope: float = 1, times: Array | float = 1) -> Array:
    """times / (1 + exp(-slope * x))"""
    result = np.asarray(x * -slope)
    np.exp(result, out=result)
    result += 1
    np.divide(times, result, out=result)
    return result


def softplus(x: Array) -> Array:
    return np.asarray(np.log1p(np.exp(-np.abs(x))) + x.clip(0, np.inf))
