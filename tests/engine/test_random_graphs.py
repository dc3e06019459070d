"""Whatever the options, a random graph gives ONNX Runtime's results, by a plan that is safe."""

import numpy as np
import pytest

from tests.engine.random_graphs import SHAPES, random_model, random_options
from tests.planning.safety import assert_safe
from tests.support import assert_same, build, run_ort

LARGE_SHAPES = [
    (1, 16, 32, 32),
    (2, 32, 8, 8),
    (64, 128),
    (128, 128),
    (4, 48, 64),
    (1, 128),
    (128,),
]
"""Large enough that layouts, several streams and blocks come into play."""
TOLERANCES = {"fp16": 1e-2, "mixed": 1e-2, "bf16": 8e-2}
"""Over the largest value."""


@pytest.mark.parametrize("seed", range(180))
def test_random_graph_matches_onnx_runtime(seed):
    model, inputs = random_model(seed, shapes=LARGE_SHAPES if seed % 6 == 5 else SHAPES)
    expected, options = run_ort(model, inputs), random_options(model, seed)
    largest = max(1, *(np.abs(array).max(initial=0) for array in expected.values()))
    lowered = options | {"precision": ("fp16", "bf16", "mixed")[seed // 6 % 3]}
    for each in {}, options, lowered:
        built = build(model, **each)
        assert len(built.rows) == len(model.graph.node)
        assert_safe(built)
        tolerance = TOLERANCES[each["precision"]] * largest if each is lowered else 1e-5
        # The second run finds the first one's bytes in the arena.
        for _ in range(2):
            assert_same(built.run(inputs), expected, rtol=1e-4, atol=tolerance)
