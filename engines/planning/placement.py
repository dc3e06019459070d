"""Gives each node to the cheapest engine that accepts it, and keeps every refusal."""

from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from engines.backends.engine import Engine, Refused
from engines.ir.graph import Graph, Node
from schemas.problems import Fault, InvalidGraph
from schemas.targets import Target


class Placement(NamedTuple):
    engine: Engine
    refusals: tuple[Refused, ...]


def place(
    graph: Graph, engines: Iterable[Engine], excluded: Collection[str], target: Target
) -> dict[Node, Placement]:
    """Place the nodes of a graph and its bodies. Raises InvalidGraph if any fits nowhere."""
    ranked = sorted(engines, key=lambda engine: engine.rank)
    answers: dict[Hashable, Placement | list[Refused]] = {}
    placements, faults = {}, []
    for each in graph.with_bodies():
        for node in each.nodes:
            inputs = [value and (value.type, value.constant is None) for value in node.inputs]
            key = (node.op, node.hints.engine, *inputs, *[value.type for value in node.outputs])
            answer = answers.get(key)
            if answer is None:
                answer = answers[key] = _choose(node, ranked, excluded, target)
            if isinstance(answer, list):
                faults.append(_unplaced(node, answer))
            else:
                placements[node] = answer
                builder = answer.engine.builder
                if builder and builder.stream_label and node.hints.stream_label is None:
                    node.hints = node.hints._replace(stream_label=builder.stream_label(node))
    if faults:
        raise InvalidGraph(*faults)
    return placements


def _choose(
    node: Node, ranked: Iterable[Engine], excluded: Collection[str], target: Target
) -> Placement | list[Refused]:
    """A list says why no engine takes it."""
    pin = node.hints.engine
    refusals: list[Refused] = []
    for engine in ranked:
        if not engine.has_kernel(type(node.op)):
            if engine.name == pin:
                return [Refused(pin, f"it has no kernel for {node.op.op_name}")]
            if node.op.unit == "host" and engine.name == "aicpu":
                refusals.append(Refused("aicpu", "only onnx.reference has a kernel, on the host"))
        elif pin is not None and engine.name != pin:
            refusals.append(Refused(engine.name, f"the node is pinned to {pin}"))
        elif pin is None and engine.name in excluded:
            refusals.append(Refused(engine.name, "it is excluded by exclude_engines"))
        elif reasons := engine.refusals(node, target):
            if pin is not None:
                return reasons
            refusals += reasons
        else:
            return Placement(engine, tuple(refusals))
    return refusals


def _unplaced(node: Node, refusals: Iterable[Refused]) -> Fault:
    reasons = " ".join(f"{refused.engine}: {refused.reason}." for refused in refusals)
    if node.hints.engine:
        message = (
            f"The node is pinned to an engine that refuses it. {reasons} Change or drop the pin."
        )
        return Fault(code="pin_refused", node=node.name, message=message)
    way_out = " Exclude fewer engines." if "exclude_engines" in reasons else ""
    message = f"No engine takes the node. {reasons}{way_out}"
    return Fault(code="no_engine", node=node.name, message=message)
