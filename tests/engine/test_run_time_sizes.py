"""What a run does for tensors that the compile could not size."""

import tracemalloc

import numpy as np
import pytest

from engines.ir.types import ShapeError
from engines.ops.indexing import Gather
from engines.simulator.shape_checks import ShapeChecker
from tests.support import build, graph, node


def test_a_check_that_passed_says_nothing_of_other_values_or_sizes():
    checker, table = ShapeChecker(), np.zeros((100, 2), np.float32)
    checker.check(Gather(), [table, np.array([99])], 1)
    wrong = (Gather(), table, 100), (Gather(), table[1:], 99), (Gather(1), table, 99)
    for op, data, index in wrong:
        for _ in range(2):
            with pytest.raises(ShapeError):
                checker.check(op, [data, np.array([index])], 1)


def test_a_tensor_is_held_only_until_its_last_reader():
    nodes = [node("t0", "Expand", "x shape")]
    nodes += [node(f"t{i + 1}", "Softmax", f"t{i}") for i in range(30)]
    built = build(graph({"x": [1], "shape": ("int64", [1])}, nodes, "t0 t30"))
    inputs = {"x": np.ones(1, np.float32), "shape": np.array([1 << 18])}
    tracemalloc.start()
    try:
        outputs = built.run(inputs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * outputs["t0"].nbytes
    assert (outputs["t0"] == 1).all() and np.allclose(outputs["t30"], 2.0**-18, atol=0)
