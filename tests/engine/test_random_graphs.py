"""Whatever the options, a random graph gives ONNX Runtime's results."""

import numpy as np
import pytest

from engines.toolchain import PASS_DESCRIPTIONS
from tests.engine.random_graphs import random_model
from tests.support import assert_same, build, run_ort, toolchain


def random_options(model, seed):
    rng = np.random.default_rng(seed)
    nodes = [node.name for node in model.graph.node]
    return {
        "target": str(rng.choice(list(toolchain().targets))),
        "max_streams": [None, 1, 2, 3][rng.integers(4)],
        "disable_passes": [name for name in PASS_DESCRIPTIONS if rng.random() < 0.2],
        "exclude_engines": [name for name in ("local", "aicore", "vector") if rng.random() < 0.1],
        "pins": {n: str(rng.choice(["aicpu", "host_cpu"])) for n in nodes if rng.random() < 0.05},
    }


@pytest.mark.parametrize("seed", range(150))
def test_random_graph_matches_onnx_runtime(seed):
    model, inputs = random_model(seed)
    expected = run_ort(model, inputs)
    for options in {}, random_options(model, seed):
        built = build(model, **options)
        assert len(built.rows) == len(model.graph.node)
        # The second run finds the first one's bytes in the arena.
        for _ in range(2):
            assert_same(built.run(inputs), expected, rtol=1e-4, atol=1e-5)
