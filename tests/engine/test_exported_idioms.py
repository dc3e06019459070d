"""What exporters write around run-time sizes, sequences and branches."""

import json

import numpy as np
import pytest

from schemas.problems import RunFailed
from tests.support import assert_same, build, faults, run_ort

OPSET = '<ir_version: 10, opset_import: ["": 18]>'


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def shapes(built):
    return {port.name: tuple(port.shape) for port in built.program.gears[0].outputs}


def fallbacks(built):
    return {row["node"] for row in built.rows if row["engine"] in ("aicpu", "host_cpu")}


@pytest.mark.parametrize("kept", [0, 3])
def test_static_sizes_survive_the_shape_of_a_partly_dynamic_tensor(kept):
    model = f"""{OPSET} g (float[5, 4] x, bool[5] keep)
        => (float[A, 2, 2] y, float[4] z, float[B, 4] e, int64[2] half)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        [pick] rows = Compress<axis = 0>(x, keep)
        shape = Shape(rows)
        count = Gather(shape, zero)
        width = Slice(shape, one, two)
        halved = Div(width, two)
        wanted = Concat<axis = 0>(count, two, halved)
        y = Reshape<allowzero = 1>(rows, wanted)
        z = ConstantOfShape(width)
        e = Expand(z, shape)
        [halve] half = Div(shape, two)
    }}"""
    built, inputs = build(model), {"x": floats(5, 4), "keep": np.arange(5) < kept}
    assert shapes(built) == {"y": (-1, 2, 2), "z": (4,), "e": (-1, 4), "half": (2,)}
    assert fallbacks(built) <= {"pick", "halve"}
    assert_same(built.run(inputs), run_ort(model, inputs))


@pytest.mark.parametrize("squeeze", [True, False])
def test_a_reshape_ends_an_unknown_rank(squeeze):
    model = f"""{OPSET} g (float[1, 6] x, bool c) => (float[2, 3] y, int64[R] s, int64 n)
        <int64[2] wanted = {{2, 3}}> {{
        either = If(c) <then_branch = t () => (float[6] a) {{ a = Squeeze(x) }},
                        else_branch = e () => (float[1, 6] b) {{ b = Neg(x) }}>
        y = Reshape(either, wanted)
        s = Shape(either)
        n = Size(either)
    }}"""
    built, inputs = build(model), {"x": floats(1, 6), "c": np.array(squeeze)}
    assert shapes(built) == {"y": (2, 3), "s": (-1,), "n": ()}
    assert_same(built.run(inputs), run_ort(model, inputs))


@pytest.mark.parametrize("disabled", [[], ["all"]])
def test_sequences_of_known_tensors_stay_on_the_device(disabled):
    model = f"""{OPSET} g (float[2, 7] x)
        => (float[2, 1] a, float[A, B] b, float[7, 2] c, int64 n, float[C, D, E] d)
        <int64 three = {{3}}, int64 last = {{-1}}> {{
        thirds = SplitToSequence<axis = -1>(x, three)
        a = SequenceAt(thirds, last)
        fewer = SequenceErase(thirds)
        swapped = SequenceInsert(fewer, a, last)
        b = ConcatFromSequence<axis = 1>(swapped)
        columns = SplitToSequence<axis = 1, keepdims = 0>(x)
        c = ConcatFromSequence<axis = 0, new_axis = 1>(columns)
        n = SequenceLength(columns)
        one = SequenceConstruct(b)
        two = SequenceInsert(one, x)
        d = ConcatFromSequence<axis = -1, new_axis = 1>(two)
    }}"""
    built, inputs = build(model, disable_passes=disabled), {"x": floats(2, 7)}
    assert disabled or not (fallbacks(built) or built.summary.dynamic)
    assert_same(built.run(inputs), run_ort(model, inputs))


def test_a_position_outside_a_sequence_names_the_users_op():
    body = "{ parts = SplitToSequence(x) y = SequenceAt(parts, at) }"
    (fault,) = faults(f"{OPSET} g (float[2, 7] x) => (float[1, 7] y) <int64 at = {{5}}> {body}")
    assert "position 5 is outside a sequence of 2" in fault.message
    fed = build(f"{OPSET} g (float[2, 7] x, int64 at) => (float[1, 7] y) {body}")
    with pytest.raises(RunFailed, match="SequenceAt failed"):
        fed.run({"x": floats(2, 7), "at": np.array(5)})


@pytest.mark.parametrize(
    "body",
    [
        """empty = SequenceEmpty()
        all = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float[2, 3]) held)
            => (bool c, seq(float[2, 3]) more) {
            f = Cast<to=1>(i) row = Add(x, f) more = SequenceInsert(held, row) }>
        y = ConcatFromSequence<axis=0>(all)""",
        """a = Neg(x) all = SequenceConstruct(a, a) b = Softmax(a) c = Softmax<axis=0>(b)
        d = MatMul(c, w) e = MatMul(d, w) more = SequenceInsert(all, e, at)
        y = ConcatFromSequence<axis=0>(more)""",
        """a = Neg(x) maybe = Optional(a) b = MatMul(a, w) c = MatMul(b, w) d = MatMul(c, w)
        held = OptionalGetElement(maybe) y = Add(held, d)""",
    ],
    ids=["a list that a loop appends to", "a sequence", "an optional"],
)
def test_a_container_keeps_its_tensors_when_the_arena_is_reused(body):
    ports = "(float[2, 3] x, float[3, 3] w, int64 n, int64 at) => (y)"
    model = f"{OPSET} g {ports} {{ {body} }}"
    inputs = {"x": floats(2, 3), "w": floats(3, 3), "n": np.array(3), "at": np.array(1)}
    expected = run_ort(model, inputs)
    for options in {}, {"exclude_engines": ["aicore", "vector", "aicpu"]}:
        assert_same(build(model, **options).run(inputs), expected)


def two_steps(rows):
    return f"""{OPSET} g (float[{rows}, 3] x, bool later) => (float[A, B] y, float[C, 3] z)
        <int64[2] one_row = {{1, 3}}> {{
        y, z = If(later) <
            then_branch = t () => (float[1, 3] a, float[1, 3] b) {{
                [step] a = Reshape(x, one_row)
                b = Neg(a)
            }},
            else_branch = e () => (float[A, 3] c, float[A, 3] d) {{ c = Relu(x) d = Abs(x) }}>
    }}"""


@pytest.mark.parametrize("precision", ["origin", "fp16"])
def test_a_branch_that_a_gear_rules_out_fails_only_the_runs_that_take_it(precision):
    model = two_steps("N")
    built = build(model, gears=[{"N": 1}, {"N": 4}], precision=precision)
    fitting, unfit = (json.loads(rows)[0] for rows in built.build.gear_assignments)
    assert "ruled_out" not in fitting and "/step', Reshape is refused" in unfit["ruled_out"][0]
    with pytest.raises(RunFailed, match=r"does not fit the sizes.*step.*do not fill"):
        built.run({"x": floats(4, 3), "later": np.array(True)})
    for rows, later in (1, True), (1, False), (4, False):
        inputs = {"x": floats(rows, 3).round(), "later": np.array(later)}
        assert_same(built.run(inputs), run_ort(model, inputs))


def test_a_branch_for_the_later_trips_need_not_fit_the_first():
    model = f"""{OPSET} g (float[2, 3] x) => (y) <int64 n = {{3}}, float[0, 3] none = {{}}> {{
        y = Loop(n, "", none) <body = b (int64 i, bool c, float[A, 3] past)
            => (bool c, float[A, 3] present) {{
            later = Cast<to=9>(i)
            present = If(later) <then_branch = t () => (sum) {{ sum = Add(past, x) }},
                else_branch = e () => (first) {{ first = Neg(x) }}> }}>
    }}"""
    built, inputs = build(model), {"x": floats(2, 3)}
    assert "ruled_out" not in built.rows[0]
    assert_same(built.run(inputs), run_ort(model, inputs))


def test_a_branch_that_can_never_fit_is_a_fault():
    assert [fault.code for fault in faults(two_steps(4))] == ["shape_mismatch"]


@pytest.mark.parametrize(
    ("attributes", "keys"),
    [("", (2, 3, 4, 6)), (", transB = 1", (2, 3, 6, 4)), (", transBatchB = 1", (4, 2, 3, 6))],
)
def test_attention_is_recognised_after_onnx_runtime_has_optimised_it(attributes, keys):
    model = f"""<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[2, 3, 5, 4] q, float{list(keys)} k, float[2, 3, 6, 4] v)
        => (float[2, 3, 5, 4] y) {{
        scores = com.microsoft.FusedMatMul<alpha = 0.5{attributes}>(q, k)
        [softmax] weights = Softmax(scores)
        y = MatMul(weights, v)
    }}"""
    built = build(model)
    inputs = {"q": floats(2, 3, 5, 4), "k": floats(*keys), "v": floats(2, 3, 6, 4)}
    assert built.row("softmax")["recognised_as"] == "Attention"
    assert_same(built.run(inputs), run_ort(model, inputs))


def test_the_faint_bins_of_a_steady_signal_keep_a_phase():
    model = f"""{OPSET} g (float[B, 20] x, float[20] window) => (float[B, 1, 11, 2] y)
        <int64 step = {{5}}> {{ y = STFT(x, step, window) }}"""
    window = (0.5 - 0.5 * np.cos(np.arange(20, dtype=np.float32) * np.pi / 10)).astype(np.float32)
    steady = floats(200, 1).repeat(20, axis=1)
    spectrum = build(model, dims={"B": 200}).run({"x": steady, "window": window})["y"]
    exact = np.fft.rfft(steady.astype(np.float64) * window)
    np.testing.assert_allclose(spectrum[:, 0] @ [1, 1j], exact, rtol=1e-5, atol=1e-13)


@pytest.mark.parametrize("bias", [(6, 1, 5), (6, 5, 5), (5, 5)])
@pytest.mark.parametrize("mask", [(2, 1, 5, 5), (3, 1, 5), (2, 3, 5, 5)])
def test_attention_is_recognised_with_a_bias_added_before_the_heads_are_grouped(bias, mask):
    model = f"""{OPSET} g (float[6, 5, 4] q, float[6, 4, 5] k, float[6, 5, 4] v,
        float{list(bias)} bias, float{list(mask)} mask) => (float[6, 5, 4] y)
        <int64[4] by_head = {{2, 3, 5, 5}}, int64[3] flat = {{6, 5, 5}}> {{
        scores = MatMul(q, k)
        biased = Add(scores, bias)
        grouped = Reshape(biased, by_head)
        masked = Add(grouped, mask)
        [softmax] weights = Softmax(masked)
        stacked = Reshape(weights, flat)
        y = MatMul(stacked, v)
    }}"""
    built = build(model)
    inputs = {"q": floats(6, 5, 4), "k": floats(6, 4, 5), "v": floats(6, 5, 4)}
    inputs |= {"bias": floats(*bias), "mask": floats(*mask)}
    assert built.row("softmax")["recognised_as"] == "Attention"
    assert_same(built.run(inputs), run_ort(model, inputs))
