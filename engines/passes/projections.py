"""Products of one tensor with several weights are one product with the weights side by side."""

from collections.abc import Hashable, Sequence

from engines.ir.graph import Graph, Node, Value
from engines.ops.integer_products import MatMulInteger
from engines.ops.matmul import Gemm, MatMul
from engines.ops.movement import Concat, Split
from engines.passes.context import Context, Pass, prune, redirect
from engines.passes.matching import would_fall_back
from engines.passes.rewriting import Builder

_NAME = "merge_projections"
_FARTHEST = 64
"""Nodes between siblings. One that is needed much later would hold its memory until then."""
_MOST_SIBLINGS = 4
"""Each brings an epilogue, and all of those must fit into one kernel."""
_SINGLE = ((), (1,), (1, 1))


def _per_column_input(node: Node) -> int:
    """The position of the bias, or of the weights' zero point."""
    return 2 if isinstance(node.op, Gemm) else 3


def _by_column(node: Node, index: int) -> bool:
    """Whether this input is a constant with an entry for each column of the result."""
    value, columns = node.inputs[index], node.outputs[0].shape[-1]
    if value is None or value.constant is None or index == 0:
        return False
    if index == 1:
        return value.rank == 2
    return value.shape == (columns,) and index == _per_column_input(node)


def _family(node: Node, context: Context) -> Hashable:
    """What siblings have in common, or None for a node that is no projection."""
    result = node.outputs[0]
    if type(node.op) not in (MatMul, Gemm, MatMulInteger) or node.hints.engine or result.constant:
        return None
    if not result.type.static or not result.rank or not result.type.size or node in context.kept:
        return None
    if not _by_column(node, 1):
        return None
    parts: list[Hashable] = []
    for index, value in enumerate(node.inputs):
        if value and _by_column(node, index):
            parts.append(value.dtype)
        elif value and index == _per_column_input(node) and value.shape not in _SINGLE:
            return None
        else:
            parts.append(value and (value.constant or value))
    return node.op, node.hints, *parts


def _merge(siblings: Sequence[Node], context: Context) -> list[Node]:
    first = siblings[0]
    build = Builder(first, context, _NAME)
    inputs: list[Value | None] = list(first.inputs)
    for index in range(len(inputs)):
        if _by_column(first, index):
            axis = 0 if isinstance(first.op, Gemm) and first.op.transB else -1
            inputs[index] = build(Concat(axis), *(node.inputs[index] for node in siblings))
    widths = build.constant([node.outputs[0].shape[-1] for node in siblings], "int64")
    split = Split(-1, output_count=len(siblings))
    parts = build.outputs(split, [build(first.op, *inputs), widths], len(siblings))
    for node, part in zip(siblings, parts, strict=True):
        node.outputs[0].replacement, part.name = part, node.outputs[0].name
    product, splitting = build.made
    product.origins = tuple(sorted({origin for node in siblings for origin in node.origins}))
    splitting.origins = ()
    return build.made


def _merge_projections(graph: Graph, context: Context) -> None:
    groups: list[list[Node]] = []
    growing: dict[Hashable, tuple[int, list[Node]]] = {}
    for position, node in enumerate(graph.nodes):
        if node.op.unit != "cube":
            continue
        family = _family(node, context)
        if family is None:
            growing.clear()
            continue
        start, group = growing.get(family, (position, []))
        if not group or position - start > _FARTHEST or len(group) == _MOST_SIBLINGS:
            groups.append(group := [])
            growing[family] = position, group
        group.append(node)
    merged: dict[Node, Sequence[Node]] = {}
    for group in groups:
        if len(group) > 1 and (objection := would_fall_back(group[0], context)):
            Builder(group[0], context, _NAME).near_miss(group, objection)
        elif len(group) > 1:
            merged |= dict.fromkeys(group, ())
            merged[group[0]] = _merge(group, context)
    if merged:
        graph.nodes = [made for node in graph.nodes for made in merged.get(node, (node,))]
        for node in graph.nodes:
            redirect(node)
        prune(graph, context, _NAME)


merge_projections = Pass(
    _NAME, "Makes one product of those that apply weights to the same tensor.", _merge_projections
)
