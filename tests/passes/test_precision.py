"""Lower precisions, their overrides, and what stays in float32."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.engine.random_graphs import random_model, random_options
from tests.engine.test_cases import arrays
from tests.passes.texts import checked, model
from tests.support import assert_same, build, faults, run_ort

OVERFLOW = Path(__file__).parents[1] / "engine/cases/fp16-layernorm-overflow.onnxtxt"
FUSION = pytest.mark.parametrize("off", [[], ["recognise_norms"], ["all"]], ids=str)
LAYERS = model(
    {"x": [4, 8]},
    "a = Abs(x); m = MatMul(a, w); r = Tanh(m); e = Exp(r); y = Neg(e)",
    weights={"w": [8, 8]},
)


def dtypes(built):
    return " ".join(row["dtype"].replace("float", "f") for row in built.rows)


def listed(**lists):
    return {
        "precision": "mixed",
        "mixed_precision_list": {f"{k}-list": v for k, v in lists.items()},
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "f32 f32 f32 f32 f32"),
        ({"precision": "fp16"}, "f16 f16 f16 f16 f16"),
        ({"precision": "bf16"}, "bf16 bf16 bf16 bf16 bf16"),
        ({"precision": "mixed"}, "f32 f16 f16 f32 f32"),
        ({"op_precision": {"MatMul": "bf16"}}, "f32 bf16 f32 f32 f32"),
        ({"precision": "fp16", "node_precision": {"r": "fp32"}}, "f16 f16 f32 f16 f16"),
        ({"op_precision": {"Exp": "bf16"}, "node_precision": {"e": "fp16"}}, "f32 f32 f32 f16 f32"),
        (listed(black={"to-add": ["Tanh", "Conv"]}), "f32 f16 f32 f32 f32"),
        (listed(black={"to-remove": ["Exp"]}), "f32 f16 f16 f16 f16"),
        (listed(white={"to-remove": ["MatMul"], "to-add": ["Neg"]}), "f32 f32 f32 f32 f16"),
    ],
)  # fmt: skip
def test_rows_show_the_type_that_each_node_runs_in(options, expected):
    built = checked(LAYERS, 5e-2, **options)
    assert dtypes(built) == expected
    exact = np.allclose(built.run(LAYERS[1])["y"], run_ort(*LAYERS)["y"], rtol=1e-5)
    assert exact == ("16" not in expected)


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"node_precision": {"ee": "fp32"}}, "unknown_node", "'e'"),
        ({"op_precision": {"Conv": "fp32"}}, "unmatched_override", "'Conv'"),
        (listed(black={"to-add": ["Softmaxx"]}), "unmatched_override", "'Softmax'"),
        (listed(black={"to-add": ["Exp"]}, white={"to-add": ["Exp"]}), "invalid_option", "one"),
        (listed() | {"precision": "fp16"}, "invalid_option", "'mixed'"),
    ],
)  # fmt: skip
def test_an_override_that_cannot_work_is_refused(options, code, words):
    (fault,) = faults(LAYERS[0], **options)
    assert fault.code == code and words in fault.message


@FUSION
@pytest.mark.parametrize("precision", ["fp16", "mixed"])
def test_squares_that_overflow_fp16_do_not_spoil_a_norm(precision, off):
    case = json.loads(OVERFLOW.with_suffix(".json").read_text())
    built = build(OVERFLOW.read_text(), precision=precision, disable_passes=off)
    outputs = built.run(arrays(case["inputs"]))
    assert_same(outputs, arrays(case["outputs"]), case["rtol"], case["atol"])


NORMS = {
    "rms": "sq = Pow(x, #2); v = ReduceMean(sq, #[-1]); s = Add(v, #1e-6); r = Sqrt(s);"
    "i = Reciprocal(r); y = Mul(x, i)",
    "moments": "mu = ReduceMean(x, #[-1]); sq = Mul(x, x); m2 = ReduceMean(sq, #[-1]);"
    "mm = Mul(mu, mu); v = Sub(m2, mm); s = Add(v, #1e-6); r = Sqrt(s); y = Div(x, r)",
    "computed twice": "a = Neg(x); b = Neg(x); sq = Mul(a, b); k = Greater(x, #-1000);"
    "m = Where(k, sq, x); v = ReduceMean(m, #[-1]); s = Add(v, #1e-6); r = Sqrt(s); y = Div(x, r)",
    "length": "sq = Mul(x, x); f = Reshape(sq, #[2, 1, 4]); v = ReduceSum<keepdims=0>(f, #[-1]);"
    "r = Sqrt(v); s = Max(r, #1e-7); y = Div(x, s)",
}


@FUSION
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("norm", NORMS)
def test_norms_stay_accurate_also_in_a_graph_that_is_fp16_already(norm, dtype, off):
    x = np.array([[900, 1700, 320, -40], [0, 0, 0, 0]])
    expected = run_ort(*model({"x": x.astype("float32")}, NORMS[norm]))["y"].astype(dtype)
    proto, feeds = model({"x": x.astype(dtype)}, NORMS[norm], dtype=dtype)
    precision = "origin" if dtype == "float16" else "fp16"
    outputs = build(proto, precision=precision, disable_passes=off).run(feeds)
    assert_same(outputs, {"y": expected}, 3e-3, 3e-3)


@FUSION
@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(x, #1e6); b = Div(a, #3e6); y = Relu(b)",
        "n = Cast<to=1>(count); a = Mul(n, #0.7); s = Sin(a); y = Add(x, s)",
        "a = Mul(x, #30000); c = Abs(a); s = ReduceSum(c); y = Div(a, s)",
        "h = Where(hide, #-3.4e38, #0); a = Sub(x, #100); s = Add(a, h); y = Softmax(s)",
    ],
    ids=["extreme constants", "positions", "a large sum", "a hidden row"],
)
def test_what_fp16_cannot_hold_stays_in_float32(body, off):
    inputs = {"x": np.linspace(1, 2, 8, dtype="float32"), "count": np.array(70_001)}
    case = model(inputs | {"hide": np.ones(8, bool)}, body)
    checked(case, 5e-3, precision="fp16", disable_passes=off)


@pytest.mark.parametrize("dtype", ["int16", "uint16", "uint32", "uint64"])
@pytest.mark.parametrize("cast", ["Cast<to=1>(count)", "CastLike(count, x)"])
def test_any_wide_integer_is_cast_to_float32(cast, dtype):
    case = model({"x": [4], "count": np.array(2049, dtype)}, f"n = {cast}; y = Sin(n)")
    checked(case, precision="fp16", disable_passes=["remove_no_ops"])


DELICATE = {
    "rotary angles": "p = Cast<to=1>(places); a = MatMul(column, p); y = Cos(a)",
    "angles by Einsum": 'p = Cast<to=1>(places); a = Einsum<equation="ij,lk->ik">(column, p);'
    "y = Sin(a)",
    "a time step": "a = Mul(large, column); y = Sin(a)",
    "a category": "a = Abs(large); y = Equal(a, #4096)",
    "a remainder": "y = Mod<fmod=1>(large, #10)",
    "coordinates": "h = Neg(grid); y = GridSample(image, h)",
    "a magnitude": "a = Pow(large, #2); s = Add(a, #1); y = Sqrt(s)",
    "softplus": "a = Mul(large, #0.01); e = Exp(a); s = Add(e, #1); y = Log(s)",
    "large statistics": "a = Mul(large, deviations); y = Div(a, deviations)",
    "dynamic scales": "q, s, z = DynamicQuantizeLinear(tiny); m = MatMulInteger(q, bytes, z);"
    "c = Cast<to=1>(m); k = Mul(s, scales); r = Mul(c, k); y = Mul(r, #1000)",
}


@pytest.mark.parametrize("target", ["ascend910b2", "ascend310p3"])
@pytest.mark.parametrize("name", DELICATE)
def test_what_one_rounding_would_ruin_stays_in_float32(name, target):
    inputs = {"places": np.int64([[1501, 3001]]), "large": np.float32([4097, 4096])}
    inputs |= {"image": [1, 1, 2, 1000], "grid": np.float32([[[[0.7001, 0], [-0.8003, 0]]]])}
    inputs |= {"tiny": np.float32([[2e-3, -1e-3]])}
    weights = {"column": np.float32([[0.9], [0.31]]), "deviations": np.float32([1e5, 3])}
    weights |= {"bytes": np.uint8([[99, 7], [3, 250]]), "scales": np.float32([2e-3, 3e-3])}
    case = model(inputs, DELICATE[name], weights=weights)
    for off in [], ["all"]:
        built = checked(case, 5e-3, precision="fp16", target=target, disable_passes=off)
        assert "aicpu" not in {row["engine"] for row in built.rows}


LENGTH = "c = Ceil(d); s = ReduceSum<keepdims=0>(c); n = Cast<to=7>(s); y = Range(zero, n, one);"
THRESHOLD = "k = Less(d, #0); f = Cast<to=1>(k);" + LENGTH.replace("(d", "(f")
WHILE = """last, y = Loop<body = b (int64 i, bool c, float[1] t) => (bool go, float[1] u, int64 j)
    { u = Add(t, #1) go = Less(u, #2052) j = Identity(i) }>(most, yes, start)"""
BRANCHES = "<then_branch = t () => (y0) {{ {} }}, else_branch = e () => (y1) {{ y1 = {} }}>(yes);"
DECISIONS = {
    "a predicted length": "d = MatMul(x, w);" + LENGTH,
    "a length from a branch": "d = If" + BRANCHES.format("y0 = MatMul(x, w)", "Neg(x)") + LENGTH,
    "a length in a branch": "d = MatMul(x, w); y = If"
    + BRANCHES.format(LENGTH.replace("y =", "y0 ="), "Range(zero, one, one)"),
    "ids among the features": "f = Slice(ids, #[0], #[1]); i = Cast<to=7>(f); y = Gather(rows, i)",
    "the end of a loop": "start = Slice(ids, #[0], #[1]);" + WHILE,
    "unfolded scales": "s = Mul(#1.4999, w); k = Reshape(s, #[4]); t = Slice(k, #[0], #[1]);"
    'y = Resize(pair, "", t)',
}


@pytest.mark.parametrize("off", [[], ["all"]], ids=str)
@pytest.mark.parametrize("precision", ["fp16", "bf16", "mixed"])
@pytest.mark.parametrize("name", DECISIONS)
def test_what_decides_a_size_or_an_index_keeps_its_type(name, precision, off):
    inputs = {"x": np.float32([[2.0001, 3.0001]]), "ids": np.float32([2049, 0.5]), "pair": [4]}
    weights = {"w": np.eye(2, dtype="float32"), "rows": np.arange(2100), "most": np.array(9)}
    weights |= {"zero": np.array(0), "one": np.array(1)}
    case = model(inputs | {"yes": np.array(True)}, DECISIONS[name], weights=weights)
    checked(case, 1e-2, precision=precision, disable_passes=off)


@pytest.mark.parametrize(
    ("body", "target", "expected"),
    [
        (LENGTH, "ascend910b2", "float32"),
        (LENGTH, "ascend310p3", "float16"),
        ("y = Cast<to=7>(d)", "ascend910b2", "float16"),
        (THRESHOLD, "ascend910b2", "float16"),
    ],
    ids=["a size", "no float32 cube", "an index", "a threshold"],
)
def test_only_a_size_keeps_the_cube_in_float32(body, target, expected):
    weights = {"w": [2, 2], "zero": np.array(0), "one": np.array(1)}
    proto, _ = model({"x": [1, 2]}, "d = MatMul(x, w);" + body, weights=weights)
    row = build(proto, precision="fp16", target=target).row("d")
    assert (row["engine"], row["dtype"]) == ("aicore", expected)


@pytest.mark.parametrize("size", [4, 4096], ids=["folded", "recipe"])
@pytest.mark.parametrize(("precision", "largest"), [("fp16", 65504), ("bf16", 3.3895314e38)])
def test_only_an_infinite_constant_is_infinite(precision, largest, size):
    mask = np.resize(np.float32([np.finfo("float32").min, -np.inf, 1, 0]), size)
    proto, _ = model({"x": [size]}, "y = Add(x, mask)", weights={"mask": mask})
    built = build(proto, precision=precision)
    result = built.run({"x": np.zeros(size, "float32")})["y"]
    np.testing.assert_allclose(result[:4], [-largest, -np.inf, 1, 0], rtol=1e-6)
    assert built.summary.weight_bytes == 2 * size


def test_a_body_is_lowered_and_keeps_the_types_of_its_ports():
    body = "y = Loop<body = b (int64 i, bool c, float[4, 8] h) => (bool c, float[4, 8] o)"
    body += '{ m = MatMul(h, w) o = Tanh(m) }>(n, "", x)'
    case = model({"x": [4, 8]}, body, weights={"w": [8, 8], "n": np.array(2)})
    built = checked(case, 2e-2, precision="fp16", target="ascend310p3")
    assert [task.engine for task in built.plan.tasks[0].bodies[0].tasks] == ["aicore"]


@pytest.mark.parametrize("seed", range(150))
def test_random_graph_stays_close_in_every_precision(seed):
    proto, inputs = random_model(seed)
    precision, tolerance = [("fp16", 1e-2), ("mixed", 1e-2), ("bf16", 8e-2)][seed % 3]
    for options in {}, random_options(proto, seed):
        outputs = build(proto, precision=precision, **options).run(inputs)
        assert_same(outputs, run_ort(proto, inputs), tolerance, tolerance)
