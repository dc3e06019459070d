"""How a compile over HTTP grows with the graph, and ONNX Runtime's session creation beside it.

python -m benchmarks.scaling [--nodes 100000]

Memory is what the compile's process gained, and each size gets a new service.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
from onnx import NodeProto, helper

from benchmarks.harness import (
    median_seconds,
    onnxruntime,
    peak_memory,
    print_head,
    print_row,
    warm_service,
)

PEER_NODES = 10_000
"""ONNX Runtime takes minutes over ten times as many."""


def layer(index: int, source: str, result: str) -> NodeProto:
    op = ("MatMul", "Relu", "Softmax")[index % 3]
    return helper.make_node(op, [source, "w"] if op == "MatMul" else [source], [result])


def chain(size: int) -> Iterator[NodeProto]:
    names = ["x", *(f"t{index}" for index in range(size - 1)), "y"]
    return (layer(index, names[index], names[index + 1]) for index in range(size))


def branches(size: int, length: int = 10) -> Iterator[NodeProto]:
    for branch in range(size // length):
        yield helper.make_node("LeakyRelu", ["x"], [f"b{branch}_0"], alpha=branch / size)
        for index in range(1, length):
            yield layer(index, f"b{branch}_{index - 1}", f"b{branch}_{index}")
    ends = [f"b{branch}_{length - 1}" for branch in range(size // length)]
    yield helper.make_node("Concat", ends, ["y"], axis=0)


def many_users(size: int) -> Iterator[NodeProto]:
    names = [*(f"t{index}" for index in range(size)), "y"]
    yield helper.make_node("Softmax", ["x"], ["t0"])
    for index in range(size):
        yield helper.make_node(
            ("MatMul", "Add")[index % 2], [names[index], "t0"], [names[index + 1]]
        )


SHAPES: dict[str, Callable[[int], Iterator[NodeProto]]] = {
    "chain": chain,
    "wide fan": partial(branches, length=1),
    "many branches": branches,
    "one tensor, many users": many_users,
}


def model_of(nodes: Iterator[NodeProto]) -> bytes:
    x, y = (helper.make_tensor_value_info(n, 1, s) for n, s in (("x", [16, 16]), ("y", None)))
    weights = [onnx.numpy_helper.from_array(np.eye(16, dtype=np.float32), "w")]
    graph = helper.make_graph(list(nodes), "scaling", [x], [y], weights)
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def measure(data: bytes, rounds: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    with warm_service("--workers", 1, "--devices", 0) as service, service.client() as client:
        client.compile(model_of(chain(3)))
        (worker,) = (row["pid"] for row in client.workers())
        with peak_memory(worker) as before:
            pass
        with peak_memory(worker) as during:
            taken = median_seconds(lambda: client.compile(data, use_cache=False), rounds)
    return taken, (during[worker] - before[worker]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    nodes = parser.parse_args().nodes
    onnxruntime.set_default_logger_severity(3)
    print_head(
        *("graph", f"{nodes // 10} nodes, s", "peer, s", f"{nodes} nodes, s", "MB"),
        *("times the time", "times the memory"),
    )
    for name, shape in SHAPES.items():
        small = model_of(shape(nodes // 10))
        peer = partial(onnxruntime.InferenceSession, small, providers=["CPUExecutionProvider"])
        beside = median_seconds(peer, 3) if nodes // 10 <= PEER_NODES else ""
        (short, little), (long, much) = measure(small, 3), measure(model_of(shape(nodes)), 1)
        print_row(name, short, beside, long, much, long / short, much / little)


if __name__ == "__main__":
    main()
