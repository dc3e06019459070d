"""A build's ONNX export passes the checker, and gives the simulator's results in ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from engines.exporters.sketch import NotExportable
from tests.engine.random_graphs import random_model, random_options
from tests.engine.test_cases import CASES, arrays
from tests.exporters.exporting import export, export_file
from tests.ops.single_node import real
from tests.passes import texts
from tests.passes.test_quantized import qdq
from tests.support import assert_same, build, graph, node, run_ort

LAYER = graph(
    {"x": [4, 32]},
    [node("fc", "MatMul", "x w"), node("bias", "Add", "fc b"), node("y", "Relu", "bias")],
    "y",
    {"w": real(32, 32), "b": real(32)},
)


def notes(proto):
    return {entry.key.removeprefix("npuforge."): entry.value for entry in proto.metadata_props}


def check(built, feeds, rtol=1e-4, atol=1e-5, **options):
    model = export(built, **options)
    assert_same(run_ort(model, feeds), built.run(feeds), rtol, atol)
    return model


@pytest.mark.parametrize("seed", range(40))
def test_random_graph(seed):
    model, feeds = random_model(seed)
    check(build(model, **random_options(model, seed) if seed % 2 else {}), feeds)


@pytest.mark.parametrize("seed", range(40, 60))
def test_random_graph_in_half_precision(seed):
    model, feeds = random_model(seed)
    precision, step = [("fp16", 2**-10), ("bf16", 2**-7)][seed % 2]
    check(build(model, precision=precision), feeds, 2 * step, step)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_known_trap(path):
    case = json.loads(path.with_suffix(".json").read_text())
    outputs = run_ort(export(build(path.read_text())), arrays(case["inputs"]))
    assert_same(outputs, arrays(case["outputs"]), case["rtol"], case["atol"])


def test_nodes_say_where_they_run():
    built = build(LAYER, pins={"y": "aicpu"}, logic_device_id="0:0:1")
    model = check(built, {"x": real(4, 32)})
    by_name = {proto.name: notes(proto) for proto in model.graph.node}
    assert all("engine" in noted for noted in by_name.values())
    for row in built.rows:
        noted = by_name[row["node"]]
        assert (noted["engine"], noted["kernel"]) == (row["engine"], row["kernel"])
        assert noted["logic_device_id"] == "0:0:1"
    assert notes(model)["target"] == "ascend910b2"


def test_the_export_is_simplified():
    nodes = [
        node("twice", "Add", "c c"),
        node("same", "Identity", "x"),
        node("y", "Mul", "same twice"),
    ]
    model = export(build(graph({"x": [2]}, nodes, "y", {"c": np.float32([1, 2])})))
    assert [proto.op_type for proto in model.graph.node] == ["Mul"]


def test_a_kernel_rounds_only_what_it_stores():
    """The product is beyond float16, and the kernel's result is not."""
    nodes = [node("fc", "MatMul", "x w"), node("y", "Mul", "fc small")]
    constants = {"w": np.full((32, 32), 100, np.float32), "small": np.float32(1 / 64)}
    built = build(graph({"x": [1, 32]}, nodes, "y", constants), precision="fp16")
    feeds = {"x": np.full((1, 32), 100, np.float32)}
    model = check(built, feeds, 0, 0)
    assert (built.run(feeds)["y"] == 5000).all()
    assert max(model.graph.initializer, key=onnx.TensorProto.ByteSize).data_type == 10

    plain = export(built, rounding="op")
    types = {value.name: value.type.tensor_type.elem_type for value in plain.graph.value_info}
    (product,) = (proto for proto in plain.graph.node if proto.op_type == "MatMul")
    assert types[product.output[0]] == onnx.TensorProto.FLOAT16


def test_a_concat_that_takes_no_task_is_a_node_again():
    nodes = [node("a", "MatMul", "x w"), node("b", "MatMul", "z w"), node("c", "MatMul", "v w")]
    nodes += [node("ab", "Concat", "a b", attrs={"axis": 1}), node("t", "MatMul", "ab w")]
    nodes += [node("abc", "Concat", "ab c", attrs={"axis": 1}), node("y", "MatMul", "abc w")]
    shapes = {"x": [1, 2, 32], "z": [1, 3, 32], "v": [1, 1, 32]}
    built = build(graph(shapes, nodes, "y t", {"w": real(32, 32, times=0.2)}))
    assert [built.row(name)["engine"] for name in ("ab", "abc")] == ["local"] * 2
    model = check(built, {name: real(*shape) for name, shape in shapes.items()})
    joins = [proto for proto in model.graph.node if proto.op_type == "Concat"]
    assert [(len(proto.input), notes(proto)["engine"]) for proto in joins] == [(2, "local")] * 2


def test_a_lowered_input_saturates():
    built = build(graph({"x": [5]}, [node("y", "Neg", "x")], "y"), precision="fp16")
    check(built, {"x": np.float32([1e9, -1e9, np.inf, np.nan, 0.1])}, 0, 0)


DECODER = """<ir_version: 10, opset_import: ["": 18]>
layer (float[1, 2, 4, 8] x, float[4, 8] cos, float[4, 8] sin, bool[4, 4] seen)
=> (float[1, 2, 4, 8] y)
<float two = {2}, float tiny = {1e-5}, float hidden = {-1e9}, float root = {1.4142135},
 float one = {1}, float half = {0.5}, int64[1] last = {-1}, int64[1] start = {0},
 int64[1] middle = {4}, int64[1] end = {8}, float[8] gain = {1, 2, 3, 4, 1, 2, 3, 4}> {
    square = Pow(x, two)
    mean = ReduceMean(square, last)
    safe = Add(mean, tiny)
    size = Sqrt(safe)
    unit = Div(x, size)
    normed = Mul(unit, gain)
    first = Slice(normed, start, middle, last)
    second = Slice(normed, middle, end, last)
    negative = Neg(second)
    partners = Concat <axis = -1> (negative, first)
    straight = Mul(normed, cos)
    across = Mul(partners, sin)
    query = Add(straight, across)
    key = Transpose <perm = [0, 1, 3, 2]> (x)
    scores = MatMul(query, key)
    masked = Where(seen, scores, hidden)
    weights = Softmax(masked)
    mixed = MatMul(weights, x)
    scaled = Div(mixed, root)
    curve = Erf(scaled)
    lifted = Add(curve, one)
    doubled = Mul(mixed, lifted)
    gelu = Mul(doubled, half)
    gate = Sigmoid(gelu)
    swish = Mul(gelu, gate)
    y = Mul(swish, x)
}"""


@pytest.mark.parametrize(("opset", "written"), [(None, 23), (18, 18)])
def test_recognised_patterns_are_written_at_any_opset(opset, written):
    built = build(DECODER)
    recognised = {row.get("recognised_as") for row in built.rows}
    assert recognised >= {"RMSNormalization", "RotaryEmbedding", "Attention", "Gelu", "SwiGLU"}
    feeds = {"x": real(1, 2, 4, 8), "cos": real(4, 8), "sin": real(4, 8, seed=1)}
    feeds["seen"] = np.tri(4, dtype=bool)
    assert check(built, feeds, opset=opset).opset_import[0].version == written
    assert_same(built.run(feeds), run_ort(DECODER, feeds), 1e-4, 1e-5)


def test_an_opset_that_lacks_an_op_is_refused_by_node():
    built = build(graph({"x": [1, 2, 3, 4]}, [node("y", "Attention", "x x x")], "y"))
    with pytest.raises(NotExportable, match=r"y: This Attention .* needs opset 23"):
        export(built, opset=21)


@pytest.mark.parametrize("branches", [1, 3])
def test_a_case_becomes_ifs(branches):
    bodies = [
        {"inputs": ["a"], "nodes": [node("b", op, inputs)], "outputs": ["b"]}
        for op, inputs in [("Neg", "a"), ("Add", "a outer"), ("Identity", "outer")][:branches]
    ]
    case = node("y", "Case", "index x", attrs={"branches": bodies})
    built = build(graph({"index": ("int32", []), "x": [2], "outer": [2]}, [case], "y"))
    for index in range(-1, 4):
        check(built, {"index": np.array(index, np.int32), "x": real(2), "outer": real(2, seed=1)})


def test_each_gear_is_a_model():
    source = LAYER | {"inputs": [{"name": "x", "dtype": "float32", "shape": ["n", 32]}]}
    built = build(source, gears=[{"n": 1}, {"n": 8}, {"n": 2}])
    assert notes(check(built, {"x": real(8, 32)}))["gear"] == '{"n": 8}'
    check(built, {"x": real(2, 32)}, gear=2)
    with pytest.raises(NotExportable, match="no gear 3"):
        export(built, gear=3)


def test_a_default_stays_one():
    source = graph({"x": [300], "w": [300]}, [node("y", "Add", "x w")], "y", {"w": real(300)})
    built = build(source)
    check(built, {"x": real(300, seed=1)})
    check(built, {"x": real(300, seed=1), "w": real(300, seed=2)})


def with_placeholder(*shape):
    weight = {"name": "w", "dtype": "float32", "shape": shape, "placeholder": True}
    return graph({"x": [1, shape[0]]}, [node("y", "MatMul", "x w")], "y") | {"constants": [weight]}


def test_placeholder_weights_become_inputs():
    model = export(build(with_placeholder(32, 16)))
    feeds = {"x": real(1, 32), "w": real(32, 16)}
    assert_same(run_ort(model, feeds), {"y": feeds["x"] @ feeds["w"]}, 1e-4, 1e-5)


def test_weights_can_lie_in_a_data_file(tmp_path):
    nodes = [node("h", "MatMul", "x v"), node("y", "MatMul", "h w")]
    built = build(graph({"x": [4, 33]}, nodes, "y", {"v": real(33, 17), "w": real(17, 19)}))
    file = export_file(built)
    (tmp_path / "m.onnx").write_bytes(next(file.chunks("m.data")))
    (tmp_path / "m.data").write_bytes(b"".join(file.data()))
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    feeds = {"x": real(4, 33)}
    (y,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feeds)
    assert_same({"y": y}, built.run(feeds), 1e-4, 1e-4)


def test_a_model_over_2_gb_needs_a_data_file():
    nodes = [node("w", "ConstantOfShape", "shape"), node("y", "MatMul", "x w")]
    built = build(graph({"x": [1, 1 << 15]}, nodes, "y", {"shape": np.array([1 << 15, 1 << 14])}))
    file = export_file(built)
    with pytest.raises(NotExportable, match="data_file"):
        next(file.chunks(None))
    (weight,) = onnx.ModelProto.FromString(next(file.chunks("m.data"))).graph.initializer
    assert {entry.key: entry.value for entry in weight.external_data}["length"] == str(1 << 31)


@pytest.mark.parametrize(
    "body", ["Expand(a, #[2, 4, 4])", "Tile(a, #[2, 1])", "Trilu(a)"], ids=lambda body: body[:4]
)
def test_onnx_runtime_runs_the_moves_of_a_bfloat16_build(body):
    proto, feeds = texts.model({"x": [4, 4]}, f"a = Relu(x); y = {body}")
    check(build(proto, precision="bf16", disable_passes=["all"]), feeds, 0, 0)


def test_a_pad_as_wide_as_the_window_stays_outside_the_pool():
    body = "p = Pad(x, #[0, 0, 2, 0, 0, 0, 0, 0]); y = AveragePool<kernel_shape=[2, 2]>(p)"
    proto, feeds = texts.model({"x": [1, 2, 4, 4]}, body)
    built = build(proto)
    assert "wholly in the padding" in texts.reason(built, "y", "absorb_pads")
    check(built, feeds)


def test_a_stack_of_quantised_weights_has_zero_points_for_each():
    proto, feeds = qdq("y = MatMul(a, b)", (3, 8), (2, 8, 4), 4, -1)
    check(build(proto), feeds)
