"""What shares a kernel, what does not, and why."""

import numpy as np
import pytest

from tests.engine.random_graphs import RandomGraph, random_model
from tests.passes.texts import checked, model, reason
from tests.support import assert_same, build, run_ort


def square(body, outputs="y"):
    weights = {"w": [8, 8], "w2": [8, 8], "w3": [8, 4], "b": [8], "b3": [4]}
    return model({"x": [8, 8], "z": [8, 8], "i": np.array([3, 0, 3])}, body, outputs, weights)


ONE_KERNEL = {
    "transposes around a product": "t = Transpose(x); m = MatMul(t, w); y = Transpose(m)",
    "epilogue through a view": "m = MatMul(x, w); r = Reshape(m, #[2, 4, 8]); y = Add(r, b)",
    "gated halves": "m = MatMul(x, w); a, c = Split<axis=1, num_outputs=2>(m); y = Mul(a, c)",
    "softmax written out": "t = ReduceMax(x, #[1]); d = Sub(x, t); e = Exp(d);"
    "s = ReduceSum<keepdims=0>(e, #[1]); u = Unsqueeze(s, #[1]); y = Div(e, u)",
    "embedding": "e = Gather(w, i); a = Add(e, b); y = LayerNormalization(a, b)",
    "siblings": "a = MatMul(x, w); c = MatMul(x, w2); s = Sigmoid(a); y = Mul(s, c)",
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    built = checked(square(ONE_KERNEL[name]))
    assert built.summary.kernels == 1
    assert {row["engine"] for row in built.rows if row["op"] == "Reshape"} <= {"local"}
    assert checked(square(ONE_KERNEL[name]), disable_passes=["all"]).summary.kernels > 1


@pytest.mark.parametrize(
    ("body", "fusion", "words"),
    [
        ("m = MatMul(x, w); y = MatMul(m, w)", "cube_prologue", "one cube op"),
        ("r = Relu(x); y = MatMul(r, w)", "cube_prologue", "only moves and casts"),
        ("m = MatMul(x, w); y = Softmax(m)", "cube_epilogue", "whole rows"),
        ("m = MatMul(x, w); t = Transpose(m); y = Add(m, t)", "cube_epilogue", "another order"),
        ("m = MatMul(x, w); y = Gather(m, i)", "cube_epilogue", "from memory"),
        ("s = Softmax(x); y = Softmax<axis=0>(s)", "reductions", "other rows"),
        ("s = ReduceSum<keepdims=0>(x, #[1]); y = Div(x, s)", "reductions", "for each tile"),
        ("n = Softmax(x); y = Concat<axis=0>(n, z)", "reductions", "memory"),
    ],
)  # fmt: skip
def test_what_no_tile_can_hold_is_another_kernel(body, fusion, words):
    assert words in reason(checked(square(body)), "y", f"fuse_{fusion}")


def test_a_row_must_fit_the_unified_buffer():
    built = checked(model({"x": [2, 40_000]}, "r = Relu(x); y = Softmax(r)"))
    assert "do not fit" in reason(built, "y", "fuse_reductions")


def test_a_pin_and_a_disabled_fusion_are_given_as_reasons():
    case = square("m = MatMul(x, w); y = Relu(m)")
    assert "pin" in reason(checked(case, pins={"y": "vector"}), "y", "fuse_cube_epilogue")
    built = checked(case, disable_passes=["fuse_cube_epilogue"])
    assert "switched off" in reason(built, "y", "fuse_cube_epilogue")


def test_an_input_that_is_transposed_on_the_way_is_not_overwritten():
    body = "s = Softmax(x); n = Softmax<axis=0>(s); m = MatMul(n, w); k = MatMul(m, w);"
    body += "r = Neg(m); t = Transpose(r); a = Tanh(t); y = MatMul(a, k)"
    built = checked(model({"x": [256, 256]}, body, weights={"w": [256, 256]}), 1e-2)
    (task,) = [task for task in built.plan.tasks if task.kernel == "r+t+a"]
    assert not task.in_place


SIBLINGS = {
    "MatMul": "a = MatMul(x, w); c = MatMul(x, w3); y = MatMul(x, w2)",
    "Gemm": "a = Gemm(x, w, b); c = Gemm(x, w3, b3); y = Gemm(x, w2, b)",
    "transposed": "a = Gemm<transB=1>(x, w); u = Transpose(w3); c = Gemm<transB=1>(x, u);"
    "y = Gemm<transB=1>(x, w2)",
}


@pytest.mark.parametrize("name", SIBLINGS)
def test_merged_siblings_keep_their_rows(name):
    built = checked(square(SIBLINGS[name], "a c y"))
    assert {(built.row(n)["engine"], built.row(n)["kernel"]) for n in "acy"} == {
        ("aicore", "a+c+y")
    }


def test_siblings_that_differ_stay_apart():
    body = "a = Gemm(x, w, b); c = Gemm<alpha=2.0>(x, w2, b); d = Gemm(x, w2, z); y = Gemm(z, w, b)"
    assert checked(square(body, "a c d y")).summary.kernels == 4
    built = checked(square(SIBLINGS["MatMul"], "a c y"), target="ascend310p3")
    assert "does not take float32" in reason(built, "c", "merge_projections")


def test_integer_siblings_merge_with_their_zero_points():
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 8), "w2": (8, 4), "zero": (8,), "zero2": (4,), "own": ()}
    weights = {
        name: np.array(rng.integers(0, 99, shape), "uint8") for name, shape in shapes.items()
    }
    body = "a = MatMulInteger(x, w, own, zero); y = MatMulInteger(x, w2, own, zero2)"
    assert checked(model({"x": weights["w"].T.copy()}, body, "a y", weights)).summary.kernels == 1


def padded(pad, window="Conv<pads=[1, 0, 0, 1]>(p, w)"):
    return model({"x": [1, 2, 5, 5]}, f"p = {pad}; y = {window}", weights={"w": [2, 2, 3, 3]})


ZEROS = "Pad(x, #[0, 0, 1, 2, 0, 0, 0, 1])"


@pytest.mark.parametrize(
    "case",
    [
        padded(ZEROS),
        padded("Pad(x, #[1, 2], #0, #[-1])"),
        padded(ZEROS, "AveragePool<kernel_shape=[3, 3]>(p)"),
    ],
)
def test_zeros_become_the_padding_of_the_window(case):
    (task,) = checked(case).program.gears[0].submodels[0].plan.tasks
    assert len(task.steps) == 1


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (padded(ZEROS.replace("Pad", 'Pad<mode="reflect">')), "other than zeros"),
        (padded(ZEROS.replace(")", ", #1)")), "other than zeros"),
        (padded(ZEROS.replace("1, 2", "-1, 2")), "crops"),
        (padded(ZEROS, "AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(p)"), "count"),
    ],
)
def test_other_pads_stay(case, words):
    assert words in reason(checked(case), "p", "absorb_pads")


class MovingGraph(RandomGraph):
    """Mostly moves, views and reductions, on tensors large enough to be run in blocks."""

    def grow(self, count, control=True):
        steps = [self.unary, self.binary, self.binary, self.product, self.view, self.transpose]
        steps += [self.split, self.reduce, self.normalize, self.concat, self.flip, self.gather]
        while len(self.made) < count:
            self.pick(steps)()

    def flip(self):
        if x := self.tensor(lambda shape: shape):
            bounds = (self.ints(bound) for bound in (-1, -(2**40), -1, -1))
            self.add("Slice", [x, *bounds], self.shapes[x])

    def gather(self):
        if x := self.tensor(lambda shape: shape):
            places = self.rng.permutation(self.shapes[x][0])
            self.add("Gather", [x, self.ints(*places)], self.shapes[x])


@pytest.mark.parametrize("seed", range(120))
def test_random_moves_and_reductions_match_onnx_runtime(seed):
    proto, feeds = random_model(seed, 20, MovingGraph, [(192, 192), (192, 1), (2, 4, 4), (4, 4)])
    assert_same(build(proto).run(feeds), run_ort(proto, feeds), rtol=1e-3, atol=1e-4)
