"""Constant folding, dead code and common subexpressions."""

from collections.abc import Hashable

from engines.ir.graph import Graph, Node
from engines.passes.context import Context, Pass, prune, redirect


def _fold_constants(graph: Graph, context: Context) -> None:
    """Inference has worked out the values already; here their nodes go."""
    remaining = []
    for node in graph.nodes:
        if node.outputs[0].constant is None:
            remaining.append(node)
            continue
        for value in node.outputs:
            value.producer = None
        for origin in node.origins:
            context.removed_by[origin] = "fold_constants"
    graph.nodes = remaining


def _remove_dead_code(graph: Graph, context: Context) -> None:
    prune(graph, context, "dead_code")


def keep_dead_code(graph: Graph, context: Context) -> None:
    """Count readers as `dead_code` does, but drop nothing, now or later."""
    read = {*graph.outputs, *(value for node in graph.nodes for value in node.inputs)}
    context.kept.update(node for node in graph.nodes if read.isdisjoint(node.outputs))
    prune(graph, context, "dead_code")


def _merge_common_subexpressions(graph: Graph, context: Context) -> None:
    first_of: dict[Hashable, Node] = {}
    changed = False
    for node in graph.nodes:
        if changed:
            redirect(node)
        if node.op.random or node.bodies or node.hints.engine:
            continue
        inputs = [value and (value.constant or value) for value in node.inputs]
        first = first_of.setdefault((node.op, node.hints, len(node.outputs), *inputs), node)
        # Equality takes -0.0 for 0.0, and repr does not.
        if first is not node and repr(first.op) == repr(node.op):
            changed = True
            for old, new in zip(node.outputs, first.outputs, strict=True):
                old.replacement = new
    if changed:
        prune(graph, context, "common_subexpressions")


fold_constants = Pass(
    "fold_constants", "Replaces nodes whose results are known by constants.", _fold_constants
)
dead_code = Pass("dead_code", "Removes nodes that no output depends on.", _remove_dead_code)
common_subexpressions = Pass(
    "common_subexpressions",
    "Computes once what several nodes compute alike.",
    _merge_common_subexpressions,
)
