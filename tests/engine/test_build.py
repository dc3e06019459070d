"""Passes, placement, streams and the arena, as the report and the plan show them."""

import numpy as np
import pytest
from onnx import numpy_helper

from engines.model.program import RangeRecord, RecipeRecord
from engines.model.views import describe_plan
from engines.process.registry import ProcessEngine, ProcessEngines, plan_submodel
from engines.toolchain import Toolchain
from tests.support import as_onnx, assert_same, build, faults, graph, node, run_ort, toolchain

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def dense(**hints):
    nodes = [
        node("fc", "MatMul", "x w"),
        node("bias", "Add", "fc b"),
        node("act", "Relu", "bias", **hints),
        node("y", "Add", "act x"),
    ]
    return graph({"x": [4, 8]}, nodes, "y", {"w": floats(8, 8), "b": floats(8)})


def test_each_removed_node_names_its_pass():
    nodes = [
        node("len", "Shape", "x"),
        node("same", "Reshape", "x len"),
        node("one", "Tanh", "same"),
        node("two", "Tanh", "x"),
        node("unread", "Exp", "x"),
        node("y", "Mul", "one two"),
    ]
    model = graph({"x": [2, 3]}, nodes, "y")
    assert {row["node"]: row.get("removed_by") for row in build(model).rows} == {
        "len": "fold_constants",
        "same": "remove_no_ops",
        "one": None,
        "two": "common_subexpressions",
        "unread": "dead_code",
        "y": None,
    }
    assert all(row["engine"] for row in build(model, disable_passes=["all"]).rows)


def test_random_ops_are_neither_folded_nor_merged():
    nodes = [node(name, "RandomUniform", "", attrs={"shape": [16]}) for name in "ab"]
    built = build(graph({}, [*nodes, node("y", "Sub", "a b")], "y"))
    assert built.run({})["y"].any()


def test_a_cube_op_takes_its_bias_activation_and_residual():
    built = build(dense())
    assert {(row["engine"], row["kernel"]) for row in built.rows} == {("aicore", "fc+bias+act+y")}
    assert (built.summary.kernels, built.summary.arena_bytes) == (1, 0)


@pytest.mark.parametrize(
    "hint", [{"engine": "vector"}, {"stream_label": "s"}, {"logic_device_id": "0:0:1"}]
)
def test_no_fusion_crosses_what_the_user_asked_for(hint):
    assert build(dense(**hint)).row("act")["kernel"] == "act"


def test_a_fallback_keeps_every_refusal():
    row = build(dense(), target="Ascend310P3", exclude_engines=["aicpu"]).row("fc")
    assert row["engine"] == "host_cpu"
    reasons = {entry["engine"]: entry["reason"] for entry in row["rejected"]}
    assert list(reasons) == ["aicore", "aicpu"]
    assert "float32" in reasons["aicore"] and "float16" in reasons["aicore"]
    assert "exclude_engines" in reasons["aicpu"]


def test_a_pin_overrides_an_exclusion_and_is_still_checked():
    assert build(dense(engine="aicpu"), exclude_engines=["aicpu"]).row("act")["engine"] == "aicpu"
    (fault,) = faults(dense(), target="ascend310p3", pins={"fc": "aicore"})
    assert (fault.code, fault.node) == ("pin_refused", "fc")


def test_a_reshape_is_a_view_and_takes_no_task():
    nodes = [node("a", "Softmax", "x"), node("flat", "Flatten", "a"), node("y", "MatMul", "flat w")]
    built = build(graph({"x": [2, 2, 4]}, nodes, "y", {"w": floats(8, 2)}), disable_passes=["all"])
    assert built.row("flat")["engine"] == "local"
    first, second = built.plan.tasks
    assert first.writes[0] in second.reads


def test_labels_choose_streams_and_implied_events_are_pruned():
    nodes = [
        node("a", "Sin", "x", stream_label="one"),
        node("b", "Cos", "a", stream_label="two"),
        node("c", "Add", "a b", stream_label="three"),
        node("y", "Mul", "c a", stream_label="one"),
    ]
    model = graph({"x": [4]}, nodes, "y")
    tasks = build(model).plan.tasks
    assert [task.stream for task in tasks] == [0, 1, 2, 0]
    assert [task.after for task in tasks] == [[], [0], [1], [2]]
    assert faults(model, max_streams=2)[0].code == "too_many_streams"


def test_a_chain_reuses_the_arena():
    nodes = [node(f"t{i + 1}", "Softmax", f"t{i}") for i in range(20)]
    summary = build(graph({"t0": [16, 16]}, nodes, "t20"), disable_passes=["all"]).summary
    assert summary.arena_bytes == summary.arena_lower_bound_bytes == 2 * 1024


def test_a_long_chain_in_reverse_order_needs_no_recursion():
    nodes = [node(f"t{i + 1}", "Neg", f"t{i}") for i in range(3000)][::-1]
    x = floats(4)
    assert_same(build(graph({"t0": [4]}, nodes, "t3000")).run({"t0": x}), {"t3000": x})


def test_large_chains_run_in_blocks_with_broadcasting():
    nodes = [node("a", "Mul", "x row"), node("b", "Tanh", "a"), node("y", "Add", "b column")]
    inputs = {"x": floats(2, 300, 400), "row": floats(400), "column": floats(2, 300, 1)}
    built = build(graph({k: list(v.shape) for k, v in inputs.items()}, nodes, "y a"))
    a = inputs["x"] * inputs["row"]
    assert_same(built.run(inputs), {"y": np.tanh(a) + inputs["column"], "a": a})


def test_batch_norm_folds_into_a_recipe_over_the_uploaded_bytes():
    model = as_onnx("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[1,16,5,5] x) => (float[1,16,3,3] y) {
            c = Conv(x, w)
            y = BatchNormalization(c, v, v, v, v) }""")
    weights = {"w": floats(16, 16, 3, 3), "v": floats(16) + 2}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    built, inputs = build(model), {"x": floats(1, 16, 5, 5)}
    assert len({row["kernel"] for row in built.rows}) == 1
    assert {RangeRecord, RecipeRecord} <= {type(record) for record in built.program.constants}
    assert len(built.build.program) < weights["w"].nbytes
    assert_same(built.run(inputs), run_ort(model, inputs), atol=1e-5)


def test_the_same_request_gives_the_same_bytes():
    model = dense()
    assert build(model).build.program == build(model, use_cache=False).build.program
    assert build(model).build.model_id != build(model, target="ascend910a").build.model_id


def test_devices_and_the_host_make_submodels_joined_by_timed_transfers():
    model = dense()
    deployment = {
        "deploy_info": [{"flow_node_name": "bias", "logic_device_id": "0:0:1"}],
        "batch_deploy_info": [
            {
                "flow_node_list": ["y"],
                "logic_device_list": "0:0:2~3",
                "redundant_logic_device_list": "0:0:4",
            }
        ],
    }
    whole = build(model)
    split = build(
        model | {"logic_device_id": "0:0:0"}, deployment=deployment, pins={"act": "host_cpu"}
    )
    assert [tuple(submodel.model_dump().values()) for submodel in split.summary.submodels] == [
        ("NPU", "0:0:0", None),
        ("NPU", "0:0:1", None),
        ("HOST_CPU", "0:0:0", None),
        ("NPU", "0:0:2~3", "0:0:4"),
    ]
    assert len(describe_plan(split.program).submodels) == 4
    assert split.summary.estimated_latency_us > 3 * split.program.chip.link_latency_us
    inputs = {"x": floats(4, 8)}
    assert_same(split.run(inputs), whole.run(inputs))


def test_a_process_engine_builds_through_a_replaceable_implementation():
    def on_the_second_device(part, planner):
        part.logic_device_id = "0:0:1"
        return plan_submodel(part, planner)

    engines = ProcessEngines()
    engines["NPU"].implementation = on_the_second_device
    tools = Toolchain(toolchain().catalog, toolchain().targets, toolchain().limits, engines)
    assert build(dense(), tools=tools).summary.submodels[0].logic_device_id == "0:0:1"
    with pytest.raises(ValueError, match="already"):
        engines.register(ProcessEngine("NPU"))
    engines["NPU"].finalize()
    with pytest.raises(RuntimeError, match="not initialized"):
        build(dense(), tools=tools)


@pytest.mark.parametrize("side", [100, 2100])
def test_a_scalar_that_comes_from_a_large_constant_is_right(side):
    nodes = [
        node("big", "ConstantOfShape", "shape"),
        node("ones", "Cos", "big"),
        node("total", "ReduceSum", "ones", attrs={"keepdims": 0}),
        node("y", "Mul", "x total"),
    ]
    built, x = build(graph({"x": [2]}, nodes, "y", {"shape": np.array([side, side])})), floats(2)
    assert built.summary.weight_bytes == 4
    assert_same(built.run({"x": x}), {"y": x * np.float32(side * side)})


def test_a_reset_model_sets_itself_up_again():
    built, inputs = build(dense()), {"x": floats(4, 8)}
    before, runner = built.run(inputs), built.loaded.prepare(0, 0)
    built.loaded.reset()
    assert built.loaded.prepare(0, 0) is not runner
    assert_same(built.run(inputs), before, rtol=0, atol=0)
