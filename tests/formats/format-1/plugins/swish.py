"""The smallest plug-in: one op, whose output has its input's type and shape."""

import numpy as np

from npuforge.plugin import custom_op


@custom_op("Swish2")
def swish(x, *, beta: float = 1.0):
    """x times the sigmoid of beta x."""
    return x / (1 + np.exp(-beta * x))
