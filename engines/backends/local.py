"""Nodes that need no task, because their result is a view of their input."""

from collections.abc import Iterator

from engines.backends.engine import Engine, requires
from engines.ir.graph import Node
from schemas.targets import Target


@requires("the sizes are known at compile time")
def planned_sizes(node: Node, target: Target) -> Iterator[str]:
    if not all(value.type.planned for value in (node.operands[0], *node.outputs)):
        yield "it is sized at run time"


@requires("the only inputs beside the data are constants, and there is one output")
def only_a_view(node: Node, target: Target) -> Iterator[str]:
    if any(value.constant is None for value in node.operands[1:]):
        yield "an input is known only at run time"
    if len(node.outputs) > 1:
        yield f"it has {len(node.outputs)} outputs"


local = Engine(
    "local",
    rank=-1,
    has_kernel=lambda kind: kind.unit == "view",
    builder=None,
    constraints=(planned_sizes, only_a_view),
)
