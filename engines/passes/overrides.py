"""The precision that the user asks for single nodes. It is a hint, so no rewrite crosses it."""

from collections.abc import Callable, Iterator, Sequence

from engines.ir.graph import Graph
from engines.ir.source import SourceGraph, SourceNode
from schemas.options import Options
from schemas.problems import Fault, strangers

DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
KEEP, FOLLOW = "keep", "follow"
"""What a hint may ask beside a type: the graph's own type, or that of the node's inputs."""


def override_faults(
    graph: SourceGraph, options: Options, known_ops: Callable[[], Sequence[str]]
) -> Iterator[Fault]:
    if options.node_precision:
        names = {node.name for node in graph.nodes}
        for name, nearest in strangers(options.node_precision, names):
            message = f"node_precision names '{name}', and there is no such node."
            yield Fault(code="unknown_node", message=message + nearest)
    lists = options.mixed_precision_list
    ops = _ops_in(graph) if options.op_precision or lists else set()
    for name, nearest in strangers(options.op_precision, ops):
        message = f"op_precision names '{name}', and no node of the graph has that op."
        yield Fault(code="unmatched_override", message=message + nearest)
    if lists is None:
        return
    if options.precision != "mixed":
        message = "mixed_precision_list has no effect unless precision is 'mixed'. Set it so."
        yield Fault(code="invalid_option", message=message)
    # One list serves many models, so it may name ops that this one lacks.
    ops.update(known_ops())
    edits = lists.white, lists.black, lists.gray
    for name, nearest in strangers((op for each in edits for op in each.add + each.remove), ops):
        message = f"mixed_precision_list names '{name}', and there is no such op."
        yield Fault(code="unmatched_override", message=message + nearest)


def _ops_in(graph: SourceGraph) -> set[str]:
    inner = [_ops_in(body) for node in graph.nodes if node.attrs for body in node.subgraphs()]
    return {node.op for node in graph.nodes}.union(*inner)


def mark_overrides(graph: Graph, sources: Sequence[SourceNode], options: Options) -> None:
    """A node's name counts before its op, and that before the mixed-precision list."""
    by_op: dict[str, str] = {}
    if lists := options.mixed_precision_list:
        by_op |= dict.fromkeys(lists.white.remove + lists.black.remove + lists.gray.add, FOLLOW)
        by_op |= dict.fromkeys(lists.white.add, "float16") | dict.fromkeys(lists.black.add, KEEP)
    by_op |= {name: DTYPES[asked] for name, asked in options.op_precision.items()}
    by_name = {name: DTYPES[asked] for name, asked in options.node_precision.items()}
    if not by_op and not by_name:
        return
    for each in graph.with_bodies():
        for node in each.nodes:
            source = sources[node.origins[0]]
            asked = by_name.get(source.name) or by_op.get(source.op) or by_op.get(node.op.op_name)
            if asked:
                node.hints = node.hints._replace(precision=asked)
