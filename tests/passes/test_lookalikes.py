"""Graphs that resemble what a rewrite looks for, and on which it would go wrong."""

from contextlib import suppress
from itertools import islice

import numpy as np
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as ort

from tests.passes.mutants import Mutant, patterns
from tests.passes.test_attention import REST, SCORES, attention
from tests.passes.texts import checked, model, recognised
from tests.support import assert_same, build, run_ort

INVALID = ort.Fail, ort.InvalidArgument, ort.InvalidGraph, ort.NotImplemented, ort.RuntimeException


@pytest.mark.parametrize(
    ("op", "x", "w"), [("Conv", [1, 4, 4, 4], [4, 4, 3, 3]), ("Gemm", [3, 4], [4, 4])]
)
def test_a_batch_norm_does_not_pass_a_fused_activation(op, x, w):
    body = f'c = com.microsoft.Fused{op}<activation="Relu">(x, w, b);'
    weights = {"w": w, "g": [4], "b": [4], "var": np.float32([0.5, 1, 2, 3])}
    checked(model({"x": x}, body + "y = BatchNormalization(c, g, b, b, var)", weights=weights))


def test_projections_that_share_fed_zero_points_stay_apart():
    whole = np.arange(16, dtype="uint8").reshape(4, 4)
    body = 'q = MatMulInteger(x, i, "", zeros); k = MatMulInteger(x, j, "", zeros); y = Sub(q, k)'
    checked(model({"x": whole, "zeros": whole[1]}, body, weights={"i": whole, "j": whole.T * 3}))


def test_scores_that_are_regrouped_at_run_time_stay_written_out():
    body = "shape = Concat<axis=0>(n, #[4, 4, 4]); r = Reshape(s, shape); f = Add(r, bias);"
    body += "m = Reshape(f, #[2, 4, 4, 4]);"
    assert not recognised(checked(attention(SCORES + body + REST, n=np.int64([2]))))


def test_an_unfolded_shape_is_stored_before_the_kernel_that_reshapes_by_it():
    body = "short = Cast<to=6>(#[2, 8]); shape = Cast<to=7>(short);"
    body += "a = Relu(x); r = Reshape(a, shape); y = Neg(r); w = Add(short, z)"
    case = model({"x": [4, 4], "z": np.int32([1, 2])}, body, "y w")
    checked(case, disable_passes=["fold_constants"])


def valid_mutants(index):
    for seed in range(100 * index, 100 * index + 100):
        mutant = Mutant(patterns()[index], seed)
        with suppress(*INVALID):
            yield mutant, run_ort(mutant.model, mutant.feeds)


@pytest.mark.parametrize("index", range(len(patterns())))
def test_mutants_of_a_pattern_match_onnx_runtime(index):
    mutants = list(islice(valid_mutants(index), 6))
    assert len(mutants) == 6
    for mutant, expected in mutants:
        halves = any(array.dtype == np.float16 for array in expected.values())
        tolerance = 2e-2 if halves else 1e-4
        assert_same(build(mutant.model).run(mutant.feeds), expected, tolerance, tolerance)
