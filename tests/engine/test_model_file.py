"""A model file is safetensors, holds all that it needs, and is checked when it comes back."""

import numpy as np
import pytest
import safetensors.numpy

from engines.model.program import decode_program
from engines.simulator.loaded import LoadedModel
from engines.simulator.model_file import read_model_file, write_model_file
from schemas.problems import Refusal, RunFailed
from tests.engine.random_graphs import random_model
from tests.support import MemoryBlobs, assert_same, build, graph, node, toolchain


def file_of(program, blobs):
    return b"".join(write_model_file(program, blobs, toolchain().catalog))


def reopened(data):
    blobs = MemoryBlobs()
    return decode_program(read_model_file(blobs.add(data), blobs, toolchain().catalog)), blobs


@pytest.mark.parametrize("seed", range(8))
def test_a_file_runs_by_itself_and_downloads_as_the_same_bytes(seed):
    model, inputs = random_model(seed)
    built = build(model)
    data = file_of(built.program, built.blobs)
    assert "program" in safetensors.numpy.load(data)
    program, blobs = reopened(data)
    outputs = LoadedModel(program, blobs, toolchain().catalog).run(inputs).outputs
    assert_same(outputs, built.run(inputs), rtol=0, atol=0)
    assert file_of(program, blobs) == data


@pytest.fixture
def built():
    return build(graph({"x": [2]}, [node("y", "Mul", "x w")], "y", {"w": np.float32([2, 3])}))


def test_a_damaged_file_is_refused(built):
    data = file_of(built.program, built.blobs)
    flipped = data.replace(np.float32([2, 3]).tobytes(), np.float32([2, 4]).tobytes())
    for damaged, cause in (data[:-1], "should have"), (flipped, "checksum"), (b"{}", "not a model"):
        with pytest.raises(Refusal, match=cause):
            reopened(damaged)


def test_an_unsound_plan_in_a_file_is_refused(built):
    built.program.gears[0].submodels[0].plan.tasks.clear()
    with pytest.raises(Refusal, match="not kept"):
        reopened(file_of(built.program, built.blobs))


def test_a_newer_format_is_refused(built):
    built.program.format += 1
    with pytest.raises(Refusal, match="Upgrade npuforge"):
        reopened(file_of(built.program, built.blobs))


def test_placeholders_pass_through_recipes_and_are_timed_but_not_run():
    nodes = [node("t", "Transpose", "w"), node("y", "MatMul", "x t")]
    real = graph({"x": [4, 64]}, nodes, "y", {"w": np.ones((64, 64), np.float32)})
    absent = {"name": "w", "dtype": "float32", "shape": [64, 64], "placeholder": True}
    built = build(real | {"constants": [absent]})
    figures = {"weight_bytes", "estimated_latency_us", "kernels", "arena_bytes"}
    assert built.summary.model_dump(include=figures) == build(real).summary.model_dump(
        include=figures
    )
    program, blobs = reopened(file_of(built.program, built.blobs))
    with pytest.raises(RunFailed, match="placeholder"):
        LoadedModel(program, blobs, toolchain().catalog).run({"x": np.ones((4, 64), np.float32)})
