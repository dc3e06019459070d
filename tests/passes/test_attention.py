"""Attention in the forms that exporters write."""

import numpy as np
import pytest

from tests.passes.texts import checked, model, reason, recognised

KEYS = "kt = Transpose<perm=[0, 1, 3, 2]>(k);"
SCORES = KEYS + "s = MatMul(q, kt);"
REST = "p = Softmax(m); y = MatMul(p, v)"
GUARDED = "p = Softmax(m); bad = IsNaN(p); ok = Where(bad, #0, p); y = MatMul(ok, v)"
PLAIN = SCORES + "m = Div(s, #2);" + REST
REPEAT = (
    "{0}5 = Unsqueeze({1}, #[{2}]); {0}e = Expand({0}5, #[2, 2, 2, 4, 4]);"
    "{0} = Reshape({0}e, #[2, 4, 4, 4]);"
)


def attention(body, outputs="y", **shapes):
    """The first query sees no key."""
    seen = np.tril(np.ones((2, 1, 4, 4), bool), -1)
    tensors = {name: [2, 4, 4, 4] for name in "qkv" if f" {name} =" not in body.replace(";", " ")}
    masks = {"seen": seen, "hidden": np.where(seen, 0, -np.inf).astype("float32")}
    return model(tensors | masks | {"bias": [4, 4, 4]} | shapes, body, outputs)


FORMS = {
    "plain": PLAIN,
    "scale on both sides": KEYS + "a = Mul(#0.7, q); b = Mul(kt, #0.7); m = MatMul(a, b);" + REST,
    "scaled keys": "b = Div(k, #3);" + KEYS.replace("(k)", "(b)") + "m = MatMul(q, kt);" + REST,
    "keys come transposed": "m = MatMul(q, k);" + REST,
    "hidden row is NaN": SCORES + "m = Add(hidden, s);" + REST,
    "hidden row is guarded": SCORES + "m = Add(s, hidden);" + GUARDED,
    "hidden row is uniform": SCORES + "m = Where(seen, s, #-10000);" + REST,
    "mild fill, then bias": SCORES + "f = Where(seen, #-1, s); m = Add(f, bias);" + REST,
    "scale after the mask": SCORES + "f = Add(s, bias); m = Mul(f, #0.3);" + REST,
    "clamped": SCORES + "f = Add(s, hidden); m = Max(f, #-1e30);" + REST,
    "capped": SCORES + "f = Div(s, #4); t = Tanh(f); m = Mul(t, #2);" + REST,
    "a temperature for each head": SCORES + "m = Mul(bias, s);" + REST,
    "stacked heads": "a = Reshape(q, #[8, 4, 4]); b = Reshape(k, #[8, 4, 4]); s = MatMul(a, b);"
    "r = Reshape(s, #[2, 4, 4, 4]); f = Where(seen, r, #-inf); m = Reshape(f, #[8, 4, 4]);"
    "p = Softmax(m); w = Reshape(v, #[8, 4, 4]); y = MatMul(p, w)",
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_attention_is_one_cube_kernel(form):
    built = checked(attention(FORMS[form]))
    assert built.summary.kernels == 1
    for name in "p", "y":
        assert (built.row(name)["recognised_as"], built.row(name)["engine"]) == (
            "Attention",
            "aicore",
        )


@pytest.mark.parametrize("shape", [[4, 4], [3, 4, 4], [2, 3, 1, 4], [2, 3, 2, 4, 4]])
def test_any_rank(shape):
    keys = [*shape[:-2], 4, 4]
    built = checked(attention(FORMS["keys come transposed"], q=shape, k=keys, v=keys))
    assert recognised(built) == {"Attention"}


@pytest.mark.parametrize("mask", [[1, 2, 1, 4, 4], [2, 1, 1, 4], [3, 1, 4, 4, 1], [3, 2, 1, 1, 4]])
def test_windows_and_images_share_the_batch(mask):
    body = SCORES + "f = Add(s, bias); r = Reshape(f, #[3, 2, 4, 4, 4]); w = Add(r, window);"
    body += "m = Reshape(w, #[6, 4, 4, 4]);" + REST
    shapes = {name: [6, 4, 4, 4] for name in "qkv"}
    assert recognised(checked(attention(body, window=mask, **shapes))) == {"Attention"}


def test_one_key_head_serves_all_queries():
    built = checked(attention(PLAIN, k=[2, 1, 4, 4], v=[2, 1, 4, 4]))
    assert recognised(built) == {"Attention"}


@pytest.mark.parametrize(("axis", "copies"), [(2, False), (1, True)], ids=["grouped", "tiled"])
def test_repeated_heads_are_not_copied_unless_they_are_in_another_order(axis, copies):
    body = " " + REPEAT.format("k", "k2", axis) + " " + REPEAT.format("v", "v2", axis) + PLAIN
    built = checked(attention(body, k2=[2, 2, 4, 4], v2=[2, 2, 4, 4]))
    assert recognised(built) == {"Attention"}
    assert ("recognised_as" not in built.row("ke")) == copies


@pytest.mark.parametrize(
    ("case", "options", "words"),
    [
        (attention(PLAIN.replace("Softmax", "Softmax<axis=2>")), {}, "not over the keys"),
        (attention(PLAIN, "y p"), {}, "'p' is also read outside"),
        (attention(PLAIN, v=[1, 4, 4, 4]), {}, "broadcast"),
        (attention(PLAIN), {"target": "ascend310p3"}, "does not take float32"),
        (attention(PLAIN), {"exclude_engines": ["vector"]}, "vector is excluded"),
        (attention(PLAIN), {"node_precision": {"p": "fp32"}}, "differ in their precision"),
    ],
)
def test_a_near_miss_stays_and_says_why(case, options, words):
    built = checked(case, **options)
    assert not recognised(built)
    assert words in reason(built, "p", "recognise_attention")


def test_another_guard_is_not_taken_for_the_usual_one():
    body = SCORES + "m = Add(s, hidden);" + GUARDED.replace("#0", "#1")
    assert not recognised(checked(attention(body)))


def test_fp16_brings_attention_to_a_cube_that_takes_no_float32():
    built = checked(
        attention(FORMS["hidden row is uniform"]), 2e-2, precision="fp16", target="ascend310p3"
    )
    assert (built.row("p")["engine"], built.row("p")["dtype"]) == ("aicore", "float16")
