"""The verifier refuses a corrupt plan, and the simulator would have believed it."""

import numpy as np
import pytest

from engines.model.verifier import verify
from schemas.problems import InvalidModel
from tests.support import build, graph, node

X = {"x": np.linspace(-1, 1, 64, dtype=np.float32).reshape(8, 8)}


@pytest.fixture
def built():
    """`a` and `b` are alive together, on different streams."""
    nodes = [
        node("a", "Sin", "x", stream_label="left"),
        node("b", "Cos", "x", stream_label="right"),
        node("y", "MatMul", "a b", stream_label="left"),
    ]
    return build(graph({"x": [8, 8]}, nodes, "y"), disable_passes=["all"])


def plan_of(built):
    return built.program.gears[0].submodels[0].plan


def buffer(built, name):
    return next(buffer for buffer in plan_of(built).buffers if buffer.name == name)


def refusal(built):
    with pytest.raises(InvalidModel) as caught:
        verify(built.program)
    return caught.value.faults[0].code


def test_a_sound_plan_passes_and_runs(built):
    verify(built.program)
    np.testing.assert_allclose(built.run(X)["y"], np.sin(X["x"]) @ np.cos(X["x"]), atol=1e-5)


def test_an_overlap_is_refused_and_would_change_the_result(built):
    buffer(built, "b").offset = buffer(built, "a").offset
    assert refusal(built) == "overlap"
    assert not np.allclose(built.run(X)["y"], np.sin(X["x"]) @ np.cos(X["x"]), atol=1e-2)


def test_a_lost_event_is_refused(built):
    (waiting,) = [task for task in plan_of(built).tasks if task.after]
    waiting.after = []
    assert refusal(built) == "missing_event"


def test_reuse_that_only_launch_order_protects_is_refused():
    nodes = [
        node("a", "Sin", "x", stream_label="left"),
        node("y", "Softmax", "a", stream_label="left"),
        node("b", "Cos", "x", stream_label="right"),
        node("z", "Softmax", "b", stream_label="right"),
    ]
    built = build(graph({"x": [8, 8]}, nodes, "y z"), disable_passes=["all"])
    assert buffer(built, "a").offset != buffer(built, "b").offset
    buffer(built, "b").offset = buffer(built, "a").offset
    assert refusal(built) == "overlap"


def test_writing_in_place_must_be_declared():
    nodes = [node("a", "Sin", "x"), node("b", "Cos", "a"), node("y", "Softmax", "b")]
    built = build(graph({"x": [8, 8]}, nodes, "y"), disable_passes=["all"])
    (task,) = [task for task in plan_of(built).tasks if task.in_place]
    task.in_place = []
    assert refusal(built) == "overlap"


@pytest.mark.parametrize(
    ("corrupt", "code"),
    [
        (lambda built: setattr(plan_of(built), "arena_bytes", 512), "bad_buffer"),
        (lambda built: setattr(buffer(built, "a"), "offset", 4), "bad_buffer"),
        (lambda built: setattr(buffer(built, "a"), "size", 8), "bad_tensor"),
        (lambda built: plan_of(built).tasks[0].after.append(2), "deadlock"),
        (lambda built: plan_of(built).tasks[0].reads.append(99), "bad_reference"),
        (lambda built: setattr(plan_of(built).tasks[0], "results", [7]), "bad_kernel"),
        (lambda built: plan_of(built).tasks.pop(), "missing_output"),
        (lambda built: built.program.gears[0].submodels[0].inputs.append("z"), "broken_flow"),
    ],
)
def test_other_corruptions_are_refused(built, corrupt, code):
    corrupt(built)
    assert refusal(built) == code
