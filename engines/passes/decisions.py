"""Which nodes work out a size, an index, an angle or a place, where a near value is wrong."""

from collections.abc import Iterable, Iterator

from engines.ir.dtypes import FLOAT_TYPES
from engines.ir.graph import Graph, Node, Value
from engines.ops.casts import Cast, CastLike
from engines.ops.control import BatchedScan, Loop, Scan
from engines.passes.sensitivity import WIDE_INTEGERS, is_outer_product
from schemas.targets import Target

_SIZE_INPUTS = (
    dict.fromkeys(["ConstantOfShape", "Loop"], slice(1))
    | dict.fromkeys(["MelWeightMatrix", "Range"], slice(None))
    | dict.fromkeys(["AffineGrid", "CenterCropPad", "DFT", "Expand", "OneHot"], slice(1, 2))
    | dict.fromkeys(["Pad", "Reshape", "Split", "Tile", "TopK"], slice(1, 2))
    | dict.fromkeys(["Col2Im", "Resize", "Slice", "Upsample"], slice(1, None))
    | {"MaxUnpool": slice(2, 3), "STFT": slice(1, None, 2)}
)
_PLACE_INPUTS = dict.fromkeys(["GridSample", "MaxRoiPool", "RoiAlign"], slice(1, 2))
_PLACE_INPUTS["OneHot"] = slice(1)
_ABRUPT = frozenset({"Sin", "Cos", "Tan", "Mod", "Equal"})
"""The result may change wholly within one rounding of a large input."""

_Need = tuple[Value | None, bool]
"""A value that must be exact, and whether a size follows from it."""


def deciding_nodes(graphs: Iterable[Graph], target: Target) -> set[Node]:
    """The nodes of a graph and its bodies that keep their types.

    A size is followed back through the cube's ops, where the cube takes their type, unless a
    comparison or a selection lies between. Anything else is followed back to the first of them.
    """
    nodes = [node for graph in graphs for node in graph.nodes]
    pending = [need for node in nodes for need in _needs(node)]
    sources: dict[Value, list[Value | None]] = {}
    for edge, origin in (pair for node in nodes if node.bodies for pair in _crossings(node)):
        sources.setdefault(edge, []).append(origin)
    seen: set[_Need] = set()
    deciding = set()
    while pending:
        value, sizes = need = pending.pop()
        if value is None or need in seen:
            continue
        seen.add(need)
        pending += [(source, sizes) for source in sources.get(value, ())]
        node = value.producer
        if node is None or node.bodies:
            continue
        op = node.op
        follows = sizes and op.unit == "cube" and node.operands[0].dtype in target.cube_macs
        if op.unit == "cube" and not follows and not is_outer_product(node):
            continue
        deciding.add(node)
        rounds = value.dtype in FLOAT_TYPES or isinstance(op, Cast | CastLike)
        for index, source in enumerate(node.inputs):
            if source and index not in op.type_only_inputs:
                pending.append((source, sizes and (rounds or source.dtype not in FLOAT_TYPES)))
    return deciding


def _needs(node: Node) -> Iterator[_Need]:
    op = node.op
    if positions := _SIZE_INPUTS.get(op.op_name):
        yield from ((value, True) for value in node.inputs[positions])
    if isinstance(op, Loop):
        yield node.bodies[0].outputs[0], False
    elif positions := _PLACE_INPUTS.get(op.op_name):
        yield from ((value, False) for value in node.inputs[positions])
    elif op.op_name in _ABRUPT or (
        isinstance(op, Cast | CastLike) and node.outputs[0].dtype in WIDE_INTEGERS
    ):
        yield node.outputs[0], False


def _crossings(node: Node) -> Iterator[tuple[Value, Value | None]]:
    """Values at the edge of a body, each with one that it comes from. Their lists end alike."""
    for body in node.bodies:
        yield from zip(body.inputs[::-1], node.inputs[::-1], strict=False)
        yield from zip(node.outputs[::-1], body.outputs[::-1], strict=False)
        if isinstance(node.op, Loop | Scan | BatchedScan):
            own = body.inputs[: len(body.inputs) - node.op.captured]
            carried = own[1:] if isinstance(node.op, Loop) else own[: -node.op.num_scan_inputs]
            yield from zip(carried, body.outputs, strict=False)
