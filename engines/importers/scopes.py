"""What a tensor's name means at one place in a source graph."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from engines.ir.graph import NO_HINTS, Graph, Hints, Value


class Broken(Exception):
    """The tensor's fault has been reported, and whatever reads it is passed over."""


@dataclass(slots=True, eq=False)
class Scope:
    """A subgraph has a scope and a graph of its own. What is inlined has only a scope."""

    graph: Graph
    opsets: Mapping[str, int]
    outer: "Scope | None" = None
    """Where other names are looked up. A function's body has none."""
    captures: dict[Value, Value] = field(default_factory=dict)
    """Values of outer graphs, each with the input of `graph` that stands for it."""
    values: dict[str, Value | None] = field(default_factory=dict)
    """None is an input that a function's caller left out."""
    broken: set[str] = field(default_factory=set)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the function that is being expanded."""
    origin: int | None = None
    """The top-level node that all this belongs to."""
    prefix: str = ""
    hints: Hints = NO_HINTS
    depth: int = 0
    repeats: bool = False
    """Whether it lies in the body of a loop."""

    def lookup(self, name: str) -> Value | None:
        """Raises KeyError, or Broken."""
        if name in self.values:
            return self.values[name]
        if name in self.broken:
            raise Broken
        if self.outer is None:
            raise KeyError(name)
        value = self.outer.lookup(name)
        if value is None or self.outer.graph is self.graph:
            return value
        if value not in self.captures:
            self.captures[value] = Value(
                value.name, value.type, None, value.constant, value.partial
            )
        return self.captures[value]

    def names(self) -> Iterator[str]:
        yield from self.values
        if self.outer:
            yield from self.outer.names()
