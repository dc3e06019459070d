"""Graphs, nodes and values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from engines.ir.constants import MAX_TOUCHED_BYTES, Constant
from engines.ir.dtypes import Array
from engines.ir.op import Op
from engines.ir.types import UNKNOWN, Shape, ShapeError, TensorType, Undecidable


def may_decide_shapes(type: TensorType) -> bool:
    """Indices, or a few numbers of any type."""
    return type.dtype in ("int64", "int32") or type.size <= 64


class Partial(NamedTuple):
    """A few integers, such as a shape, of which those that come at run time are None."""

    type: TensorType
    entries: tuple[int | None, ...]


class Value:
    """A tensor. It is a graph input, a constant, or a node's output."""

    __slots__ = ("constant", "name", "partial", "producer", "replacement", "type", "uses")

    def __init__(
        self,
        name: str,
        type: TensorType,
        producer: "Node | None" = None,
        constant: Constant | None = None,
        partial: Partial | None = None,
    ) -> None:
        self.name = name
        self.type = type
        self.producer = producer
        self.constant = constant
        """Its values, where the compile knows them; a node may still be there to compute them."""
        self.partial = partial
        self.uses = 0
        """Readers, the graph's outputs among them. Exact after dead code is removed."""
        self.replacement: Value | None = None
        """Set by a pass, until the readers have been redirected."""

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def known(self) -> bool:
        """Whether a shape rule may read the values."""
        constant = self.constant
        return (
            constant is not None
            and constant.has_values
            and may_decide_shapes(constant.type)
            and (not constant.inputs or constant.touched_bytes <= MAX_TOUCHED_BYTES)
        )

    def array(self) -> Array:
        """The values, for a shape rule. Raises Undecidable where they come at run time."""
        constant = self.constant
        if constant is None or not self.known:
            raise Undecidable
        return constant.evaluate()

    def ints(self) -> tuple[int, ...]:
        return tuple(map(int, self.array().reshape(-1).tolist()))

    def ints_or_unknown(self) -> tuple[int, ...]:
        """Like `ints`, but values that come at run time are each UNKNOWN."""
        if self.known:
            return self.ints()
        if self.partial:
            return tuple(UNKNOWN if entry is None else entry for entry in self.partial.entries)
        if self.type.size > 4096:
            raise ShapeError(f"'{self.name}' has too many entries to describe a shape")
        return (UNKNOWN,) * self.type.size

    def __str__(self) -> str:
        return str(self.type)

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"


class Hints(NamedTuple):
    """What the user asked for a node. Nodes fuse or merge only where these are equal."""

    engine: str | None = None
    stream_label: str | None = None
    logic_device_id: str | None = None
    redundant_logic_device_id: str | None = None
    precision: str | None = None
    """Set only from the start of the passes until the precision is chosen."""


NO_HINTS = Hints()


class Node:
    """An op applied to values. A subgraph's outer values are the last inputs of its node."""

    __slots__ = ("bodies", "hints", "inputs", "name", "op", "origins", "outputs")
    __match_args__ = ("op", "inputs")

    def __init__(
        self,
        name: str,
        op: Op,
        inputs: list[Value | None],
        origins: tuple[int, ...] = (),
        hints: Hints = NO_HINTS,
    ) -> None:
        self.name = name
        self.op = op
        self.inputs = inputs
        self.outputs: list[Value] = []
        self.origins = origins
        """The positions, in the request, of the top-level nodes that this one does the work of."""
        self.hints = hints
        self.bodies: Sequence[Graph] = ()

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return list(filter(None, self.inputs))

    def __repr__(self) -> str:
        outputs = ", ".join(map(repr, self.outputs))
        inputs = ", ".join(value.name if value else "_" for value in self.inputs)
        return f"{outputs} = {self.op!r}({inputs})"


@dataclass(slots=True, eq=False)
class Graph:
    name: str
    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """Each comes after the producers of its inputs."""
    outputs: list[Value] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    """The user's names stay here, so that passes may replace the values."""
    defaults: dict[str, Constant] = field(default_factory=dict)
    """The values of inputs that a run may leave out."""

    def with_bodies(self) -> Iterator["Graph"]:
        """Every subgraph, innermost first, and then this graph."""
        for node in self.nodes:
            for body in node.bodies:
                yield from body.with_bodies()
        yield self

    def __str__(self) -> str:
        outputs = ", ".join(value.name for value in self.outputs)
        head = f"{self.name}({', '.join(map(repr, self.inputs))}) -> {outputs}"
        return "\n  ".join([head, *map(repr, self.nodes)])
