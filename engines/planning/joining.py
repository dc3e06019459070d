"""Whether a node can join the kernel that it reads from, and if not, why.

A kernel works tile by tile, so whatever a node reads from inside it must lie in the same tile.
Each result has an *order*, which says how its elements map to the kernel's tiles. Elementwise ops
and views keep the order, a move starts another, and only results of one order can be combined.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from math import prod
from typing import NamedTuple

from engines.backends.engine import Engine
from engines.ir.graph import Node, Value
from engines.ir.op import Op
from engines.ir.types import Shape
from engines.ops.casts import Cast
from engines.ops.indexing import Gather, GatherElements, GatherND
from engines.ops.movement import Concat, Expand, Pad, Slice, Split, Tile, Transpose
from engines.ops.normalization import InstanceNormalization, LayerNormalization, LpNormalization
from engines.ops.pooling import GlobalAveragePool, GlobalMaxPool
from engines.ops.recognised import WideRotaryEmbedding
from engines.ops.reductions import Reduce
from engines.ops.softmax import FlatLogSoftmax, FlatSoftmax, LogSoftmax, Softmax
from engines.ops.transformer import RMSNormalization, RotaryEmbedding
from engines.passes.matching import differing_hint
from schemas.targets import Target

FUSIONS = {
    "fuse_cube_prologue": "Does the transposes, pads and casts before a cube op as it loads.",
    "fuse_cube_epilogue": "Runs the bias, activation and residual after a cube op in its kernel.",
    "fuse_elementwise": "Runs a chain of elementwise ops as one vector kernel.",
    "fuse_reductions": "Runs a norm, softmax, reduction or pool with the vector ops around it.",
    "fuse_moves": "Does gathers, slices and transposes as a vector kernel loads or stores.",
}
MAX_NODES = 32
"""Each op holds a tile in the unified buffer, so a chain cannot grow without end."""
_ROW_BYTES = 8
"""For each element of a row: the row and a result, in float32."""
_OWN_ORDER = 0


class Role(IntEnum):
    """What a node is to a kernel. A kernel has the greatest role among its nodes."""

    STRIDED = 0
    """A move that a load or a store can do."""
    LOAD = 1
    """A move that only a load can do."""
    LANES = 2
    ROWS = 3
    WINDOW = 4
    """Any other vector op. It reads its input from memory."""
    CUBE = 5
    ALONE = 6


_ALONG_AXIS = (Softmax, LogSoftmax, LpNormalization)
_FROM_AXIS = (LayerNormalization, RMSNormalization, FlatSoftmax, FlatLogSoftmax)
_BY_CHANNEL = (GlobalAveragePool, GlobalMaxPool, InstanceNormalization)
_PROLOGUE = (Transpose, Slice, Split, Pad, Expand, Tile, Cast)


@lru_cache(1024)
def _vector_role(kind: type[Op]) -> Role:
    if kind.elementwise or kind in (WideRotaryEmbedding, RotaryEmbedding):
        return Role.LANES
    if kind in (Transpose, Slice, Split):
        return Role.STRIDED
    if kind in (Gather, GatherElements, GatherND, Concat, Expand, Pad, Tile):
        return Role.LOAD
    if issubclass(kind, (Reduce, *_ALONG_AXIS, *_FROM_AXIS, *_BY_CHANNEL)):
        return Role.ROWS
    return Role.WINDOW if kind.unit == "vector" else Role.ALONE


def role_of(node: Node, engine: Engine) -> Role:
    if engine.name not in ("vector", "aicore") or not _planned(node):
        return Role.ALONE
    if engine.name == "aicore":
        return Role.CUBE
    role = _vector_role(type(node.op))
    unknown_axes = isinstance(node.op, Reduce) and not all(v.known for v in node.operands[1:])
    return Role.WINDOW if unknown_axes else role


def _planned(node: Node) -> bool:
    for value in node.inputs + node.outputs:  # noqa: SIM110 (a generator takes twice as long)
        if value and not value.type.planned:
            return False
    return True


class Rows(NamedTuple):
    """What a kernel reduces. Its tiles hold whole rows."""

    shape: Shape
    axes: tuple[int, ...]
    order: Hashable

    @property
    def statistic(self) -> Shape:
        return tuple(1 if axis in self.axes else dim for axis, dim in enumerate(self.shape))


@dataclass(slots=True, eq=False)
class Draft:
    """A kernel that is being put together."""

    engine: Engine
    role: Role
    nodes: list[Node] = field(default_factory=list)
    position: int = 0
    """That of its last node, in whose place it launches."""
    growing: bool = True
    """It takes nodes only until something outside reads from it, which rules out cycles."""
    reads_left: int = 0
    """Reads of its results that are not its own."""
    rows: Rows | None = None
    moves: bool = False
    is_prologue: bool = True


class Feed:
    """What a node reads from one kernel."""

    __slots__ = ("draft", "inlined", "sole", "values")

    def __init__(self, draft: Draft, values: list[Value]) -> None:
        self.draft = draft
        self.values = values
        self.sole = draft.reads_left == len(values)
        """Whether the kernel stores nothing, once the node is part of it."""
        self.inlined = self.sole and draft.role <= Role.LANES
        """Whether any tile of it can be made on demand."""


class Joining:
    """The rules, for one graph."""

    def __init__(
        self, target: Target, fusions: Collection[str], viewed: dict[Value, Value]
    ) -> None:
        self._longest_row = target.unified_buffer_kib * 1024 // _ROW_BYTES
        self._fusions = fusions
        self._viewed = viewed
        self._orders: dict[Value, Hashable] = {}

    def refusal(
        self, node: Node, role: Role, feed: Feed, joined: Sequence[Feed]
    ) -> tuple[str, str] | None:
        """The fusion that cannot add this kernel to those already `joined`, and the reason."""
        draft = feed.draft
        fusion = _fusion_for(role, draft, joined[0].draft if joined else draft)
        if fusion not in self._fusions:
            return fusion, "it is switched off by disable_passes"
        hints = draft.nodes[0].hints
        if hints != node.hints:
            hint = differing_hint(hints, node.hints)
            return fusion, f"it and '{draft.nodes[-1].name}' differ in their {hint}"
        if role is Role.ALONE:
            return fusion, "only work on the vector and cube units, of a known size, is fused"
        if draft.role is Role.ALONE:
            return fusion, f"'{draft.nodes[-1].name}' is a kernel by itself, on {draft.engine.name}"
        if reason := self._misfit(node, role, feed, joined):
            return fusion, reason
        if not draft.growing:
            return fusion, f"another kernel needs a result of '{draft.nodes[-1].name}' first"
        taken = sum([len(each.draft.nodes) for each in joined]) if joined else 0
        if taken + len(draft.nodes) >= MAX_NODES:
            return fusion, f"a kernel holds at most {MAX_NODES} ops"
        return None

    def _misfit(self, node: Node, role: Role, feed: Feed, joined: Sequence[Feed]) -> str | None:
        draft, name = feed.draft, feed.values[0].name
        if role is Role.CUBE:
            if draft.role is Role.CUBE:
                return "a kernel holds one cube op"
            if not draft.is_prologue:
                return f"'{name}' is computed, and a cube op only moves and casts as it loads"
            return None if feed.sole else f"'{name}' or a result beside it has other readers"
        if role is Role.WINDOW or type(node.op) is Concat:
            return f"{node.op.op_name} reads its inputs from memory"
        if role is Role.ROWS and draft.role > Role.ROWS:
            return f"it needs whole rows, and the kernel that makes '{name}' has only tiles of them"
        if role is Role.ROWS and (length := self._row_length(node)) > self._longest_row:
            return f"rows of {length} elements do not fit into the unified buffer"
        if feed.inlined:
            fills = any(value.type.size == node.outputs[0].type.size for value in feed.values)
            if joined and joined[0].draft.role is Role.CUBE and fills and not draft.is_prologue:
                return "an epilogue takes one chain"
            return None
        if role is Role.LOAD or (role is not Role.LANES and node.inputs[0] not in feed.values):
            return f"{node.op.op_name} reads '{name}' from memory"
        if joined and (draft.role > Role.LANES or joined[0].draft.role > Role.ROWS):
            return "a kernel holds one cube op, or one set of rows"
        return self._out_of_tile(node, role, feed, joined)

    def _out_of_tile(
        self, node: Node, role: Role, feed: Feed, joined: Sequence[Feed]
    ) -> str | None:
        order, rows = self._order((joined or [feed])[0].values[0]), feed.draft.rows
        whole = node.outputs[0] if role is Role.LANES else node.operands[0]
        for value in feed.values:
            if order is None or self._order(value) != order:
                return f"'{value.name}' is in another order than the tiles of its kernel"
            if value.type.size != whole.type.size:
                shape = (1,) * (whole.rank - value.rank) + value.shape
                if not rows or (whole.shape, shape, order) != (rows.shape, rows.statistic, rows[2]):
                    return f"'{value.name}' would be computed again for each tile that it spans"
        if role is Role.ROWS and rows and rows != self._rows(node, order):
            return "it reduces other rows than the kernel before it"
        return None

    def record(self, node: Node, role: Role, draft: Draft, joined: Sequence[Feed]) -> None:
        """Note what the node does to the draft, before the kernels in `joined` are merged."""
        main = joined[0] if joined and not joined[0].inlined else None
        order = self._order(main.values[0]) if main else _OWN_ORDER
        if role is Role.STRIDED and main:
            # Equal parts of one tensor can be tiled side by side.
            size, source = node.outputs[0].type.size, main.values[0]
            equal = type(node.op) is not Transpose and size and source.type.size % size == 0
            order = (source, node.outputs[0].shape) if equal else node
        elif role is Role.ROWS and self._row_length(node) > self._longest_row:
            role = Role.WINDOW
        elif role is Role.ROWS:
            draft.rows = self._rows(node, order)
        for value in node.outputs if role is Role.STRIDED else node.outputs[:1]:
            self._orders[value] = order
        draft.role = max(draft.role, role)
        draft.moves |= role <= Role.LOAD
        draft.is_prologue &= isinstance(node.op, _PROLOGUE)
        if type(node.op) is Concat and node.outputs[0].uses > 1:
            # It must be stored, and its producers can write straight into it.
            draft.role = Role.ALONE

    def _order(self, value: Value) -> Hashable:
        return self._orders.get(self._viewed.get(value, value))

    def _row_length(self, node: Node) -> int:
        shape, axes, _ = self._rows(node, None)
        return prod(shape[axis] for axis in axes)

    @staticmethod
    def _rows(node: Node, order: Hashable) -> Rows:
        op, (data, *others) = node.op, node.operands
        if isinstance(op, Reduce):
            axes = op.reduced_axes(data.rank, others[0] if others else None)
        elif isinstance(op, _ALONG_AXIS):
            axes = (op.axis % data.rank,)
        else:
            first = op.axis % data.rank if isinstance(op, _FROM_AXIS) else 2
            axes = tuple(range(first, data.rank))
        return Rows(data.shape, axes, order)


def _fusion_for(role: Role, draft: Draft, main: Draft) -> str:
    if role is Role.CUBE:
        return "fuse_cube_prologue"
    if main.role is Role.CUBE:
        return "fuse_cube_epilogue"
    if Role.ROWS <= max(role, main.role) <= Role.WINDOW:
        return "fuse_reductions"
    return "fuse_moves" if role <= Role.LOAD or draft.moves else "fuse_elementwise"
