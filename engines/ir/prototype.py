"""What an op takes and gives: ports, attributes, subgraph slots and type symbols."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from schemas.ops import Arity as Arity
from schemas.ops import AttributeType as AttributeType

_SIGNED = ("int8", "int16", "int32", "int64")
_WIDENING = ("bool", "uint8", *_SIGNED, "float16", "bfloat16", "float32", "float64")
_PROMOTED_PAIRS = {
    frozenset({"uint8", "int8"}): "int16",
    frozenset({"float16", "bfloat16"}): "float32",
    frozenset({"float64", "complex64"}): "complex128",
}


def promote(first: str, second: str) -> str:
    """The type that holds both, by PyTorch's rules. Raises ValueError where there is none."""
    order, pair = (*_WIDENING, "complex64", "complex128"), frozenset({first, second})
    if first == second:
        return first
    if pair.issubset(order):
        return _PROMOTED_PAIRS.get(pair) or max(pair, key=order.index)
    floats = pair.intersection(_WIDENING[-4:])
    if floats and pair & {"uint16", "uint32", "uint64"}:
        return min(floats)
    raise ValueError(f"no type holds both {first} and {second}")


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


def port_at(ports: Sequence[Port], index: int) -> Port:
    """The last port stands for all further entries, since only it can be variadic."""
    return ports[min(index, len(ports) - 1)]


@dataclass(frozen=True, slots=True)
class Prototype:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    attributes: tuple[Attribute, ...] = ()
    subgraphs: tuple[SubgraphSlot, ...] = ()
    types: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The types that each symbol allows. A symbol of no input takes the attribute of its name."""
    promotions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Symbols whose type is the promotion of other symbols' types."""

    def derive(
        self,
        name: str | None = None,
        *,
        without: Iterable[str] = (),
        inputs: Iterable[Port] = (),
        outputs: Iterable[Port] = (),
        attributes: Iterable[Attribute] = (),
        subgraphs: Iterable[SubgraphSlot] = (),
        types: Mapping[str, tuple[str, ...]] | None = None,
    ) -> "Prototype":
        """A copy that lacks the entries named in `without`, and has the others appended."""
        gone = {without} if isinstance(without, str) else set(without)
        added: dict[str, Iterable[Any]] = {
            "inputs": inputs, "outputs": outputs, "attributes": attributes, "subgraphs": subgraphs,
        }  # fmt: skip
        if unknown := gone - {entry.name for part in added for entry in getattr(self, part)}:
            raise ValueError(f"{self.name} has no entry '{min(unknown)}' to remove")
        parts: dict[str, Any] = {
            part: (*(entry for entry in getattr(self, part) if entry.name not in gone), *more)
            for part, more in added.items()
        }
        return replace(self, name=name or self.name, types={**self.types, **(types or {})}, **parts)

    def allowed(self, port: Port) -> tuple[str, ...]:
        """The port's types; ("any",) where it takes all."""
        return self.types.get(port.type, (port.type,))

    def output_types(
        self, dtypes: Sequence[str | None], attrs: Mapping[str, Any], count: int
    ) -> list[str | None]:
        """None where the prototype leaves the type open. Raises ValueError."""
        bound = {port_at(self.inputs, i).type: dtype for i, dtype in enumerate(dtypes) if dtype}
        bound.pop("any", None)
        for attribute in self.attributes:
            if attribute.type == "type" and (dtype := attrs.get(attribute.name, attribute.default)):
                bound.setdefault(attribute.name, dtype)
        for symbol, sources in self.promotions.items():
            if present := [bound[source] for source in sources if source in bound]:
                bound[symbol] = reduce(promote, present)
        types: list[str | None] = []
        for index in range(count):
            port = port_at(self.outputs, index)
            allowed, dtype = self.allowed(port), bound.get(port.type)
            if dtype and port.type in self.types and dtype not in allowed:
                raise ValueError(
                    f"its output '{port.name}' would be {dtype}, but must be one of "
                    f"{', '.join(allowed)}"
                )
            fixed = len(allowed) == 1 and allowed != ("any",) and port.type not in self.promotions
            types.append(dtype or (allowed[0] if fixed else None))
        return types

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
            port = port_at(self.inputs, index)
            allowed = self.allowed(port)
            symbol = f"any {port.name}" if port.type == "any" else port.type
            first, expected = bound.setdefault(symbol, (port, dtype))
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
