"""A model means the same as ONNX and as graph JSON."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from engines.ir.dtypes import NUMPY_TYPES, PACKED_BITS, pack
from schemas.problems import InvalidGraph
from tests.engine.random_graphs import random_model
from tests.engine.test_cases import CASES, arrays
from tests.exporters.exporting import to_json, to_onnx
from tests.ops.single_node import real
from tests.support import as_onnx, assert_same, build, graph, node, run_ort


def check(model, feeds):
    """We, and ONNX Runtime, get the original's results from each conversion."""
    document = to_json(model)
    back = to_onnx(document)
    assert_same(build(document).run(feeds), build(model).run(feeds), 0, 0)
    assert_same(run_ort(back, feeds), run_ort(model, feeds), 0, 0)
    return document, back


@pytest.mark.parametrize("seed", range(15))
def test_random_graph(seed):
    document, back = check(*random_model(seed))
    assert to_json(back) == document


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_known_trap(path):
    case = json.loads(path.with_suffix(".json").read_text())
    outputs = run_ort(to_onnx(to_json(path.read_text())), arrays(case["inputs"]))
    assert_same(outputs, arrays(case["outputs"]), case["rtol"], case["atol"])


def patterns(dtype, count):
    """Arbitrary bits; for a float, negative zero and NaNs with payloads among them."""
    size = NUMPY_TYPES[dtype].itemsize
    below = 2 if dtype == "bool" else 2 ** PACKED_BITS.get(dtype, 8)
    raw = np.random.default_rng(count).integers(0, below, (count, size), np.uint8)
    if below == 256:
        raw[0], raw[0, -1] = 0, 0x80
        raw[3::2, -2:] = 0xFF
    return raw.view(NUMPY_TYPES[dtype]).reshape(count)


@pytest.mark.parametrize("dtype", sorted(NUMPY_TYPES.keys() - {"string"}))
def test_constants_keep_their_bits(dtype):
    given = {f"c{count}": patterns(dtype, count) for count in (1, 3, 9, 5001)}
    tensors = [numpy_helper.from_array(array, name) for name, array in given.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in given]
    document = to_json(helper.make_model(helper.make_graph([], "g", [], outputs, tensors)))
    assert "data" in document["constants"][0] or "fnuz" in dtype
    back = {t.name: numpy_helper.to_array(t) for t in to_onnx(document).graph.initializer}
    for name, array in given.items():
        assert (back[name].dtype, bytes(pack(back[name]))) == (array.dtype, bytes(pack(array)))


def test_functions_stay_functions():
    model = """<ir_version: 10, opset_import: ["": 18, "mine": 1]>
        g (float[n] x) => (float16[n] y) {
            h = mine.Leak <slope = 2.0> (x)
            y = mine.Leak.Twice <to = 10> (h)
        }
        <domain: "mine", opset_import: ["": 18]>
        Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
        <domain: "mine.Leak", opset_import: ["": 18, "mine": 1]>
        Twice <to> (a) => (c) {
            b = mine.Leak(a)
            c = Cast <to: int = @to> (b)
        }""".replace('"mine": 1]>\n        g', '"mine": 1, "mine.Leak": 1]>\n        g')
    document = to_json(model)
    assert [function["name"] for function in document["functions"]] == [
        "mine::Leak",
        "mine.Leak::Twice",
    ]
    # As a person would write them.
    document["nodes"][0]["attrs"], document["nodes"][1]["attrs"] = {"slope": 2}, {"to": "half"}
    feeds = {"x": real(5)}
    expected, back = run_ort(model, feeds), to_onnx(document)
    assert_same(build(document, dims={"n": 5}).run(feeds), expected)
    assert_same(run_ort(back, feeds), expected)
    assert back.graph.output[0] == as_onnx(model).graph.output[0]


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["x"]), (4, ["x", "w"])])
def test_an_initializer_is_a_default_from_ir_version_4(ir_version, inputs):
    model = f"""<ir_version: {ir_version}, opset_import: ["": 9]>
        g (float[2] x, float[2] w = {{1, 2}}) => (float[2] y) {{ y = Add(x, w) }}"""
    _, back = check(model, {"x": real(2)})
    assert [port.name for port in back.graph.input] == inputs


def test_hints_and_options_survive():
    nodes = [
        node("y", "LeakyRelu", "h", attrs={"alpha": 2}, engine="aicpu", logic_device_id="0:0:1"),
        node("h", "Neg", "x", stream_label="side"),
    ]
    document = graph({"x": ["n"]}, nodes, "y", options={"dims": {"n": 3}, "target": "ascend910a"})
    document["logic_device_id"] = "0:0:0"
    model = to_onnx(document)
    builds = [
        build(source) for source in (document | {"nodes": nodes[::-1]}, model, to_json(model))
    ]
    assert len({built.build.model_id for built in builds}) == 1
    assert builds[1].row("y")["engine"] == "aicpu"


def test_containers_sparse_and_unknown_ranks_survive():
    model = as_onnx("""<ir_version: 9, opset_import: ["": 18]>
        g (seq(float[]) list, float[1] x) => (float[3] y, bool has) {
            none = Optional <type = float[]> ()
            has = OptionalHasElement(none)
            joined = ConcatFromSequence <axis = 0> (list)
            part = Add(joined, sparse)
            y = Add(part, x)
        }""")
    values, indices = numpy_helper.from_array(np.float32([7]), "sparse"), np.int64([1])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [3])
    model.graph.sparse_initializer.append(sparse)
    feeds = {"list": [real(1), real(2)], "x": real(1)}
    assert_same(run_ort(to_onnx(to_json(model)), feeds), run_ort(model, feeds), 0, 0)
    model.graph.input[1].type.tensor_type.ClearField("shape")
    assert to_json(model)["inputs"][1]["shape"] is None


def test_a_subgraph_may_hand_on_an_outer_tensor():
    branches = {
        slot: {"nodes": [], "outputs": [n]}
        for slot, n in [("then_branch", "a"), ("else_branch", "b")]
    }
    document = graph(
        {"c": ("bool", []), "a": [2], "b": [2]}, [node("y", "If", "c", attrs=branches)], "y"
    )
    feeds = {"c": np.array(False), "a": real(2), "b": real(2, seed=1)}
    assert_same(run_ort(to_onnx(document), feeds), {"y": feeds["b"]})


def test_what_onnx_cannot_hold_is_refused():
    nodes = [node("a", "Neg", "y"), node("y", "LeakyRelu", "a", attrs={"alpha": "steep"})]
    with pytest.raises(InvalidGraph) as refusal:
        to_onnx(graph({"x": [2]}, nodes, "y"))
    assert [fault.code for fault in refusal.value.faults] == ["cycle", "invalid_attribute"]


@pytest.mark.parametrize(
    ("inputs", "options", "code"),
    [("z", {}, "missing_tensor"), ("z", {"dims": {"n": -3}}, "invalid_option")],
)
def test_a_fault_that_hides_an_outputs_type_is_named(inputs, options, code):
    with pytest.raises(InvalidGraph) as refusal:
        to_onnx(graph({"x": ["n"]}, [node("y", "Neg", inputs)], "y", options=options))
    assert [fault.code for fault in refusal.value.faults] == [code]
