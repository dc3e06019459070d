"""Ops on the host for which `onnx.reference` has a wrong kernel."""

import numpy as np
import pytest

from schemas.problems import RunFailed
from tests.support import assert_same, build, run_ort

HEAD = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3]>'
X = np.float32([[1, -2], [0.5, 0.25]])


def inserting(sequence):
    return f"""{HEAD} g (float[2, 2] x, int64 at) => (y) {{ a = Neg(x) b = Abs(x) s = {sequence}
        more = SequenceInsert(s, b, at) y = ConcatFromSequence<axis=0>(more) }}"""


@pytest.mark.parametrize(
    ("sequence", "at"),
    [("SequenceEmpty()", 0), *(("SequenceConstruct(x, a)", at) for at in range(-2, 3))],
)
def test_a_tensor_is_inserted_at_a_fed_position(sequence, at):
    model, inputs = inserting(sequence), {"x": X, "at": np.array(at)}
    assert_same(build(model).run(inputs), run_ort(model, inputs))


def test_a_position_past_the_end_fails_the_run():
    with pytest.raises(RunFailed, match="position 3 is outside"):
        build(inserting("SequenceConstruct(x, a)")).run({"x": X, "at": np.array(3)})


def test_probabilities_of_three_classes():
    model = f"""{HEAD} g (float[2, 2] x) => (label, chances) {{
        label, chances = ai.onnx.ml.SVMClassifier<classlabels_ints = [0, 1, 2],
            kernel_type = "RBF", kernel_params = [0.5, 0.0, 3.0], vectors_per_class = [1, 1, 1],
            support_vectors = [1.0, -1.0, 0.0, 0.5, -1.0, 0.0], rho = [0.1, -0.2, 0.3],
            coefficients = [1.0, -1.0, -0.7, 0.7, 0.9, -0.9],
            prob_a = [-2.0, -1.5, -3.0], prob_b = [0.1, 0.0, -0.2]>(x) }}"""
    assert_same(build(model).run({"x": X}), run_ort(model, {"x": X}), atol=1e-5)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
@pytest.mark.parametrize("x", [np.float32([[1, -2], [-3, -1], [0, 0]]), np.int64([2, -5])])
def test_rows_are_normalised(norm, x):
    kind = "float" if x.dtype == np.float32 else "int64"
    model = f"""{HEAD} g ({kind}{list(x.shape)} x) => (y) {{
        y = ai.onnx.ml.Normalizer<norm = "{norm}">(x) }}"""
    assert_same(build(model).run({"x": x}), run_ort(model, {"x": x}), atol=1e-6)
