"""Puts a source graph's nodes in an order in which they can run."""

from collections.abc import Iterable

from engines.ir.source import SourceGraph
from schemas.problems import Fault


def order_nodes(graph: SourceGraph, faults: list[Fault]) -> list[int]:
    """Positions of nodes, each after its producers. A cycle is reported and cut at one edge."""
    nodes, producers = graph.nodes, _producers(graph, faults)
    order: list[int] = []
    placed = [False] * len(nodes)
    for root, node in enumerate(nodes):
        if placed[root]:
            continue
        for name in node.reads:
            if producers.get(name, -1) >= root:
                break
        else:
            placed[root] = True
            order.append(root)
            continue
        # A depth-first path, on which each node keeps the names that it has yet to look at.
        path = {root: iter(nodes[root].reads)}
        while path:
            index = next(reversed(path))
            for name in path[index]:
                producer = producers.get(name)
                if producer is None or placed[producer]:
                    continue
                if producer not in path:
                    path[producer] = iter(nodes[producer].reads)
                    break
                faults.append(_cycle(graph, reversed(path), producer))
            else:
                path.popitem()
                placed[index] = True
                order.append(index)
    return order


def needed_for(graph: SourceGraph, names: Iterable[str]) -> tuple[set[int], set[str]]:
    """The positions of the nodes, and the tensors, that these tensors are computed from."""
    producers = _producers(graph, [])
    nodes: set[int] = set()
    tensors = set(names)
    pending = list(tensors)
    while pending:
        index = producers.get(pending.pop())
        if index is not None and index not in nodes:
            nodes.add(index)
            tensors.update(graph.nodes[index].reads)
            pending += graph.nodes[index].reads
    return nodes, tensors


def _producers(graph: SourceGraph, faults: list[Fault]) -> dict[str, int]:
    given = {*graph.constants, *(port.name for port in graph.inputs)}
    producers: dict[str, int] = {}
    for index, node in enumerate(graph.nodes):
        for name in node.outputs:
            if name in producers or (name and name in given):
                first = "an input or constant"
                if name in producers:
                    first = f"written by '{graph.nodes[producers[name]].name}'"
                message = f"The tensor '{name}' is already {first}. Give this output another name."
                faults.append(Fault(code="duplicate_tensor", node=node.name, message=message))
            elif name:
                producers[name] = index
    return producers


def _cycle(graph: SourceGraph, path_backwards: Iterable[int], start: int) -> Fault:
    names = [graph.nodes[start].name]
    for index in path_backwards:
        if index == start or len(names) > 8:
            names += [] if index == start else ["..."]
            break
        names.append(graph.nodes[index].name)
    loop = " -> ".join([*names, names[0]])
    message = f"These nodes feed one another in a cycle: {loop}. Cut one edge, or use a Loop."
    return Fault(code="cycle", node=names[0], message=message)
