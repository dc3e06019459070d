"""Everything that would not compile, or would fall back, without building."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from engines.compiler import collector_paused
from engines.diagnosis.fallbacks import group_by_cause
from engines.diagnosis.subject import Subject, top_level
from engines.front_end import FrontEnd, distinct
from engines.ir.graph import Graph, Node
from engines.ir.source import SourceModel, SourceNode
from engines.planning.placement import Placement
from engines.process.report import ruled_out
from schemas.diagnosis import CheckReport, DeclaredInput, Fallback, Unbound
from schemas.problems import Fault, InvalidGraph, abridged

_MAX_REPAIRS = 6
"""Each is one more import, and gets past the faults that the one before it uncovered."""


@dataclass(slots=True)
class _Survey:
    """Where the nodes of a graph would go, whole or not."""

    blockers: list[Fault] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    most_bytes: int = 0
    """What a gear's tensors would take if none shared memory."""


@collector_paused()
def check(subject: Subject) -> CheckReport:
    """Raises a Refusal only for a file that cannot be read or is beyond the limits."""
    faults: list[Fault] = []
    model = subject.read(faults)
    front = FrontEnd(model, subject.given, subject.toolchain, faults)
    dims, unbound = _sizes(front)
    if front.options.target not in subject.toolchain.targets:
        survey = _Survey(unchecked=[node.name for node in model.graph.nodes])
    elif faults:
        survey = _survey_despite(faults, subject, front, unbound)
    else:
        survey = _survey(front)
        if not survey.blockers and _needs_a_plan(front, survey):
            try:
                placed = {
                    node: at for gear in subject.build().placements for node, at in gear.items()
                }
                survey.fallbacks = _fallbacks(placed, front)
            except InvalidGraph as refusal:
                survey.blockers += refusal.faults
    blockers = distinct(faults + survey.blockers)
    built = [] if blockers else front.graphs
    return CheckReport(
        ok=not blockers,
        name=model.graph.name,
        target=front.options.target,
        inputs=[
            DeclaredInput(**port._asdict(), optional=port.name in model.graph.constants)
            for port in model.graph.inputs
        ],
        dims=dims,
        unbound=unbound,
        file_options=dict(model.options),
        external_data=[fault.location for fault in blockers if fault.location is not None],
        blockers=abridged(blockers),
        fallbacks=survey.fallbacks,
        ruled_out=[reason for graph in built for _, reason in ruled_out(graph)],
        assumptions=survey.assumptions,
        unchecked=survey.unchecked,
    )


def _sizes(front: FrontEnd) -> tuple[dict[str, int | None], Unbound]:
    declared = {port.name: port.shape for port in front.model.graph.inputs}
    dims: dict[str, int | None] = {}
    shapes = []
    for value in front.graphs[0].inputs:
        shape = declared[value.name]
        for dim, size in zip(shape or [None], value.shape, strict=False):
            if isinstance(dim, str) and dims.get(dim) is None:
                dims[dim] = size if size >= 0 else None
            elif size < 0 and value.name not in shapes:
                shapes.append(value.name)
    return dims, Unbound(dims=[dim for dim, size in dims.items() if size is None], shapes=shapes)


def _survey(front: FrontEnd, stand_ins: Collection[str] = ()) -> _Survey:
    survey, sources = _Survey(), front.model.graph.nodes
    placements: dict[Node, Placement] = {}
    for graph in front.graphs:
        front.simplify(graph)
        placements |= _place_what_fits(front, graph, survey.blockers)
        nodes = [node for each in graph.with_bodies() for node in each.nodes]
        values = {*graph.inputs, *(v for node in nodes for v in node.operands + node.outputs)}
        size = sum(value.type.nbytes for value in values if value.type.planned)
        survey.most_bytes = max(survey.most_bytes, size)
    survey.blockers = [fault for fault in survey.blockers if fault.node not in stand_ins]
    for node in placements:
        node.origins = tuple(
            index for index in node.origins if sources[index].name not in stand_ins
        )
    survey.fallbacks = _fallbacks(placements, front)
    return survey


def _place_what_fits(front: FrontEnd, graph: Graph, faults: list[Fault]) -> dict[Node, Placement]:
    try:
        return front.place(graph)
    except InvalidGraph as refusal:
        faults += refusal.faults
        homeless = {fault.node for fault in refusal.faults}
    for each in graph.with_bodies():
        for node in each.nodes:
            if node.name in homeless:
                node.hints = node.hints._replace(engine="host_cpu")
    return {node: at for node, at in front.place(graph).items() if node.name not in homeless}


def _needs_a_plan(front: FrontEnd, survey: _Survey) -> bool:
    """Only a plan tells whether a large model fits, or which nodes follow others to the host."""
    limits = front.target.memory_bytes, front.toolchain.limits.max_arena_bytes
    return (
        2 * survey.most_bytes > min(limits)
        or front.options.memory_budget is not None
        or any(fallback.engine == "host_cpu" for fallback in survey.fallbacks)
    )


def _fallbacks(placements: Mapping[Node, Placement], front: FrontEnd) -> list[Fallback]:
    fallbacks = [cause.describe(front) for cause in group_by_cause(placements, front)]
    return sorted(fallbacks, key=lambda fallback: -len(fallback.nodes))


def _survey_despite(
    faults: list[Fault], subject: Subject, front: FrontEnd, unbound: Unbound
) -> _Survey:
    """Guess what is missing, so that a fault hides none of the fallbacks behind it.

    A fault that shows only after a guess may follow from the guess, and is not reported.
    """
    sizes, assumptions = _assume_sizes(front, unbound)
    at_fault = _nodes_at(faults, front.model)
    stand_ins = set(at_fault)
    for _ in range(_MAX_REPAIRS):
        later: list[Fault] = []
        model = _repaired(subject.read([]), stand_ins)
        front = FrontEnd(model, {**subject.given, **sizes}, subject.toolchain, later)
        uncovered = _nodes_at(later, model) - stand_ins
        if not uncovered:
            break
        stand_ins |= uncovered
    reached = set(front.importer.cut_off)
    for graph in front.graphs:
        reached.update(origin for node in graph.nodes for origin in node.origins)
        if not graph.outputs:
            read = {value for node in graph.nodes for value in node.inputs}
            graph.outputs = [v for node in graph.nodes for v in node.outputs if v not in read]
    survey = _survey(front, stand_ins)
    survey.assumptions = assumptions
    if stand_ins:
        survey.assumptions.append("A node at fault gives a result like its first input.")
    survey.unchecked = [
        node.name
        for index, node in enumerate(subject.model.graph.nodes)
        if node.op != "Constant"
        and node.name not in at_fault
        and (index not in reached or node.name in stand_ins)
    ]
    return survey


def _assume_sizes(front: FrontEnd, unbound: Unbound) -> tuple[dict[str, Any], list[str]]:
    """Without sizes no shape arithmetic folds, and all of it would seem to fall back."""
    known = {value.name: value.shape for value in front.graphs[0].inputs}
    dims = dict.fromkeys(unbound.dims, 1)
    shapes = {name: [1 if size < 0 else size for size in known[name]] for name in unbound.shapes}
    assumptions = [f"The dimension '{name}' is 1." for name in dims]
    assumptions += [f"The input '{name}' has the shape {shape}." for name, shape in shapes.items()]
    options = front.options
    return {"dims": options.dims | dims, "shapes": options.shapes | shapes}, assumptions


def _nodes_at(faults: list[Fault], model: SourceModel) -> set[str]:
    names = {node.name for node in model.graph.nodes}
    return {top_level(fault.node, names) for fault in faults if fault.node} & names


def _repaired(model: SourceModel, stand_ins: Collection[str]) -> SourceModel:
    """An Identity for each output of these nodes. Every node keeps its position."""
    graph = model.graph
    varying = {port.name for port in graph.inputs}
    varying.update(name for node in graph.nodes if node.inputs for name in node.outputs)
    nodes, further = list(graph.nodes), []
    for index, node in enumerate(graph.nodes):
        sources = [name for name in node.inputs if name in varying]
        if node.name in stand_ins and sources and any(node.outputs):
            nodes[index], *others = (
                SourceNode(node.name, "Identity", sources[:1], [name], {})
                for name in node.outputs
                if name
            )
            further += others
    return replace(model, graph=replace(graph, nodes=nodes + further))
