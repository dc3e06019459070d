"""A graph as the user wrote it: names, not yet checked, sorted or typed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from engines.ir.constants import Constant
from engines.ir.graph import NO_HINTS, Hints


@dataclass(frozen=True, slots=True)
class AttributeRef:
    """In a function's body: the value of one of the function's own attributes."""

    name: str


class SourceInput(NamedTuple):
    name: str
    dtype: str | None = None
    """None in a subgraph or function, where the caller decides."""
    shape: Sequence[int | str | None] | None = None


@dataclass(slots=True, eq=False)
class SourceNode:
    name: str
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attrs: Mapping[str, Any]
    """Numbers, strings, Constants, SourceGraphs, tuples of those, and AttributeRefs."""
    hints: Hints = NO_HINTS

    def subgraphs(self) -> list["SourceGraph"]:
        found = []
        for value in self.attrs.values():
            if isinstance(value, SourceGraph):
                found.append(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], SourceGraph):
                found += [entry for entry in value if isinstance(entry, SourceGraph)]
        return found

    @property
    def reads(self) -> Sequence[str]:
        """Its inputs, and the outer tensors that its subgraphs read."""
        if not (bodies := self.attrs and self.subgraphs()):
            return self.inputs
        return [*self.inputs, *(name for body in bodies for name in body.free_names)]


@dataclass(eq=False, repr=False)
class SourceGraph:
    name: str
    inputs: Sequence[SourceInput]
    constants: Mapping[str, Constant | None]
    """None stands for one whose fault has been reported."""
    nodes: Sequence[SourceNode]
    outputs: Sequence[str]

    @cached_property
    def free_names(self) -> list[str]:
        """The tensors that it reads from the graphs around it."""
        own = {"", *self.constants, *(port.name for port in self.inputs)}
        own.update(name for node in self.nodes for name in node.outputs)
        read = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return [name for name in dict.fromkeys(read) if name not in own]


@dataclass(eq=False)
class SourceFunction:
    """An op that is defined by a graph of other ops."""

    body: SourceGraph
    opsets: Mapping[str, int]
    defaults: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class SourceModel:
    graph: SourceGraph
    opsets: Mapping[str, int]
    """By domain; ONNX's own is ""."""
    functions: Mapping[str, SourceFunction] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
