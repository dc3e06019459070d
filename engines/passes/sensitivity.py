"""Which nodes 16 bits would ruin: those that work on statistics, indices or extreme constants."""

from math import inf

import ml_dtypes

from engines.ir.dtypes import HALF_TYPES, NUMPY_TYPES
from engines.ir.graph import Graph, Node, Value
from engines.ir.op import Op
from engines.ops.casts import Cast, CastLike
from engines.ops.elementwise import Add, Div, Exp, Log, Mul, Pow, Sqrt, Sub
from engines.ops.generators import Range
from engines.ops.matmul import MatMul
from engines.ops.pooling import AveragePool, GlobalAveragePool
from engines.ops.quantization import DynamicQuantizeLinear
from engines.ops.reductions import CumSum, Reduce, ReduceL2, ReduceSumSquare
from engines.ops.softmax import FlatSoftmax, Softmax

FLOATS = HALF_TYPES | {"float32"}
"""The types among which a precision chooses. float64 was asked for on purpose."""
WIDE_INTEGERS = frozenset({"int16", "uint16", "int32", "uint32", "int64", "uint64"})
"""Those with values that a 16-bit float lacks."""
_LONGEST_WAY = 4
"""Nodes that are searched between a sum and the square that it adds up."""
_SUMS = (Reduce, AveragePool, GlobalAveragePool)


def sensitive_nodes(graph: Graph, half: str | None) -> set[Node]:
    """The nodes to run in float32. With no `half` asked for, only sums of squares count.

    What such a node makes is a statistic. So is what is computed from statistics alone, and the
    elementwise node that applies one to an ordinary tensor is the last to need float32.
    """
    sources: set[Node] = set()
    for node in graph.nodes:
        if half:
            sources.update(_lossy(node, half))
        if isinstance(node.op, _SUMS) or (half and isinstance(node.op, Sqrt | Log)):
            sources.update(_squares_summed(node, half))
    if not sources:
        return sources
    statistics: set[Value] = set()
    sensitive = set()
    for node in graph.nodes:
        if node not in sources:
            if statistics.isdisjoint(node.inputs) or not _passes_on(node):
                if _squares_a_sum(node):
                    sensitive.add(node)
                    statistics.update(node.outputs)
                continue
            varying = (v for v in node.inputs if v and not v.constant and v.dtype in FLOATS)
            if not statistics.issuperset(varying):
                if node.op.elementwise:
                    sensitive.add(node)
                continue
        sensitive.add(node)
        statistics.update(value for value in node.outputs if value.dtype in FLOATS)
    return sensitive


def is_outer_product(node: Node) -> bool:
    """A MatMul of depth one, which is how exporters write positions times frequencies."""
    matrices = isinstance(node.op, MatMul) and min(value.rank for value in node.operands) > 1
    return matrices and node.operands[0].shape[-1] == node.operands[1].shape[-2] == 1


def _passes_on(node: Node) -> bool:
    op = node.op
    if op.elementwise or op.unit in ("view", "move"):
        return True
    return isinstance(op, Softmax | FlatSoftmax) or is_outer_product(node)


def _lossy(node: Node, half: str) -> tuple[Node, ...]:
    op = node.op
    if isinstance(op, Cast | CastLike):
        counts = node.operands[0].dtype in WIDE_INTEGERS and node.outputs[0].dtype in FLOATS
        return (node,) if counts else ()
    if op.elementwise:
        for value in node.inputs:
            if value and value.constant and _out_of_range(value, op, half):
                return (node,)
    elif isinstance(op, Reduce | CumSum | Range | DynamicQuantizeLinear):
        return () if op.any_type else (node,)
    elif isinstance(op, Softmax | FlatSoftmax):
        # A score plus a clamped mask can round to -inf, and a row of those gives NaN.
        masking = node.operands[0].producer
        return (masking,) if masking and isinstance(masking.op, Add) else ()
    return ()


def _out_of_range(value: Value, op: Op, half: str) -> bool:
    """A list counts only where it cannot be a mask, and only for what it has that is too large."""
    single = value.type.size == 1
    if value.dtype != "float32" or not (single or isinstance(op, Mul | Div | Sub)):
        return False
    if not value.known:
        return False
    limits, sizes = ml_dtypes.finfo(NUMPY_TYPES[half]), map(abs, value.array().ravel().tolist())
    smallest, largest = float(limits.smallest_normal) if single else 0, float(limits.max)
    return any(0 < size < smallest or largest < size < inf for size in sizes)


def _is_square(node: Node) -> bool:
    """Also the product of two like tensors, which may be one that was computed twice."""
    if not isinstance(node.op, Mul):
        return isinstance(node.op, Pow)
    left, right = node.operands
    return left.type == right.type and not (left.constant or right.constant)


def _squares_a_sum(node: Node) -> bool:
    """The second term of E[x²] - E[x]²."""
    source = node.operands[0].producer if _is_square(node) else None
    return source is not None and isinstance(source.op, Reduce)


def _squares_summed(total: Node, half: str | None) -> list[Node]:
    """A sum (or its root or logarithm), and the ways back to its squares or exponentials."""
    way = _way_to_squares(total.operands[0], half, _LONGEST_WAY)
    if way or isinstance(total.op, ReduceSumSquare | ReduceL2):
        way.append(total)
    return way if half or any(node.outputs[0].dtype in HALF_TYPES for node in way) else []


def _way_to_squares(value: Value, half: str | None, steps: int) -> list[Node]:
    node = value.producer
    if node is None or value.dtype not in FLOATS or not steps:
        return []
    if not node.op.elementwise and node.op.unit not in ("view", "move"):
        return []
    way = [
        each for source in node.operands[:3] for each in _way_to_squares(source, half, steps - 1)
    ]
    return [*way, node] if way or _is_square(node) or (half and isinstance(node.op, Exp)) else []
