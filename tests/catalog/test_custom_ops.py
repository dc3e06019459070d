import json
import shutil

import numpy as np
import pytest

from engines.inspection.support import check_support
from engines.model.kernel_text import kernel_graph_text
from schemas.ops import CheckRequest
from schemas.problems import Refusal, RunFailed
from tests.catalog.workbench import EXAMPLES, Bench, X, call, chain
from tests.support import assert_same, build, faults, graph, node

SILU = json.loads((EXAMPLES / "ops/scaled_silu.json").read_text())


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("examples") / "plugins")
    shutil.copytree(EXAMPLES / "plugins", bench.folder, dirs_exist_ok=True)
    assert not bench.store.refresh().errors
    bench.put("ScaledSiLU", SILU)
    return bench


@pytest.mark.parametrize(("op", "engine"), [("Swish2", "custom"), ("ScaledSiLU", "vector")])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("attrs", [{}, {"beta": 2}])
def test_both_kinds_of_op_take_attributes_and_are_one_kernel(examples, op, engine, dtype, attrs):
    built = examples.build(call(op, attrs, x=(dtype, [1, 4])))
    expected = X / (1 + np.exp(-attrs.get("beta", 1) * X))
    assert_same(built.run({"x": X.astype(dtype)}), {"y": expected.astype(dtype)}, rtol=2e-3)
    assert (built.row("y")["engine"], built.summary.kernels) == (engine, 1)
    assert built.row("y")["op_version"] == examples.store.snapshot.entries[op].version
    assert built.summary.submodels[0].process_engine == ("UDF" if engine == "custom" else "NPU")


def test_a_pin_to_custom_holds_for_both_kinds(examples):
    for op in "Swish2", "ScaledSiLU":
        examples.build(call(op, engine="custom"))
    assert examples.faults(call("Swish2", engine="aicpu"))[0].code == "pin_refused"
    assert examples.faults(call("Swish2"), exclude_engines=["custom"])[0].code == "no_engine"


def test_an_onnx_domain_with_rules_workspace_and_cost(examples):
    model = """<ir_version: 10, opset_import: ["": 21, "com.example": 1]>
        g (float[1, N] x) => (float[1, M] y) { y = com.example.PoolPairs <scale = 2.0> (x) }"""
    built = examples.build(model, dims={"N": 4})
    assert built.run({"x": X})["y"].tolist() == [[-2, 14]]
    (task,) = built.program.gears[0].submodels[0].plan.tasks
    assert task.cost.compute_us == 4 / 4000
    assert [buffer.size for buffer in built.plan.buffers if buffer.kind == "workspace"] == [8]
    assert "the last axis is even" in examples.faults(model, dims={"N": 5})[0].message


def test_support_is_decided_on_types_shapes_and_attributes(examples):
    def check(op, dtype="float32", shape=(2, 4), count=1, **fields):
        inputs = [{"dtype": dtype, "shape": shape}] * count
        return check_support(CheckRequest(op=op, inputs=inputs, **fields), examples.tools)

    pool = "com.example::PoolPairs"
    assert (check(pool).engine, check(pool).outputs[0].shape) == ("custom", [2, 2])
    for answer, reason in [
        (check(pool, "int8"), "Input 'x' of com.example::PoolPairs is int8"),
        (check(pool, shape=[3]), "the last axis is even"),
        (check(pool, attrs={"scale": "big"}), "must be a number"),
        (check("Rellu"), "Did you mean 'Relu'?"),
        (check("MatMul", count=2), "cannot be multiplied"),
        (check("Add", "int64", count=2, engine="vector"), "it computes in int64"),
    ]:
        assert not answer.supported
        assert reason in answer.reasons[0]
    square = {"shape": [4, 4], "count": 2}
    assert check("MatMul", **square).engine == "aicore"
    assert check("MatMul", **square, target="ascend310p3").engine == "aicpu"
    assert check("Shape").engine == "local"
    assert check("ScaledSiLU").engine == "vector"


def test_a_plugin_brings_an_engine(examples):
    model, signal = call("DFT", x=("float32", [1, 64, 1])), np.ones((1, 64, 1), np.float32)
    built = examples.build(model)
    assert built.row("y")["engine"] == "dsp"
    assert [buffer.size for buffer in built.plan.buffers if buffer.kind == "workspace"] == [256]
    assert_same(built.run({"x": signal}), build(model).run({"x": signal}))
    assert built.build.resolved["engines"] != build(model).build.resolved["engines"]
    (refusal, *_) = examples.build(call("DFT", x=("float64", [1, 64, 1]))).row("y")["rejected"]
    assert refusal["engine"] == "dsp"
    assert "the signal is float32" in refusal["reason"]


def test_a_builder_labels_streams(examples):
    nodes = [node("a", "DFT", "x"), node("y", "Relu", "a", stream_label="dsp")]
    built = examples.build(graph({"x": [1, 64, 1]}, nodes, "y"))
    assert [(task.engine, task.stream) for task in built.plan.tasks] == [("dsp", 0), ("vector", 0)]


def test_a_bad_engine_is_named(bench):
    engine = (
        "from npuforge.plugin import *\ncustom_engine(Engine({!r}, 0, {}, KernelBuilder({!r}, {})))"
    )
    relu, failing = "lambda op: op.op_name == 'Relu'", "lambda *_: 1 / 0"
    change = bench.write(
        a=engine.format("first", relu, "lib", failing),
        b=engine.format("second", relu, "lib", failing),
        c=engine.format("third", relu, "aicore", failing),
        d=engine.format("fourth", failing, "other", failing),
    )
    assert change.added == ["engine:first"]
    assert ["already has a builder" in e.message for e in change.errors] == [True, True, False]
    (fault,) = bench.faults(call("Relu"))
    assert "first failed: its cost raised ZeroDivisionError" in fault.message


@pytest.mark.parametrize(
    ("statement", "told"),
    [
        ("raise KeyError('k')", "KeyError: 'k' (plugin.py, line 5)"),
        ("raise SystemExit", "SystemExit"),
        ("return x.astype(np.float64)", "gave float64[1, 4]"),
        ("return x[0]", "gave float32[4]"),
        ("return None", "gave NoneType"),
        ("return x, x", "2 outputs"),
    ],
)
def test_a_wrong_kernel_fails_the_run_with_its_name(bench, statement, told):
    bench.load(f"@custom_op('Bad')\ndef kernel(x):\n    {statement}\n")
    with pytest.raises(RunFailed, match="Bad failed") as failure:
        bench.build(call("Bad")).run({"x": X})
    assert told in str(failure.value)


def test_a_kernel_is_never_folded_and_cannot_spoil_its_inputs(bench):
    bench.load("@custom_op('Bump')\ndef kernel(x):\n    x += 1\n    return x\n")
    nodes = [node("a", "Bump", "w"), node("b", "Bump", "x"), node("y", "Sum", "a b w x")]
    built = bench.build(graph({"x": [1, 4]}, nodes, "y", {"w": X}))
    assert built.row("a")["engine"] == "custom"
    for _ in range(2):
        assert_same(built.run({"x": X}), {"y": 4 * X + 2})


def test_a_signature_gives_optional_and_variadic_inputs_and_typed_attributes(bench):
    bench.load("""
        @custom_op("Rich", outputs=2)
        def kernel(x, bias=10, *rest, flip=False, at: list[int], top=float("inf"), t: np.ndarray):
            y = np.minimum(sum(rest, x + bias), top)[:, list(at)] * t
            return (-y if flip else y), x
    """)
    tensor = {"dtype": "float32", "shape": [], "data": [2]}
    attrs = {"flip": True, "at": [3, 2, 1, 0], "t": tensor}
    rich = node("y", "Rich", "x", "y z", attrs) | {"inputs": ["x", "", "x", "x"]}
    outputs = bench.build(graph({"x": [1, 4]}, [rich], "y z")).run({"x": X})
    assert_same(outputs, {"y": -2 * (3 * X + 10)[:, ::-1], "z": X})
    assert {fault.code for fault in bench.faults(call("Rich"))} == {
        "wrong_ports",
        "missing_attribute",
    }


def test_types_come_from_attributes_and_promotion_and_sizes_from_the_run(bench):
    bench.load("""
        FLOATS = ("float16", "bfloat16", "float32")
        @custom_op("Mix", shape=lambda a, b: [a.shape, (None,)], prototype=Prototype(
            "Mix", (Port("a", "A"), Port("b", "B")), (Port("sum", "P"), Port("positive", "to")),
            (Attribute("to", "type", "int32"),),
            types={"A": FLOATS, "B": FLOATS, "to": ("int8", "int32")}, promotions={"P": ("A", "B")},
        ))
        def kernel(a, b, *, to):
            return a + b, a[a > 0].astype(to)
    """)

    def model(to):
        inputs = {"a": ("float16", [1, 4]), "b": ("bfloat16", [1, 4])}
        return graph(inputs, [node("mix", "Mix", "a b", "s p", {"to": to})], "s p")

    outputs = bench.build(model("int8")).run({"a": X.astype("float16"), "b": X.astype("bfloat16")})
    assert_same(outputs, {"s": 2 * X, "p": np.array([1, 3, 4], np.int8)})
    assert "'positive' would be float32" in bench.faults(model("float32"))[0].message


def test_a_replaced_builtin_shows_in_the_report_at_any_depth(bench):
    with pytest.raises(Refusal, match="replaces_builtin"):
        bench.put("Relu", chain("Neg"))
    bench.put("Relu", chain("Neg", replaces_builtin=True))
    bench.put("Outer", chain("Relu"))
    version = bench.store.snapshot.entries["Relu"].version
    for op in "Relu", "Outer":
        built = bench.build(call(op))
        assert_same(built.run({"x": X}), {"y": -X})
        assert built.row("y")["replaces_builtin"] == ["Relu"]
        assert built.build.resolved["op:Relu"] == version
    assert built.row("y")["uses"] == {"Relu": version}
    bench.store.delete("Relu")
    assert_same(bench.build(call("Outer")).run({"x": X}), {"y": np.maximum(X, 0)})


def test_a_graph_op_takes_a_subgraph(bench):
    otherwise = {"nodes": [node("same", "Identity", "x")], "outputs": ["same"]}
    body = [node("y", "If", "go", attrs={"then_branch": {"ref": "then"}, "else_branch": otherwise})]
    inputs = [{"name": "x", "type": "T"}, {"name": "go", "type": "bool"}]
    bench.put("Maybe", chain("Neg", inputs=inputs, body=body, subgraphs=[{"name": "then"}]))
    then = {"nodes": [node("n", "Neg", "x")], "outputs": ["n"]}
    # The subgraph's x is the caller's, and not the op's input of that name.
    nodes = [node("twice", "Add", "x x"), node("y", "Maybe", "twice go", attrs={"then": then})]
    built = bench.build(graph({"x": [1, 4], "go": ("bool", [])}, nodes, "y"))
    for go in True, False:
        assert_same(built.run({"x": X, "go": np.array(go)}), {"y": -X if go else 2 * X})


@pytest.mark.parametrize(
    ("definition", "code"),
    [
        (chain("Sigmiod"), "unknown_op"),
        (chain("Relu", body=[node("y", "Relu", "z")]), "missing_tensor"),
        (chain("Relu", body=[node("z", "Relu", "x")]), "missing_tensor"),
        (
            chain("Relu", body=[node("y", "Elu", "x", attrs={"alpha": {"ref": "a"}})]),
            "unknown_attribute",
        ),
        (
            chain("Relu", attributes=[{"name": "a", "type": "int", "default": "x"}]),
            "invalid_attribute",
        ),
        (chain("Relu", types={"U": ["float32"]}), "invalid_prototype"),
        (chain("Not"), "type_mismatch"),
        (chain("IsNaN"), "shape_mismatch"),
    ],
)
def test_a_wrong_definition_is_refused_when_it_is_made(bench, definition, code):
    with pytest.raises(Refusal) as refusal:
        bench.put("Wrong", definition)
    assert refusal.value.faults[0].code == code
    assert bench.store.snapshot.generation == 0


def test_the_transformer_library_works_at_any_opset_and_has_its_hook():
    inputs, flat = {"x": [1, 2, 4, 8], "scale": [8], "cos": [1, 4, 4]}, {"x": [1, 4, 8]}
    nodes = [
        node("norm", "RMSNormalization", "x scale"),
        node("turned", "RotaryEmbedding", "norm cos cos"),
        node("mixed", "Attention", "turned turned x"),
        node("y", "SwiGLU", "mixed x"),
    ]
    assert build(graph(inputs, nodes, "y", opset=13)).summary.outputs[0].shape == [1, 2, 4, 8]
    heads = node("y", "Attention", "x x x", attrs={"q_num_heads": -2, "kv_num_heads": 2})
    assert "cannot be negative" in faults(graph(flat, [heads], "y"))[0].message


def test_the_kernel_graph_classes_each_port():
    nodes = [node("h\x1b", "MatMul", "x w"), node("y", "TopK", "h\x1b k", "y at")]
    constants = {"w": np.eye(4, dtype=np.float32), "k": np.array([2])}
    text = kernel_graph_text(build(graph({"x": [1, 4]}, nodes, "y at", constants)).program)
    classes = {line.split()[2]: line.split()[1] for line in text.splitlines() if "[" in line}
    assert classes.items() >= {"x:": "in", "w:": "in", "h\\x1b:": "internal", "y:": "out"}.items()


def test_an_attribute_with_no_type_takes_plain_values(bench):
    bench.load("custom_op('Times')(lambda x, *, k: x * k)")
    assert_same(bench.build(call("Times", {"k": 0.5})).run({"x": X}), {"y": X / 2})
    for odd in {"dtype": "int8", "shape": [], "data": [1]}, 2**70, {"nodes": [], "outputs": []}:
        assert "attribute" in bench.faults(call("Times", {"k": odd}))[0].message


def test_custom_ops_in_a_loop_in_gears_and_after_a_size_that_only_a_run_knows(examples):
    steps = [
        node("h", "Swish2", "carried", attrs={"beta": 0}),
        node("next", "ScaledSiLU", "h", attrs={"beta": 0}),
    ]
    body = {"inputs": ["i", "go", "carried"], "nodes": steps, "outputs": ["go", "next"]}
    nodes = [
        node("loop", "Loop", "trips", attrs={"body": body}) | {"inputs": ["trips", "", "x"]},
        node("keep", "Greater", "x zero"),
        node("kept", "Compress", "loop keep"),
        node("y", "com.example::PoolPairs", "kept"),
    ]
    constants = {"trips": np.array(2), "zero": np.array(0, np.float32)}
    built = examples.build(graph({"x": ["n"]}, nodes, "y", constants), gears=[{"n": 3}, {"n": 4}])
    assert sorted(built.row("loop")["uses"]) == ["ScaledSiLU", "Swish2"]
    assert built.run({"x": np.array([16, -1, 48], np.float32)})["y"].tolist() == [2]
    with pytest.raises(RunFailed, match="the last axis is even"):
        built.run({"x": X[0]})
