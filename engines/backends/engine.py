"""An engine declares its constraints once, as the check, the reason and the documentation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engines.ir.graph import Node, Value
from engines.ir.op import Op
from engines.model.program import Cost
from schemas.targets import Target


@dataclass(frozen=True, slots=True)
class Constraint:
    sentence: str
    """What must hold. `{cube_types}` and `{vector_types}` stand for the target's."""
    check: Callable[[Node, Target], Iterator[str]]
    """Yields what is so instead. It may look at the op, at types and at which inputs are constant;
    nodes that agree in those share one answer."""
    applies_to: Callable[[type[Op]], bool]

    def describe(self, target: Target) -> str:
        cube, vector = ", ".join(target.cube_macs), ", ".join(target.vector_types)
        return self.sentence.replace("{cube_types}", cube).replace("{vector_types}", vector)


def requires(
    sentence: str, applies_to: Callable[[type[Op]], bool] = lambda kind: True
) -> Callable[[Callable[[Node, Target], Iterator[str]]], Constraint]:
    return lambda check: Constraint(sentence, check, applies_to)


class Refused(NamedTuple):
    """Why an engine does not take a node."""

    engine: str
    actual: str
    constraint: str | None = None

    @property
    def reason(self) -> str:
        if self.constraint is None:
            return self.actual
        return f"{self.actual}; {self.engine} requires that {self.constraint}"


def _no_workspace(nodes: Sequence[Node], target: Target) -> int:
    return 0


@dataclass(frozen=True, slots=True)
class KernelBuilder:
    """Sizes a kernel's workspace before memory is planned, and costs its task."""

    library: str
    cost: Callable[[Sequence[Node], Sequence[Value], Target], Cost]
    """Takes the kernel's nodes, and the values that it reads from and writes to memory."""
    workspace: Callable[[Sequence[Node], Target], int] = _no_workspace
    stream_label: Callable[[Node], str | None] | None = None
    """Labels the nodes that the user has not. Equal labels share a stream."""
    reads_only_types: bool = False
    """Kernels that agree in ops, wiring, types and which values are constant share one answer."""


@dataclass(frozen=True, slots=True, eq=False)
class Engine:
    name: str
    rank: int
    """Placement takes the lowest that accepts a node."""
    has_kernel: Callable[[type[Op]], bool]
    builder: KernelBuilder | None
    """None for the engine whose nodes need no task."""
    constraints: tuple[Constraint, ...] = ()
    process_engine: str = "NPU"

    def refusals(self, node: Node, target: Target) -> list[Refused]:
        """Every constraint that the node fails."""
        return [
            Refused(self.name, actual, constraint.describe(target))
            for constraint in self.constraints
            if constraint.applies_to(type(node.op))
            and (actual := " and ".join(constraint.check(node, target)))
        ]
