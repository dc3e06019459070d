"""Control flow, shapes that depend on values, gears, functions and external data."""

import numpy as np
import onnx
import pytest

from engines.ir.codec import encode_tensor
from engines.model.views import summarize
from schemas.problems import InvalidInputs, RunFailed
from tests.support import MemoryBlobs, as_onnx, assert_same, build, faults, graph, node, run_ort

HEAD = '<ir_version: 9, opset_import: ["" : 18, "my" : 1]>'
X = np.array([1, -2, 3, 0], np.float32)


def body(nodes, outputs, inputs=""):
    return {"inputs": inputs.split(), "nodes": nodes, "outputs": outputs.split()}


def test_case_picks_a_branch_and_the_last_is_the_default():
    branches = [body([node("r", op, "a x")], "r", "a") for op in ("Add", "Sub", "Mul")]
    nodes = [node("y", "Case", "i z", attrs={"branches": branches})]
    built = build(graph({"i": ("int32", []), "x": [4], "z": [4]}, nodes, "y"))
    assert len(built.plan.tasks[0].bodies) == 3
    for index, wanted in (0, 3 * X), (1, X), (2, 2 * X * X), (-1, 2 * X * X):
        assert_same(built.run({"i": np.array(index, np.int32), "x": X, "z": 2 * X}), {"y": wanted})


def test_a_constant_condition_folds_away_with_its_invalid_branch():
    attrs = {
        "then_branch": body([node("r", "Neg", "x")], "r"),
        "else_branch": body([node("r", "Squeeze", "x zero")], "r"),
    }
    constants = {"yes": np.array(True), "zero": np.array([0])}
    built = build(graph({"x": [4]}, [node("y", "If", "yes", attrs=attrs)], "y", constants))
    assert [task.bodies for task in built.plan.tasks] == [[]]
    assert_same(built.run({"x": X}), {"y": -X})


GROWING = f"""{HEAD} g (float[4] x, int64 n, bool go) => (float[N] y) {{
    y = Loop(n, go, x) <body = step (int64 i, bool more, float[M] held)
        => (bool again, float[K] next) {{
        again = Identity(more)
        next = Concat<axis = 0>(held, x) }}> }}"""


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_may_change_the_shape_that_it_carries(trips):
    inputs = {"x": X, "n": np.array(trips), "go": np.array(True)}
    assert_same(build(GROWING).run(inputs), run_ort(GROWING, inputs))


def test_a_runaway_loop_ends_at_the_time_limit_and_the_model_carries_on():
    built = build(GROWING.replace("Concat<axis = 0>(held, x)", "Neg(held)"))
    inputs = {"x": X, "n": np.array(2**62), "go": np.array(True)}
    with pytest.raises(RunFailed, match="time limit"):
        built.run(inputs, time_limit_s=0.05)
    assert_same(built.run(inputs | {"n": np.array(2)}), {"y": X})


def test_what_follows_a_value_dependent_shape_stays_on_the_device():
    nodes = [
        node("fixed", "Softmax", "x"),
        node("z", "Hardmax", "fixed"),
        node("idx", "NonZero", "x"),
        node("y", "Cast", "idx", attrs={"to": "float32"}),
    ]
    built = build(graph({"x": [4]}, nodes, "y z"), disable_passes=["all"])
    assert built.row("idx")["engine"] == "aicpu"
    assert "depends on the values" in built.row("idx")["rejected"][0]["reason"]
    assert built.row("y")["engine"] == "vector"
    assert (built.summary.dynamic.caused_by, built.summary.dynamic.kernels) == (
        ["idx"],
        ["idx", "y"],
    )
    offsets = {buffer.name: buffer.offset for buffer in built.plan.buffers}
    assert offsets["idx"] is None and offsets["fixed"] == 0
    assert built.run({"x": X})["y"].tolist() == [[0, 1, 2]]
    assert built.run({"x": 0 * X})["y"].shape == (1, 0)


def test_a_fed_shape_that_does_not_fit_fails_the_run_by_name():
    built = build(graph({"x": [4], "s": ("int64", [2])}, [node("y", "Reshape", "x s")], "y"))
    assert built.run({"x": X, "s": np.array([-1, 2])})["y"].shape == (2, 2)
    with pytest.raises(RunFailed) as failure:
        built.run({"x": X, "s": np.array([3, 2])})
    assert failure.value.faults[0].node == "y"


def test_gears_share_their_weights_and_nothing_is_padded():
    weights = {"w": np.ones((64, 64), np.float32)}
    model = graph({"x": ["batch", 64]}, [node("y", "MatMul", "x w")], "y", weights)
    built = build(model, gears=[{"batch": 8}, {"batch": 1}])
    assert built.summary.weight_bytes == weights["w"].nbytes
    assert built.summary.inputs[0].shape == [8, 64]
    assert summarize(built.program, "0" * 64, 1).inputs[0].shape == [1, 64]
    for batch in 1, 8:
        assert built.run({"x": np.ones((batch, 64), np.float32)})["y"].shape == (batch, 64)
    with pytest.raises(InvalidInputs, match=r"x \[8, 64\].*x \[1, 64\]"):
        built.run({"x": np.ones((3, 64), np.float32)})


def test_outputs_cuts_the_graph_before_what_cannot_compile():
    nodes = [node("a", "Neg", "x"), node("y", "Mystery", "a other")]
    built = build(graph({"x": [4], "other": ["n"]}, nodes, "y"), outputs=["a"])
    assert built.row("y")["removed_by"] == "outputs"
    assert_same(built.run({"x": X}), {"a": -X})


def test_local_functions_take_attributes_and_call_one_another():
    model = f"""{HEAD} g (float[4] x) => (float[4] y) {{
            a = my.Twice<slope = 0.5>(x)
            y = my.Twice(a) }}
        <domain: "my", opset_import: ["" : 18, "my" : 1]>
        Twice <slope: float = 0.25> (p) => (q) {{ t = my.Leak<by = @slope>(p) q = Add(t, t) }}
        <domain: "my", opset_import: ["" : 18]>
        Leak <by> (p) => (q) {{ q = LeakyRelu<alpha: float = @by>(p) }}"""
    built = build(model)
    assert [row["engine"] for row in built.rows] == ["vector", "vector"]
    assert_same(built.run({"x": X}), {"y": np.array([4, -1, 12, 0], np.float32)})


def test_the_far_tail_runs_on_the_host_and_says_so():
    built = build(f"{HEAD} g (float[4] x) => (seq(float[N]) y) {{ y = SequenceConstruct(x, x) }}")
    (row,) = built.rows
    assert row["engine"] == "host_cpu" and "onnx.reference" in row["rejected"][0]["reason"]
    answer = encode_tensor(built.run({"x": X})["y"])
    assert [entry["data"] for entry in answer["data"]] == [X.tolist()] * 2


def test_external_data_arrives_as_blobs_and_never_as_a_path(tmp_path):
    model = as_onnx(f"{HEAD} g (float[4] x) => (float[4] y) {{ y = Mul(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    data, blobs = (tmp_path / "m.onnx").read_bytes(), MemoryBlobs()
    assert [(f.code, f.location) for f in faults(data)] == [("missing_external_data", "w.bin")]
    files = {"w.bin": blobs.add((tmp_path / "w.bin").read_bytes())}
    built = build(data, blobs=blobs, external_data=files)
    assert built.build.blobs == set(files.values())
    assert_same(built.run({"x": X}), {"y": X * X})


def test_zip_map_labels_each_row_as_onnx_runtime_does():
    model = """<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 1]>
        g (float[2,2] x) => (seq(map(string, float)) y) {
            y = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(x) }"""
    inputs = {"x": X.reshape(2, 2)}
    assert encode_tensor(build(model).run(inputs)["y"])["data"] == run_ort(model, inputs)["y"]


def test_an_op_that_nothing_can_run_is_refused_by_the_compile():
    (fault,) = faults("""<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 1]>
        g (int64[2] x) => (string[2] y) {
            y = ai.onnx.ml.CategoryMapper<cats_int64s = [1], cats_strings = ["a"]>(x) }""")
    assert "have a kernel" in fault.message
