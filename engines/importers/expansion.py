"""How many nodes a model's own functions expand to, counted before any is made."""

from collections.abc import Iterable, Mapping

from engines.ir.source import SourceFunction, SourceNode
from schemas.limits import Limits
from schemas.problems import Fault


def expanded_count(
    nodes: Iterable[SourceNode], functions: Mapping[str, SourceFunction], max_depth: int
) -> int:
    """A lower bound: subgraphs may fold away, and calls nested too deep are another fault."""
    sizes: dict[str, int] = {}

    def size_of(name: str, depth: int) -> int:
        if name not in sizes and name in functions and depth < max_depth:
            sizes[name] = 0
            sizes[name] = count(functions[name].body.nodes, depth + 1)
        return sizes.get(name, 0)

    def count(body: Iterable[SourceNode], depth: int) -> int:
        return sum(1 + size_of(node.op, depth) for node in body)

    return count(nodes, 0)


def too_many_nodes(limits: Limits) -> Fault:
    message = f"The graph has more than {limits.max_nodes} nodes, which is the limit."
    return Fault(code="too_many_nodes", message=message)
