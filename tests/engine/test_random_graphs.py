"""Whatever the options, a random graph gives ONNX Runtime's results, by a plan that is safe."""

from itertools import combinations

import numpy as np
import pytest

from engines.model.views import describe_plan
from engines.toolchain import PASS_DESCRIPTIONS
from tests.engine.random_graphs import SHAPES, random_model
from tests.support import assert_same, build, run_ort, toolchain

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


def random_options(model, seed):
    rng = np.random.default_rng(seed)
    nodes = [node.name for node in model.graph.node]
    return {
        "target": str(rng.choice(list(toolchain().targets))),
        "max_streams": [None, 1, 2, 3][rng.integers(4)],
        "optimize_for": str(rng.choice(["latency", "memory"])),
        "disable_passes": [name for name in PASS_DESCRIPTIONS if rng.random() < 0.2],
        "exclude_engines": [name for name in ("local", "aicore", "vector") if rng.random() < 0.1],
        "pins": {n: str(rng.choice(["aicpu", "host_cpu"])) for n in nodes if rng.random() < 0.05},
    }


def assert_safe(plan):
    """By brute force, from the plan that users read: shared bytes are used in a sure order."""
    earlier, last_on, users = [], {}, {}
    for index, task in enumerate(plan.tasks):
        direct = [*task.after, *([last_on[task.stream]] if task.stream in last_on else [])]
        earlier.append(set(direct).union(*(earlier[other] for other in direct)))
        last_on[task.stream] = index
        for buffer in task.reads:
            writers = [n for n in users.get(buffer, ()) if buffer in plan.tasks[n].writes]
            assert plan.buffers[buffer].kind in ("input", "weight") or earlier[index] & {*writers}
        for buffer in task.reads + task.writes:
            users.setdefault(buffer, []).append(index)
        for body in task.bodies:
            assert_safe(body)

    def precedes(first, second):
        return all(
            a in earlier[b] or (a == b and (first, second) in plan.tasks[a].in_place)
            for a in users[first]
            for b in users[second]
        )

    placed = [(n, b) for n, b in enumerate(plan.buffers) if b.offset is not None and b.size]
    for (m, a), (n, b) in combinations(placed, 2):
        if a.offset < b.offset + b.size and b.offset < a.offset + a.size:
            assert precedes(m, n) or precedes(n, m), (a, b)


@pytest.mark.parametrize("seed", range(180))
def test_random_graph_matches_onnx_runtime(seed):
    model, inputs = random_model(seed, shapes=LARGE_SHAPES if seed % 6 == 5 else SHAPES)
    expected, options = run_ort(model, inputs), random_options(model, seed)
    largest = max(1, *(np.abs(array).max(initial=0) for array in expected.values()))
    lowered = options | {"precision": ("fp16", "bf16", "mixed")[seed // 6 % 3]}
    for each in {}, options, lowered:
        built = build(model, **each)
        assert len(built.rows) == len(model.graph.node)
        for plan in describe_plan(built.program).submodels:
            assert_safe(plan)
        tolerance = TOLERANCES[each["precision"]] * largest if each is lowered else 1e-5
        # The second run finds the first one's bytes in the arena.
        for _ in range(2):
            assert_same(built.run(inputs), expected, rtol=1e-4, atol=tolerance)
