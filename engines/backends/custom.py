"""Python custom ops. They run on the host, as user-defined functions."""

import math
from collections.abc import Iterator, Sequence

from engines.backends.engine import Engine, KernelBuilder, requires
from engines.ir.graph import Node, Value
from engines.ir.types import ShapeError, Undecidable
from engines.model.program import Cost
from engines.ops.python import PythonOp, Rule, amount
from engines.timing.costs import host_cost
from schemas.problems import InvalidGraph
from schemas.targets import Target


@requires("the op's own constraints hold")
def own_constraints(node: Node, target: Target) -> Iterator[str]:
    assert isinstance(node.op, PythonOp)
    if unmet := node.op.unmet(node.inputs):
        given = ", ".join(map(str, node.operands))
        yield f"{node.op.op_name} needs that {' and that '.join(unmet)}, and it is given {given}"


def custom_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    match nodes:
        case [Node(op=PythonOp() as op) as node] if rule := type(op).declaration().cost:
            return Cost(target.launch_us, _ask(op, rule, node, target))
    return host_cost(nodes, moved, target)


def custom_workspace(nodes: Sequence[Node], target: Target) -> int:
    match nodes:
        case [Node(op=PythonOp() as op) as node] if rule := type(op).declaration().workspace:
            return math.ceil(_ask(op, rule, node, target))
    return 0


def _ask(op: PythonOp, rule: Rule, node: Node, target: Target) -> float:
    try:
        return amount(op.apply(rule, node.inputs, target=target), rule.what)
    except (ShapeError, Undecidable) as error:
        cause = str(error) or f"{rule.what} reads values that come at run time"
        message = f"{op.op_name} cannot be built: {cause}."
        raise InvalidGraph.of("plugin_failed", message, node.name) from error


custom = Engine(
    "custom",
    rank=0,
    has_kernel=lambda kind: kind.unit == "python",
    builder=KernelBuilder("custom", custom_cost, custom_workspace),
    constraints=(own_constraints,),
    process_engine="UDF",
)
