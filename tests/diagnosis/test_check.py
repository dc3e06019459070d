"""`check`: every blocker and every fallback in one answer."""

import pytest

from engines.diagnosis.check import check
from tests.diagnosis.models import subject, three_causes
from tests.engine.test_exported_idioms import two_steps
from tests.support import build, faults, graph, node

BETWEEN_HOSTS = {"pins": {"fc1": "host_cpu", "fc2": "host_cpu"}}


def fallen(report):
    return sorted(name for fallback in report.fallbacks for name in fallback.nodes)


@pytest.mark.parametrize("target", ["ascend310p3", "ascend910a", "ascend910b2"])
@pytest.mark.parametrize(
    "options", [{}, {"precision": "fp16"}, {"exclude_engines": ["vector", "aicpu"]}, BETWEEN_HOSTS]
)
def test_it_names_the_fallbacks_that_a_compile_has(target, options):
    report = check(subject(three_causes(), target=target, **options))
    rows = build(three_causes(), target=target, **options).rows
    assert report.ok
    assert {(name, each.engine) for each in report.fallbacks for name in each.nodes} == {
        (row["node"], row["engine"]) for row in rows if row["engine"] in ("aicpu", "host_cpu")
    }


def test_no_blocker_hides_another_or_a_fallback():
    model = three_causes()
    model["inputs"][0]["shape"][0] = "batch"
    model["nodes"][3]["op"] = "Rellu"
    model["nodes"][0]["engine"] = "vector"
    model["nodes"].append(node("soft", "Softmax", "fc2", attrs={"axes": 1}))
    report = check(subject(model, target="ascend310p3"))
    assert not report.ok
    assert {(fault.code, fault.node) for fault in report.blockers} == {
        ("unbound_dimension", None),
        ("unknown_op", "act"),
        ("unknown_attribute", "soft"),
        ("pin_refused", "count"),
    }
    assert fallen(report) == ["fc1", "fc2", "where"]
    assert len(report.assumptions) == 2
    assert report.unchecked == []


def test_a_fault_that_follows_from_a_guess_is_no_blocker():
    nodes = [
        node("mystery", "Shrinkage", "x"),
        node("fc", "MatMul", "mystery w"),
        node("last", "MatMul", "fc w2"),
    ]
    model = graph({"x": [2, 8], "w": [4, 8], "w2": [8, 8]}, nodes, "last")
    report = check(subject(model, target="ascend310p3"))
    assert [fault.node for fault in report.blockers] == ["mystery"]
    assert (report.unchecked, fallen(report)) == (["fc"], ["last"])


def test_it_lists_the_inputs_and_the_sizes_that_are_missing():
    model = """<ir_version: 10, opset_import: ["" : 21]>
        g (float[batch, tokens] x, float[?, 3] y) => (float[batch, tokens] a, float[?, 3] b) {
            a = Relu(x)
            b = Relu(y)
        }"""
    report = check(subject(model, dims={"batch": 2}))
    assert [(each.name, each.shape) for each in report.inputs] == [
        ("x", ["batch", "tokens"]),
        ("y", [None, 3]),
    ]
    assert report.dims == {"batch": 2, "tokens": None}
    assert (report.unbound.dims, report.unbound.shapes) == (["tokens"], ["y"])


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (graph({"x": [100_000, 100_000]}, [node("y", "Relu", "x")], "y"), {}),
        (graph({"x": [2]}, [node("a", "Add", "x b"), node("b", "Relu", "a")], "b"), {}),
        (graph({"x": [2]}, [node("a", "Relu", "nothing")], "a gone"), {}),
        (graph({"x": [2]}, [node("a", "Relu", "x")], ""), {}),
        (graph({"x": [2]}, [node("a", "Relu", "x", engine="gpu")], "a"), {}),
        (three_causes(), {"exclude_engines": ["aicpu", "host_cpu"]}),
        (three_causes(), {"target": "ascend310"}),
        (three_causes(), {"memory_budget": 1}),
        (three_causes(), {"precision": "fp8", "pins": {"fc3": "aicpu"}, "outputs": ["lost"]}),
    ],
)
def test_its_blockers_are_the_faults_of_a_compile(model, options):
    assert check(subject(model, **options)).blockers == faults(model, **options)


def test_a_branch_that_the_sizes_rule_out_is_named_and_is_no_blocker():
    report = check(subject(two_steps("N"), dims={"N": 4}))
    (reason,) = report.ruled_out
    assert report.ok and "/step', Reshape is refused" in reason
    assert check(subject(two_steps("N"), dims={"N": 1})).ruled_out == []
