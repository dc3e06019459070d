"""Branching graphs full of Concats give plans that an outside reader finds safe."""

from random import Random

import numpy as np
import pytest

from engines.planning.planner import OPTIMIZATIONS
from tests.planning.safety import assert_safe
from tests.support import assert_same, build, graph, node


def branching_graph(rng):
    side = rng.choice([3, 8, 24])
    channels, nodes, constants = {"x": 16}, [], {}
    for index in range(24):
        name, source = f"t{index}", rng.choice(list(channels)[-6:])
        kind = rng.choice(["Conv", "Conv", "Concat", "Concat", "Add", "Tanh", "Softmax", "MaxPool"])
        inputs, attrs, channels[name] = [source], None, channels[source]
        if kind == "Conv":
            channels[name] = rng.choice([8, 16, 24, 32])
            shape = channels[name], channels[source], 1, 1
            constants[f"w{index}"] = np.float32(np.cos(np.arange(np.prod(shape))) / 8).reshape(
                shape
            )
            inputs.append(f"w{index}")
        elif kind == "Concat":
            narrow = [other for other in list(channels)[:-1] if channels[other] <= 64]
            inputs, attrs = rng.choices(narrow[-6:], k=rng.randint(1, 3)), {"axis": 1}
            channels[name] = sum(channels[part] for part in inputs)
        elif kind == "Add":
            inputs.append(rng.choice([t for t in channels if channels[t] == channels[source]][:-1]))
        elif kind == "MaxPool":
            attrs = {"kernel_shape": [3, 3], "pads": [1] * 4}
        hints = rng.choices(
            [{}, {"stream_label": rng.choice("ab")}, {"engine": rng.choice(["aicpu", "host_cpu"])}],
            [16, 1, 2],
        )[0]
        nodes.append(node(name, kind, " ".join(inputs), attrs=attrs, **hints))
    outputs = " ".join(sorted({"t23", *rng.sample(list(channels)[1:], 4)}))
    return graph({"x": [1, 16, side, side]}, nodes, outputs, constants)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_plan_is_safe_and_right(seed):
    rng = Random(seed)
    model = branching_graph(rng)
    inputs = {"x": np.random.default_rng(seed).random(model["inputs"][0]["shape"], np.float32)}
    expected = build(model, disable_passes=["all"]).run(inputs)
    varied = {
        "max_streams": rng.choice([None, 2, 3]),
        "disable_passes": [name for name in OPTIMIZATIONS if rng.random() < 0.2],
    }
    for options in {}, {"optimize_for": "memory"}, varied:
        built = build(model, **options)
        assert_safe(built)
        assert_same(built.run(inputs), expected, rtol=1e-4, atol=1e-5)
