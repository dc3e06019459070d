"""`explain`: causes, costs, and fixes whose savings are real."""

import pytest

from engines.diagnosis.explain import explain
from schemas.diagnosis import UnknownNode
from tests.diagnosis.models import layers, subject, three_causes
from tests.support import build, graph, node


def test_fallbacks_are_grouped_by_cause_with_the_costliest_first():
    answer = explain(subject(three_causes(), target="ascend310p3"))
    products, *others = answer.fallbacks
    assert (products.nodes, products.ops) == (["fc1", "fc2"], {"MatMul": 2})
    (rejected,) = products.rejected
    assert (rejected.engine, "float16" in rejected.constraint) == ("aicore", True)
    assert "float32" in rejected.actual
    assert all(products.cost_us > each.cost_us > 0 for each in others)
    fixes = {each.nodes[0]: each.fix for each in others}
    assert ("int32" in fixes["count"], "Where" in fixes["where"]) == (True, True)
    assert [each.trials for each in others] == [[], []]


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"target": "ascend310p3"}, {"precision"}),
        ({"exclude_engines": ["aicore"]}, {"exclude_engines"}),
        ({"pins": {"fc1": "host_cpu"}}, {"pins"}),
        (
            {"target": "ascend310p3", "exclude_engines": ["aicore"]},
            {"precision", "exclude_engines"},
        ),
        (
            {"target": "ascend310p3", "precision": "fp16", "node_precision": {"fc1": "fp32"}},
            {"node_precision"},
        ),
    ],
)
def test_a_saving_is_that_of_a_build_with_the_option(options, cure):
    answer = explain(subject(three_causes(), **options))
    (fallback,) = (each for each in answer.fallbacks if "fc1" in each.nodes)
    trial = min(fallback.trials, key=lambda each: len(each.options))
    fixed = build(three_causes(), **options | trial.options)
    assert set(trial.options) == cure
    assert fixed.row("fc1")["engine"] == "aicore"
    assert trial.saving_us == pytest.approx(
        build(three_causes(), **options).summary.estimated_latency_us
        - fixed.summary.estimated_latency_us
    )


def test_the_costs_of_a_chain_of_fallbacks_add_up_to_its_latency():
    answer = explain(subject(layers(3), exclude_engines=["aicore", "vector"]), savings=False)
    assert sum(each.cost_us for each in answer.fallbacks) == pytest.approx(answer.latency_us, 0.01)
    assert answer.advice == []


def test_one_node_says_why_it_has_its_engine_and_its_kernel():
    nodes = [
        node("fc", "MatMul", "x x"),
        node("act", "Relu", "fc"),
        node("apart", "Neg", "act", stream_label="side"),
        node("unused", "Abs", "x"),
    ]
    source = subject(graph({"x": [32, 32]}, nodes, "apart"))
    assert explain(source, "act").fused_with == ["fc"]
    assert any("Not fused" in why and "label" in why for why in explain(source, "apart").why)
    assert explain(source, "unused").why == ["It does not run: dead_code removed it."]
    with pytest.raises(UnknownNode, match="Did you mean 'apart'"):
        explain(source, "appart")


def test_a_node_that_follows_its_neighbours_to_the_host_says_so():
    answer = explain(subject(three_causes(), pins={"fc1": "host_cpu", "fc2": "host_cpu"}))
    (moved,) = (each for each in answer.fallbacks if "act" in each.nodes)
    assert (moved.engine, "between nodes on the host" in moved.cause) == ("host_cpu", True)
    assert {"pins": {}} in [trial.options for trial in moved.trials]
