"""Graphs with no weights, to be planned and timed."""

from engines.timing.profile import describe_profile
from tests.support import build, graph

CHIP = {"target": "ascend310p3"}


def halves(inputs, nodes, outputs, weights=None):
    """A float16 graph whose weights are placeholders."""
    model = graph({name: ("float16", shape) for name, shape in inputs.items()}, nodes, outputs)
    model["constants"] = [
        {"name": name, "dtype": "float16", "shape": shape, "placeholder": True}
        for name, shape in (weights or {}).items()
    ]
    return model


def profile_of(model, **options):
    return describe_profile(build(model, **options).program, "")
