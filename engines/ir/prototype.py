"""What an op takes and gives: ports, attributes, subgraph slots and type symbols."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Arity = Literal["required", "optional", "variadic"]
AttributeType = Literal[
    "int", "float", "string", "tensor", "type", "ints", "floats", "strings", "tensors", "opaque"
]


@dataclass(frozen=True, slots=True)
class Port:
    name: str
    type: str
    """A type symbol, the name of a type, or "any"."""
    arity: Arity = "required"
    homogeneous: bool = True
    """False where the entries of a variadic port may differ in type."""
    at_least: int = 1
    """The fewest entries of a variadic port."""


@dataclass(frozen=True, slots=True)
class Attribute:
    name: str
    type: AttributeType
    default: Any = None
    required: bool = False


@dataclass(frozen=True, slots=True)
class SubgraphSlot:
    name: str
    dynamic: bool = False
    """A dynamic slot holds a list of graphs, and a static one exactly one."""
    required: bool = True


@dataclass(frozen=True, slots=True)
class Prototype:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    attributes: tuple[Attribute, ...] = ()
    subgraphs: tuple[SubgraphSlot, ...] = ()
    types: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The types that each symbol allows."""

    def check_ports(self, inputs: Sequence[str], outputs: Sequence[str]) -> Iterator[str]:
        """Say which of a node's tensor names are missing or surplus."""
        for side, ports, names in ("input", self.inputs, inputs), ("output", self.outputs, outputs):
            if len(names) > len(ports) and not (ports and ports[-1].arity == "variadic"):
                listed = ", ".join(port.name for port in ports) or "none"
                yield f"{self.name} has {len(ports)} {side}s ({listed}), but got {len(names)}."
            for index, port in enumerate(ports):
                if port.arity == "required" and not (index < len(names) and names[index]):
                    yield f"{self.name} needs its {side} '{port.name}', at position {index}."
                elif port.arity == "variadic" and len(names) - index < port.at_least:
                    yield f"{self.name} needs at least {port.at_least} of its {side} '{port.name}'."
                elif port.arity == "variadic" and side == "input" and "" in names[index:]:
                    yield f"No entry of {self.name}'s input '{port.name}' may be absent."

    def check_types(self, dtypes: Sequence[str | None]) -> Iterator[str]:
        """Say which inputs have a type that their port does not allow."""
        bound: dict[str, tuple[Port, str]] = {}
        for index, dtype in enumerate(dtypes):
            if dtype is None:
                continue
            port = self.inputs[min(index, len(self.inputs) - 1)]
            allowed = self.types.get(port.type, (port.type,))
            first, expected = bound.setdefault(port.type, (port, dtype))
            if dtype not in allowed and port.type != "any":
                yield (
                    f"Input '{port.name}' of {self.name} is {dtype}, but must be one of "
                    f"{', '.join(allowed)}. Add a Cast."
                )
            elif port.homogeneous and dtype != expected:
                yield (
                    f"Input '{port.name}' of {self.name} is {dtype}, but '{first.name}' is "
                    f"{expected}, and they must agree. Add a Cast."
                )
