"""Groups the nodes that leave the cube and vector units by cause, and words a fix for each."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from engines.backends.engine import Refused
from engines.front_end import FrontEnd
from engines.ir.dtypes import ITEM_BYTES
from engines.ir.graph import Node
from engines.ir.source import SourceNode
from engines.planning.placement import Placement
from schemas.diagnosis import FailedConstraint, Fallback
from schemas.report import FALLBACK_ENGINES

_BETWEEN_HOSTS = "it lies between nodes on the host, and the trips would cost more than it saves"
_TYPE_FIXES = {
    "float32": 'Compile with "precision": "fp16" or "mixed", and verify the result.',
    "bfloat16": 'Compile with "precision": "fp16" and verify the result, or choose a target that '
    "has bfloat16.",
    "float64": "Export the model in float32. A float64 usually comes from a Python or numpy "
    "constant.",
    "int64": "Cast to int32 before these nodes, if the values fit.",
    "string": "Turn text into numbers before the model.",
}


@dataclass(slots=True)
class Cause:
    engine: str
    refusals: Sequence[Refused]
    nodes: list[Node] = field(default_factory=list)

    @property
    def origins(self) -> list[int]:
        return sorted({origin for node in self.nodes for origin in node.origins})

    def describe(self, front: FrontEnd) -> Fallback:
        sources: list[SourceNode] = [front.model.graph.nodes[index] for index in self.origins]
        first = self.nodes[0]
        rejected = failed_constraints(self.refusals) or [
            FailedConstraint(
                engine=unit, constraint=None, actual=f"it has no kernel for {first.op}"
            )
            for unit in ("aicore", "vector")
        ]
        reasons = [f"Not on {refused.engine}: {refused.reason}." for refused in self.refusals]
        return Fallback(
            engine=self.engine,
            cause=" ".join(reasons) or f"The cube and vector units have no kernel for {first.op}.",
            rejected=rejected,
            fix=" ".join(dict.fromkeys(_fixes(first, self.refusals, front))),
            ops=dict(Counter(source.op for source in sources).most_common()),
            nodes=[source.name for source in sources],
        )


def failed_constraints(refusals: Sequence[Refused]) -> list[FailedConstraint]:
    return [
        FailedConstraint(engine=each.engine, constraint=each.constraint, actual=each.actual)
        for each in refusals
    ]


def group_by_cause(placements: Mapping[Node, Placement], front: FrontEnd) -> list[Cause]:
    causes: dict[Hashable, Cause] = {}
    for node, placement in placements.items():
        engine = placement.engine.name
        if engine in FALLBACK_ENGINES and node.origins:
            refusals = tuple(each for each in placement.refusals if each.engine != "local")
            has_no_kernel = node.op.unit in ("scalar", "host")
            if engine == "host_cpu" and _follows_its_neighbours(node, refusals, front):
                refusals, has_no_kernel = (Refused(refusals[-1].engine, _BETWEEN_HOSTS),), False
            key = engine, refusals, node.op.op_name if has_no_kernel else None
            causes.setdefault(key, Cause(engine, refusals)).nodes.append(node)
    return list(causes.values())


def _follows_its_neighbours(node: Node, refusals: Sequence[Refused], front: FrontEnd) -> bool:
    """Whether an engine would have taken it. Its own reason has figures, which no other shares."""
    if node.hints.engine or node.op.unit == "host" or not refusals:
        return False
    last = refusals[-1]
    return last.constraint is None and last.engine not in front.options.exclude_engines


def _fixes(node: Node, refusals: Sequence[Refused], front: FrontEnd) -> Iterator[str]:
    if node.hints.engine:
        yield f"Drop the pin to {node.hints.engine}."
        return
    if refusals and refusals[0].actual == _BETWEEN_HOSTS:
        yield "Fix the other fallbacks to host_cpu, and these nodes return with them."
        return
    for refused in refusals:
        if refused.engine in front.options.exclude_engines:
            yield f"Take {refused.engine} out of exclude_engines."
    if node.outputs[0].constant:
        yield "The result is a constant: take fold_constants, or all, out of disable_passes."
    elif node.op.sized_by_values:
        yield "Keep a fixed size, by masking with Where in place of selecting."
    elif node.bodies:
        yield "Unroll the loop, or fix the condition, when you export the model."
    elif node.op.unit == "host":
        yield f"Register a custom op for {node.op}, or do that work outside the model."
    elif node.op.unit == "scalar":
        yield f'Register a custom op for {node.op}, or cut the graph before it with "outputs".'
    else:
        yield from (_type_fix(node, each, front) for each in refusals if each.constraint)


def _type_fix(node: Node, refused: Refused, front: FrontEnd) -> str:
    target = front.target
    taken = list(target.cube_macs) if refused.engine == "aicore" else target.vector_types
    for value in node.operands + node.outputs:
        if value.dtype not in taken and value.dtype in refused.actual:
            if value.dtype not in ITEM_BYTES:
                return "Use tensors in place of sequences, maps and optionals."
            if value.dtype == "float32" and front.options.precision != "origin":
                return "They are kept in fp32. Name them as fp16 in node_precision, and verify."
            if refused.engine == "aicore" and value.dtype == "int64":
                break
            return _TYPE_FIXES.get(value.dtype, f"Cast to one of {', '.join(taken)} first.")
    return f"Change the nodes so that {refused.constraint}."
