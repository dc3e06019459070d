"""Norms, activations and rotary embeddings are found by meaning, and lookalikes stay."""

import numpy as np
import pytest

from tests.passes.texts import checked, model, reason, recognised
from tests.support import build

CENTRE = "mu = ReduceMean(x, #[-1]); d = Sub(x, mu);"
VARIANCE = "sq = Pow(d, #2); var = ReduceMean(sq, #[-1]); safe = Add(var, #1e-5);"
DIVIDE = "std = Sqrt(safe); n = Div(d, std);"
AFFINE = "s = Mul(n, g); y = Add(s, b)"
LAYER_NORM = CENTRE + VARIANCE + DIVIDE + AFFINE
RMS = VARIANCE.replace("(d", "(x") + "std = Sqrt(safe);"
ERF = "a = Div(x, #1.4142135); e = Erf(a); p = Add(e, #1);"
GELU = ERF + "m = Mul(x, p); y = Mul(m, #0.5)"
TANH = "t = Tanh(a); p = Add(#1, t); h = Mul(#0.5, x); y = Mul(h, p)"
CUBE = "c = Pow(x, #3); k = Mul(c, #0.044715); i = Add(x, k); a = Mul(i, #0.79788456);"
HALVES = "lo = Slice(x, #[0], #[2], #[-1]); hi = Slice(x, #[2], #[99], #[2]);"
TURN = "a = Mul(x, cos); c = Mul(sin, r); y = Add(c, a)"
ROTARY = HALVES + "neg = Neg(hi); r = Concat<axis=-1>(neg, lo);" + TURN


def small(body, outputs="y", **settings):
    weights = {"g": [4], "b": [4], "cos": [4, 4], "sin": [4, 4]}
    return model({"x": [4, 4, 4], "z": [4, 4, 4]}, body, outputs, weights, **settings)


FORMS = {
    "LayerNormalization": [
        LAYER_NORM,
        CENTRE + "sq = Mul(d, d); var = ReduceMean(sq, #[2]); safe = Add(#0.1, var);"
        "r = Pow(safe, #-0.5); n = Mul(r, d); s = Mul(g, n); y = Add(b, s)",
        LAYER_NORM.replace("#[-1]", "#[1, 2]"),
        CENTRE + VARIANCE + "std = Sqrt(safe); y = Div(d, std)",
    ],
    "RMSNormalization": [
        RMS + "r = Reciprocal(std); n = Mul(x, r); y = Mul(g, n)",
        RMS + "r = Div(#1, std); n = Mul(r, x); y = Mul(n, g)",
        RMS + "y = Div(x, std)",
    ],
    "Gelu": [
        GELU,
        ERF + "h = Mul(#0.5, p); y = Mul(x, h)",
        "a = Mul(#0.70710678, x); e = Erf(a); p = Add(#1, e); h = Div(x, #2); y = Mul(p, h)",
        CUBE + TANH,
        "q = Mul(x, #0.044715); k = Mul(q, x); i = Add(#1, k); j = Mul(x, #0.7978845608);"
        "a = Mul(j, i);" + TANH,
    ],
    "Swish": ["k = Mul(x, #1.702); s = Sigmoid(k); y = Mul(s, x)"],
    "SwiGLU": ["s = Sigmoid(x); m = Mul(x, s); y = Mul(z, m)"],
    "GeGLU": [GELU.replace("y =", "u =") + "; y = Mul(u, z)"],
    "RotaryEmbedding": [
        ROTARY,
        "lo, hi = Split<axis=2, num_outputs=2>(x); neg = Mul(hi, #-1);"
        "r = Concat<axis=2>(neg, lo);" + TURN,
        "lo = Slice(x, #[0], #[4], #[2], #[2]); hi = Slice(x, #[1], #[4], #[2], #[2]);"
        "neg = Neg(hi); u = Unsqueeze(neg, #[-1]); v = Unsqueeze(lo, #[-1]);"
        "w = Concat<axis=-1>(u, v); r = Reshape(w, #[4, 4, 4]);" + TURN,
    ],
}


@pytest.mark.parametrize(("op", "body"), [(op, b) for op, forms in FORMS.items() for b in forms])
def test_every_node_of_a_pattern_becomes_its_op(op, body):
    built = checked(small(body))
    assert {(row["recognised_as"], row["engine"]) for row in built.rows} == {(op, "vector")}
    assert built.summary.kernels == 1


NEAR_MISSES = [
    (LAYER_NORM.replace("#[-1]", "#[1]"), "n", "norms", "reduces the axes [1]"),
    (LAYER_NORM.replace("#[-1]", "#[1]", 1), "n", "norms", "differ in their axes"),
    (LAYER_NORM.replace("Mean(x", "Mean<keepdims=0>(x"), "n", "norms", "keepdims"),
    (LAYER_NORM.replace("Mean(sq", "Mean<keepdims=0>(sq"), "n", "norms", "does not keep"),
    (LAYER_NORM.replace("Add(s, b)", "Add(s, d)"), "n", "norms", "'d' is also read outside"),
    (GELU.replace("1.4142135", "1.41"), "e", "activations", "0.70922"),
    (GELU.replace("0.5", "0.6"), "e", "activations", "0.6"),
    (GELU.replace("e, #1", "e, #2"), "e", "activations", "GELU's are"),
    (CUBE.replace("#3", "#2") + TANH, "t", "activations", "GELU's are"),
    (ROTARY.replace("Neg(hi)", "Neg(lo)").replace("neg, lo", "neg, hi"), "y", "rotary", "sides"),
]


@pytest.mark.parametrize(("body", "node", "family", "words"), NEAR_MISSES)
def test_a_near_miss_stays_and_says_why(body, node, family, words):
    built = checked(small(body))
    assert not recognised(built)
    assert words in reason(built, node, f"recognise_{family}")


@pytest.mark.parametrize(
    "body",
    [
        LAYER_NORM.replace("#2", "#4"),
        LAYER_NORM.replace("Div(d", "Div(z"),
        LAYER_NORM.replace("Div(d, std)", "Div(std, d)"),
        LAYER_NORM.replace("Mean(sq", "Sum(sq"),
        GELU.replace("Mul(x, p)", "Mul(z, p)"),
        GELU.replace("Div(x, #1.4142135)", "Div(#1.4142135, x)"),
        "s = Sigmoid(z); y = Mul(x, s)",
        ROTARY.replace("Neg", "Abs"),
        ROTARY.replace("Mul(x, cos)", "Mul(z, cos)"),
    ],
)
def test_a_lookalike_stays(body):
    assert not recognised(checked(small(body)))


def test_an_output_inside_a_pattern_is_still_computed():
    assert "'var' is also read" in reason(
        checked(small(LAYER_NORM, "y var")), "n", "recognise_norms"
    )


def test_a_scale_along_other_axes_stays_outside_the_norm():
    built = checked(small(RMS + "n = Div(x, std); y = Mul(n, cos)"))
    assert "recognised_as" in built.row("n") and "recognised_as" not in built.row("y")


def test_no_pattern_crosses_a_pin():
    built = checked(small(LAYER_NORM), pins={"sq": "aicpu"})
    assert built.row("sq")["engine"] == "aicpu"
    assert "differ in their pin" in reason(built, "n", "recognise_norms")


def test_the_casts_around_a_norm_join_it():
    body = "w = Cast<to=1>(x); sq = Mul(w, w); var = ReduceMean(sq, #[-1]); std = Sqrt(var);"
    body += "n = Div(w, std); h = Cast<to=10>(n); y = Mul(g, h)"
    built = checked(small(body, dtype="float16"), 2e-3)
    assert {(r["recognised_as"], r["dtype"]) for r in built.rows} == {
        ("RMSNormalization", "float16")
    }


def test_float64_keeps_its_exact_constants():
    proto, feeds = small(LAYER_NORM, dtype="float64")
    built = build(proto)
    assert built.run(feeds)["y"].dtype == np.float64
    assert reason(built, "n", "recognise_norms") == "it computes in float64"
