"""A bad graph gets all its faults at once, each with the user's node name and the way out."""

import json
import pickle

import numpy as np
import pytest

from engines.compiler import Toolchain, compile_model
from engines.importers.lowering import Lowering
from schemas.graph import Source
from schemas.limits import Limits
from schemas.problems import MAX_FAULTS_OF_A_CODE, InvalidGraph, Unreadable
from tests.support import MemoryBlobs, as_onnx, build, faults, graph, node, toolchain

RELU = graph({"x": [2]}, [node("y", "Relu", "x")], "y")


def test_all_faults_come_together_without_those_that_follow():
    nodes = [
        node("typo", "Rellu", "x"),
        node("follows", "Neg", "typo"),
        node("lost", "Neg", "xx"),
        node("first", "Neg", "x", "twice"),
        node("second", "Abs", "x", "twice"),
        node("p", "Neg", "q"),
        node("q", "Neg", "p"),
        node("types", "Add", "x i"),
        node("shapes", "Add", "x wide"),
        node("attr", "LeakyRelu", "x", attrs={"alfa": 1}),
        node("ports", "Add", "x"),
    ]
    inputs = {"x": [2], "i": ("int32", [2]), "wide": [3], "free": ["batch"]}
    found = {f.code: f for f in faults(graph(inputs, nodes, "follows"), max_stream=1)}
    assert {code: fault.node for code, fault in found.items()} == {
        "unknown_op": "typo",
        "missing_tensor": "lost",
        "duplicate_tensor": "second",
        "cycle": "p",
        "type_mismatch": "types",
        "shape_mismatch": "shapes",
        "unknown_attribute": "attr",
        "wrong_ports": "ports",
        "unknown_option": None,
        "unbound_dimension": None,
    }
    assert "Did you mean 'Relu'?" in found["unknown_op"].message
    assert "Did you mean 'x'?" in found["missing_tensor"].message
    assert "'alpha'" in found["unknown_attribute"].message
    assert "'max_streams'" in found["unknown_option"].message
    assert '{"dims": {"batch": 1}}' in found["unbound_dimension"].message
    assert all(word in found["type_mismatch"].message for word in ("'B'", "int32", "float32"))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"target": "ascend999"}, "unknown_target"),
        ({"exclude_engines": ["vektor"]}, "unknown_engine"),
        ({"disable_passes": ["fold"]}, "unknown_pass"),
        ({"max_streams": 0}, "invalid_option"),
        ({"dims": {"batch": 1}}, "unknown_dimension"),
        ({"shapes": {"z": [2]}}, "unknown_input"),
        ({"shapes": {"x": [3]}}, "shape_mismatch"),
        ({"pins": {"z": "vector"}}, "unknown_node"),
        ({"pins": {"y": "aicore"}}, "pin_refused"),
        ({"exclude_engines": ["vector", "aicpu", "host_cpu"]}, "no_engine"),
        ({"logic_device_id": "0:0"}, "invalid_device_id"),
        ({"outputs": ["nothing"]}, "missing_tensor"),
    ],
)
def test_a_wrong_option_is_named(options, code):
    assert [fault.code for fault in faults(RELU, **options)] == [code]


@pytest.mark.parametrize("unknown", [-1, None])
def test_a_nameless_dimension_asks_for_the_whole_shape(unknown):
    model = graph({"x": [unknown, 2]}, [node("y", "Relu", "x")], "y")
    assert '{"shapes": {"x": [1, 2]}}' in faults(model)[0].message
    assert build(model, shapes={"x": [5, 2]}).summary.outputs[0].shape == [5, 2]


def test_an_attribute_that_became_an_input_says_so():
    model = graph({"x": [2]}, [node("y", "ReduceMean", "x", attrs={"axes": [0]})], "y")
    assert "it is input 1" in faults(model)[0].message
    assert build(model | {"opset": 17}).summary.outputs[0].shape == [1]


def test_a_reshape_must_keep_the_element_count():
    model = graph({"x": [2, 3]}, [node("y", "Reshape", "x s")], "y", {"s": np.array([4, 4])})
    assert "6 elements" in faults(model)[0].message


@pytest.mark.parametrize(
    ("dtype", "data"),
    [("int8", [300]), ("uint8", [-1]), ("int32", [1.5]), ("float16", [1e6]), ("bool", [2]),
     ("float32", ["one"]), ("float32", [None]), ("int64", ["nan"]), ("float32", [1, 2])],
)  # fmt: skip
def test_values_that_do_not_fit_are_refused(dtype, data):
    model = RELU | {"constants": [{"name": "c", "dtype": dtype, "shape": [1], "data": data}]}
    assert [fault.code for fault in faults(model)] == ["invalid_constant"]


def compile_text(data):
    blobs = MemoryBlobs()
    return compile_model(Source(format="json", digest=blobs.add(data)), {}, blobs, toolchain())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_builds_the_same_model(encoding):
    text = json.dumps(RELU, indent=1).replace("\n", "\r\n").replace("float32", "FP32")
    assert compile_text(text.encode(encoding)).model_id == build(RELU).build.model_id


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b'{"inputs": [1,\n]}', "trailing comma"), (b'{"a": 1, "a": 2}', "'a' stands twice")],
)
def test_ambiguous_json_names_the_cause(text, cause):
    with pytest.raises(Unreadable, match=cause):
        compile_text(text)


WHOLE = as_onnx(
    '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) {y = Neg(x)}'
)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(60), "PyTorch checkpoint"),
        (WHOLE.SerializeToString()[:30], "truncated"),
        (b"", "empty"),
    ],
)
def test_a_file_that_is_not_onnx_is_named(data, cause):
    assert cause in faults(data)[0].message


def test_a_terabyte_is_refused_without_being_made():
    nodes = [node("big", "ConstantOfShape", "s"), node("y", "Add", "big x")]
    model = graph({"x": [1]}, nodes, "y", {"s": np.array([1 << 20, 1 << 18])})
    assert [fault.code for fault in faults(model)] == ["too_large"]


def test_limits_are_the_operators_to_set():
    tools = Toolchain(toolchain().catalog, toolchain().targets, Limits(max_nodes=1, max_rank=2))
    two = graph({"x": [2]}, [node("a", "Relu", "x"), node("y", "Relu", "a")], "y")
    deep = graph({"x": [1, 1, 1]}, [node("y", "Relu", "x")], "y")
    assert faults(two, tools=tools)[0].code == "too_many_nodes"
    assert faults(deep, tools=tools)[0].code == "rank_too_high"


def test_a_function_that_calls_itself_is_refused():
    model = """<ir_version: 9, opset_import: ["" : 18, "my" : 1]>
        g (float[2] x) => (float[2] y) { y = my.Again(x) }
        <domain: "my", opset_import: ["" : 18, "my" : 1]> Again (a) => (b) { b = my.Again(a) }"""
    assert faults(model)[0].code == "too_deep"


def doubling_functions(levels):
    head = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'
    functions = [f"{head} F0 (a) => (b) {{ b = Neg(a) }}"]
    functions += [
        f"{head} F{n + 1} (a) => (b) {{ t = my.F{n}(a) b = my.F{n}(t) }}" for n in range(levels)
    ]
    return f"""<ir_version: 9, opset_import: ["" : 18, "my" : 1]>
        g (float[2] x) => (float[2] y) {{ y = my.F{levels}(x) }} {" ".join(functions)}"""


def test_functions_are_counted_before_they_are_expanded(monkeypatch):
    def limited(count):
        return Toolchain(toolchain().catalog, toolchain().targets, Limits(max_nodes=count))

    assert build(doubling_functions(3), tools=limited(23)).summary.kernels == 1
    monkeypatch.delattr(Lowering, "lower")
    assert faults(doubling_functions(3), tools=limited(22))[0].code == "too_many_nodes"
    assert faults(doubling_functions(30))[0].code == "too_many_nodes"


def test_a_flood_of_one_fault_is_counted_and_hides_no_other():
    nodes = [node(f"n{index}", "Rellu", "x") for index in range(MAX_FAULTS_OF_A_CODE + 500)]
    with pytest.raises(InvalidGraph) as raised:
        build(graph({"x": [2]}, [*nodes, node("y", "Relu", "lost")], "y"))
    for refusal in raised.value, pickle.loads(pickle.dumps(raised.value)):
        *listed, rest, other = refusal.problem().errors
        assert [fault.node for fault in listed] == [each["name"] for each in nodes[:999]]
        assert (rest.code, rest.node, rest.message[:8]) == ("unknown_op", None, "501 more")
        assert (other.code, other.node) == ("missing_tensor", "y")
