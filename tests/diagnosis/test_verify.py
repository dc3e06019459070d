"""`verify` and `tune-precision`."""

import numpy as np
import pytest

from engines.diagnosis.tuning import tune_precision
from engines.diagnosis.verify import verify
from engines.model.program import decode_program
from schemas.accuracy import TuneRequest, VerifyRequest
from schemas.problems import InvalidInputs, RunFailed
from tests.diagnosis.models import layers, subject, tensors, weights, with_planted_fault
from tests.support import build, graph, node

# Each passes through a product, so that the value is stored and no fused kernel can save it.
OVERFLOW = [
    node("grow", "Mul", "in thousand", "large"),
    node("blow_up", "Mul", "large thousand", "huge"),
    node("mix", "MatMul", "huge eye", "mixed"),
    node("calm", "Div", "mixed thousand", "calmer"),
    node("restore", "Div", "calmer thousand", "out"),
]
UNDERFLOW = [
    node("shrink", "Div", "in thousand", "small"),
    node("vanish", "Div", "small offset", "tiny"),
    node("mix", "MatMul", "tiny eye", "mixed"),
    node("grow", "Mul", "mixed offset", "larger"),
    node("restore", "Mul", "larger thousand", "out"),
]
CANCELLATION = [
    node("raise", "Add", "in offset", "high"),
    node("mix", "MatMul", "high eye", "mixed"),
    node("lower", "Sub", "mixed offset", "out"),
]


def verified(model, request=None, **options):
    source = subject(model, **options)
    return verify(decode_program(source.build().program), source, VerifyRequest(**request or {}))


@pytest.mark.parametrize("precision", ["origin", "fp16", "bf16", "mixed"])
def test_a_sound_build_passes_with_every_tensor_compared(precision):
    answer = verified(layers(4), {"all_tensors": True}, precision=precision)
    assert (answer.passed, answer.first_drift, answer.first_overflow) == (True, None, None)
    assert [each.node for each in answer.tensors] == [n["name"] for n in layers(4)["nodes"]]
    assert answer.seeded == ["x"]


@pytest.mark.parametrize("precision", ["origin", "fp16"])
@pytest.mark.parametrize("name", ["bias0", "fc2", "bias2", "act2", "act3"])
def test_a_fault_planted_in_one_kernel_names_that_node(name, precision):
    source = subject(layers(4, width=4), precision=precision)
    answer = verify(with_planted_fault(source, name), source, VerifyRequest())
    assert not answer.passed
    assert answer.first_drift.node == name
    assert "+" in answer.first_drift.kernel


def test_its_figures_are_those_of_a_plain_run():
    model, x = layers(3), weights(7, 4, 16)
    exact, rounded = (build(model, precision=p).run({"x": x})["h2"] for p in ("origin", "fp16"))
    (output,) = verified(model, {"inputs": tensors(x=x)}, precision="fp16").outputs
    exact, rounded = exact.astype(float).ravel(), rounded.astype(float).ravel()
    assert output.max_error == pytest.approx(np.abs(rounded - exact).max())
    assert output.relative_error == pytest.approx(output.max_error / np.abs(exact).max())
    cosine = exact @ rounded / np.linalg.norm(exact) / np.linalg.norm(rounded)
    assert 1 - output.cosine == pytest.approx(1 - cosine, rel=1e-3)


def test_looking_does_not_change_the_result():
    """The tensors are large enough for a plain run to take them block by block."""
    nodes = [node("a", "Exp", "x"), node("b", "Mul", "a x"), node("c", "Tanh", "b")]
    built, x = build(graph({"x": [300, 301]}, nodes, "c"), precision="fp16"), weights(0, 300, 301)
    seen = []
    watched = built.loaded.run({"x": x}, observe=lambda task, step, *_: seen.append(step.node))
    assert {"a", "b", "c"} <= set(seen)
    assert watched.outputs["c"].tobytes() == built.run({"x": x})["c"].tobytes()


@pytest.mark.parametrize("between", [[], ["Neg"], ["Abs", "Flatten", "Neg"]])
def test_the_first_overflow_is_named_wherever_its_kernel_stores_it(between):
    names = ["huge", *between]
    chain = [node(op, op, source) for source, op in zip(names, between, strict=False)]
    planted = [*OVERFLOW[:2], *chain, node("mix", "MatMul", f"{names[-1]} eye", "out")]
    answer = verified(layers(3, inserted={1: planted}), precision="fp16")
    assert (answer.first_overflow.node, answer.first_overflow.tensor) == ("blow_up", "huge")
    assert answer.first_overflow.reference_magnitude > 65504
    assert not answer.passed


def test_an_input_that_a_cast_clips_is_an_overflow_of_its_reader():
    x = np.full((4, 16), 1e5, np.float32)
    overflow = verified(layers(1), {"inputs": tensors(x=x)}, precision="fp16").first_overflow
    assert (overflow.tensor, overflow.node, overflow.elements) == ("x", "fc0", 64)


def test_an_overflow_of_the_graph_itself_is_told_apart():
    nodes = [node("grow", "Exp", "x"), node("after", "Neg", "grow")]
    model = graph({"x": ("float16", [2])}, nodes, "grow after")
    answer = verified(model, {"inputs": tensors(x=np.array([1, 20], np.float16))})
    assert (answer.passed, answer.first_overflow.node) == (True, "grow")
    assert answer.first_overflow.in_reference


def test_a_mask_is_neither_a_drift_nor_an_overflow():
    mask = np.array([0, 0, np.finfo(np.float32).min, -1e9], np.float32)
    nodes = [node("hide", "Add", "x mask"), node("soft", "Softmax", "hide")]
    answer = verified(graph({"x": [3, 4]}, nodes, "soft", {"mask": mask}), precision="fp16")
    assert (answer.passed, answer.first_drift, answer.first_overflow) == (True, None, None)


def test_a_label_that_is_off_by_one_fails():
    x = np.zeros(1000, np.float32)
    x[-2:] = 1, 1.0001
    nodes = [node("turn", "Neg", "x"), node("label", "ArgMin", "turn")]
    answer = verified(
        graph({"x": [1000]}, nodes, "label"), {"inputs": tensors(x=x)}, precision="fp16"
    )
    assert (answer.passed, answer.first_drift.node) == (False, "label")


def test_gears_loops_random_draws_text_and_pins_can_be_verified():
    model = """<ir_version: 10, opset_import: ["" : 21]>
        g (float[n, 4] x, string[2] s) => (float[n, 4] y, string[2] t, int64[2, ?] z) {
            w = Constant<value = float[4, 4] {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}>()
            [fc] p = MatMul(x, w)
            noise = RandomUniformLike(p)
            trips = Constant<value = int64 {3}>()
            y = Loop(trips, , p) <body = b (int64 i, bool go, float[n, 4] a) => (bool on, c) {
                on = Identity(go)
                c = Add(a, noise)
            }>
            t = StringConcat(s, s)
            z = NonZero(x)
        }"""
    options = {"gears": [{"n": 1}, {"n": 3}], "pins": {"fc": "aicore"}, "precision": "fp16"}
    for inputs in {}, tensors(x=weights(0, 1, 4)):
        answer = verified(model, {"inputs": inputs}, target="ascend310p3", **options)
        assert (answer.passed, answer.first_drift) == (True, None)


def test_seeded_inputs_that_prove_nothing_are_drawn_again():
    for inputs, op in ({"x": [64]}, "Pow"), ({"x": ("int32", [64])}, "Div"):
        answer = verified(graph(inputs, [node("y", op, "x x")], "y"))
        assert (answer.passed, answer.first_overflow) == (True, None)


def test_a_failure_on_seeded_inputs_says_that_they_were_seeded():
    model = graph({"x": [6], "n": ("int64", [2])}, [node("y", "Reshape", "x n")], "y")
    with pytest.raises(RunFailed, match="Random values for 'x', 'n'"):
        verified(model)


def test_a_misspelt_input_is_refused_and_not_drawn():
    with pytest.raises(InvalidInputs, match="no input 'X'"):
        verified(layers(1), {"inputs": tensors(X=weights(0, 4, 16))})


@pytest.mark.parametrize("planted", [OVERFLOW, UNDERFLOW, CANCELLATION])
def test_tuning_keeps_few_nodes_of_a_deep_graph_and_meets_the_tolerance(planted):
    model, x = layers(30, inserted={27: planted}), weights(5, 4, 16)
    answer = tune_precision(subject(model), TuneRequest(samples=[tensors(x=x)], tolerance=5e-3))
    assert answer.met
    assert "mix" in answer.kept
    assert len(answer.kept) <= len(model["nodes"]) // 10

    def error(**options):
        (exact,), (got,) = (build(model, **o).run({"x": x}).values() for o in ({}, options))
        return np.abs(got - exact).max() / np.abs(exact).max()

    assert error(**answer.options) <= 5e-3
    assert not error(precision="fp16") <= 5e-3


def test_tuning_heeds_every_sample_and_keeps_nothing_in_vain():
    model = layers(1, inserted={0: OVERFLOW})
    model["constants"] = [
        c | {"data": [0] * 16} if c["name"] == "b0" else c for c in model["constants"]
    ]
    small, large = (tensors(x=weights(0, 4, 16) * scale) for scale in (0.01, 1))
    assert tune_precision(subject(model), TuneRequest(samples=[small])).kept == []
    assert tune_precision(subject(model), TuneRequest(samples=[small, large])).kept == [
        "mix",
        "calm",
    ]


def test_a_tolerance_that_cannot_be_met_is_said_so():
    model = graph({"x": ("float16", [64])}, [node("a", "Exp", "x"), node("b", "Mul", "a x")], "b")
    assert not tune_precision(subject(model), TuneRequest(tolerance=0)).met
