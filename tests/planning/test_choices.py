"""Layouts, streams, islands, order, Concat in place and the memory budget."""

import numpy as np
import pytest

from tests.planning.shapes import CHIP, halves
from tests.support import assert_same, build, faults, graph, node

RNG = np.random.default_rng(0)


def checked(model, **options):
    """A build that gives the results of one with no optimisation."""
    built, plain = build(model, **options), build(model, disable_passes=["all"])
    inputs = {p["name"]: RNG.uniform(-1, 1, p["shape"]).astype(p["dtype"]) for p in model["inputs"]}
    assert_same(built.run(inputs), plain.run(inputs), rtol=1e-4, atol=1e-4)
    return built


def latency(built):
    return built.summary.estimated_latency_us


def test_a_layout_passes_through_a_pool_and_sets_sizes():
    nodes = [
        node("a", "Conv", "x w"),
        node("pool", "MaxPool", "a", attrs={"kernel_shape": [2, 2], "strides": [2, 2]}),
        node("y", "Conv", "pool w"),
    ]
    model = graph({"x": [1, 24, 8, 8]}, nodes, "y", {"w": RNG.random((24, 24, 1, 1), np.float32)})

    def inside(built):
        return [(b.layout, b.size) for b in built.plan.buffers if b.kind == "internal"]

    assert inside(checked(model)) == [("NC1HWC0", 32 * 64 * 4), ("NC1HWC0", 32 * 16 * 4)]
    for options in {"optimize_for": "memory"}, {"disable_passes": ["propagate_layouts"]}:
        assert inside(build(model, **options)) == [("ND", 24 * 64 * 4), ("ND", 24 * 16 * 4)]


def test_one_trans_data_serves_all_readers_where_it_saves_time():
    nodes = [node(f"y{i}", "Conv", f"x w{i}") for i in range(16)]
    outputs = " ".join(f"y{i}" for i in range(16))
    inputs = {"x": [1, 512, 32, 32]} | {f"w{i}": [16, 512, 1, 1] for i in range(16)}
    model = halves(inputs, nodes, outputs)
    built, without = (build(model, **CHIP, disable_passes=p) for p in ([], ["propagate_layouts"]))
    (converter,) = [task for task in built.plan.tasks if task.ops == ["TransData"]]
    assert sum(converter.writes[0] in task.reads for task in built.plan.tasks) == 16
    assert latency(built) < latency(without)
    feeds = {name: RNG.uniform(-1, 1, shape).astype(np.float16) for name, shape in inputs.items()}
    assert_same(built.run(feeds), without.run(feeds), rtol=0, atol=0)


def test_a_chain_keeps_one_stream_and_independent_work_gets_more():
    nodes = [node("a", "MatMul", "x x"), node("b", "Sin", "a", engine="aicpu")]
    chain = build(graph({"x": [64, 64]}, nodes, "b")).summary
    assert (chain.streams, chain.events) == (1, 0)
    nodes = [node("a", "MatMul", "x x"), node("b", "Sin", "z", engine="aicpu")]
    model = graph({"x": [512, 512], "z": [64]}, nodes, "a b")
    built = checked(model)
    assert built.summary.streams == 2
    for options in {"max_streams": 1}, {"optimize_for": "memory"}:
        single = build(model, **options)
        assert single.summary.streams == 1 and latency(single) > latency(built)


def test_the_longest_path_starts_first():
    short = [node(f"s{i}", "Elu", "x", attrs={"alpha": i + 1.0}) for i in range(9)]
    long = [node(f"t{i + 1}", "Softmax", f"t{i}", engine="aicpu") for i in range(3)]
    outputs = " ".join(each["name"] for each in [*short, long[-1]])
    together = checked(graph({"x": [4], "t0": [4]}, short + long, outputs))
    assert latency(together) == pytest.approx(latency(build(graph({"t0": [4]}, long, "t3"))), 0.01)


def between_hosts(side, **hints):
    nodes = [
        node("a", "Sin", "x", engine="host_cpu"),
        node("fc", "MatMul", "a a", **hints),
        node("y", "Cos", "fc", engine="host_cpu"),
    ]
    return graph({"x": [side, side]}, nodes, "y")


def test_a_small_island_moves_to_the_host_and_says_why():
    built = checked(between_hosts(8))
    row = built.row("fc")
    assert (row["engine"], len(built.summary.submodels)) == ("host_cpu", 1)
    assert [r["engine"] for r in row["rejected"]] == ["aicore"]
    assert "us in transfers" in row["rejected"][0]["reason"]
    assert latency(built) < latency(build(between_hosts(8), disable_passes=["move_islands"]))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (between_hosts(512), {}),
        (between_hosts(8, engine="aicore"), {}),
        (between_hosts(8, stream_label="s"), {}),
        (between_hosts(8), {"exclude_engines": ["host_cpu"]}),
    ],
)
def test_an_island_stays_if_it_pays_or_the_user_says_so(model, options):
    assert build(model, **options).row("fc")["engine"] == "aicore"


def swelling_branches():
    """Each branch makes a large tensor and reduces it. The large ones are listed first."""
    nodes = [node(f"big{i}", "MatMul", f"x{i} w") for i in range(6)]
    nodes += [node(f"small{i}", "MatMul", f"big{i} v") for i in range(6)]
    nodes.append(node("y", "Sum", " ".join(f"small{i}" for i in range(6))))
    inputs = {f"x{i}": [16, 16] for i in range(6)} | {"w": [16, 1024], "v": [1024, 16]}
    return graph(inputs, nodes, "y")


BIG = 16 * 1024 * 4


def test_the_order_lowers_the_peak():
    model = swelling_branches()
    assert build(model, disable_passes=["all"]).summary.arena_bytes > 6 * BIG
    for options in {"max_streams": 1}, {"optimize_for": "memory"}:
        assert checked(model, **options).summary.arena_bytes <= BIG + 6 * 1024


def test_a_budget_is_met_or_refused_with_what_is_alive():
    model = swelling_branches()
    fast, least = build(model).summary, build(model, optimize_for="memory").summary.arena_bytes
    assert fast.arena_bytes > least
    assert build(model, memory_budget=fast.arena_bytes).summary == fast
    assert checked(model, memory_budget=least).summary.arena_bytes == least
    (fault,) = faults(model, memory_budget=least - 1000)
    assert fault.code == "over_memory_budget"
    assert "1,000 over" in fault.message and f"({BIG:,} bytes)" in fault.message


def dense_block(batch):
    nodes = [node("c0", "Softmax", "x")]
    for i in range(3):
        nodes.append(node(f"f{i}", "LogSoftmax", f"c{i}", attrs={"axis": 1}))
        nodes.append(node(f"c{i + 1}", "Concat", f"c{i} f{i}", attrs={"axis": 1}))
    return graph({"x": [batch, 3, 5]}, nodes, "c3")


def test_nested_concats_are_written_in_place():
    built = checked(dense_block(1))
    assert [built.row(f"c{i}")["engine"] for i in (1, 2, 3)] == ["local"] * 3
    assert (built.summary.kernels, built.summary.arena_bytes) == (4, 0)
    assert checked(dense_block(2)).row("c3")["engine"] == "vector"


@pytest.mark.parametrize("parts", ["a b", "a a", "a x", "b a b"])
def test_a_part_with_other_uses_stays_right(parts):
    nodes = [
        node("a", "MatMul", "x x"),
        node("b", "MatMul", "a x"),
        node("one", "Concat", parts, attrs={"axis": 0}),
        node("two", "Concat", "b a", attrs={"axis": -2}),
        node("y", "MatMul", "one x"),
        node("z", "MatMul", "two a"),
        node("again", "Neg", "a"),
    ]
    checked(graph({"x": [16, 16]}, nodes, "y z again"))
