"""Builds one gear from a placed graph, and checks that the model fits its chip and its budget."""

from engines.importers.bindings import Binding
from engines.ir.graph import Graph, Hints, Node
from engines.model.program import Gear, PortRecord
from engines.planning.fusion import KernelGraph
from engines.planning.islands import moves_to_host
from engines.planning.memory import alive_at_peak
from engines.planning.placement import Placement
from engines.planning.planner import Planner
from engines.process.flow import split_flow
from engines.process.registry import ProcessEngines
from engines.timing.timeline import time_flow
from schemas.limits import Limits
from schemas.problems import InvalidGraph, Refusal

_TENSORS_SHOWN = 12


def build_gear(
    graph: Graph, binding: Binding, blank: Planner, engines: ProcessEngines, limits: Limits
) -> tuple[Gear, Planner]:
    """The gear, and the planner that made it. A fast plan that is too large gives way to a lean."""
    options = blank.options
    whole = blank.fuse(graph)
    moves: dict[Node, Placement] = {}
    if "move_islands" in blank.passes and "host_cpu" not in options.exclude_engines:
        moves = moves_to_host(whole, blank.placements, blank.target)

    def attempt(moved: dict[Node, Placement], lean: bool) -> tuple[Gear, Planner]:
        planner = blank.afresh(moved, lean)
        if not moved:
            planner.unfused += blank.unfused
        return _assemble(
            planner.fuse(graph) if moved else whole, binding, planner, engines
        ), planner

    for lean in (True,) if options.optimize_for == "memory" else (False, True):
        built = [attempt({}, lean), *([attempt(moves, lean)] if moves else [])]
        built.sort(key=lambda each: (lean and _arena_bytes(each[0]), each[0].latency_us))
        refusals = []
        for gear, planner in built:
            refusal = _beyond_chip(gear, planner, limits) or _beyond_budget(gear, planner)
            if refusal is None:
                return gear, planner
            refusals.append(refusal)
    raise refusals[0]


def _assemble(
    whole: KernelGraph, binding: Binding, planner: Planner, engines: ProcessEngines
) -> Gear:
    graph, options = whole.graph, planner.options
    default = Hints(None, None, options.logic_device_id, options.redundant_logic_device_id)
    parts = split_flow(whole, graph.nodes[0].hints if graph.nodes else default)
    submodels = [engines[part.process_engine].build_graph(part, planner) for part in parts]
    defaults = {name: planner.tables.constant(value) for name, value in graph.defaults.items()}
    gear = Gear(
        binding,
        inputs=[PortRecord(v.dtype, v.shape, v.name, defaults.get(v.name)) for v in graph.inputs],
        outputs=[
            PortRecord(value.dtype, value.shape, name)
            for name, value in zip(graph.output_names, graph.outputs, strict=True)
        ],
        submodels=submodels,
        latency_us=0.0,
        dynamic_causes=list(planner.dynamic_causes),
    )
    gear.latency_us = time_flow(gear, planner.target).latency_us
    return gear


def _arena_bytes(gear: Gear) -> int:
    return sum(submodel.plan.arena_bytes for submodel in gear.submodels)


def _beyond_budget(gear: Gear, planner: Planner) -> Refusal | None:
    budget, needed = planner.options.memory_budget, _arena_bytes(gear)
    if budget is None or needed <= budget:
        return None
    plan = max((submodel.plan for submodel in gear.submodels), key=lambda plan: plan.arena_bytes)
    task, alive = alive_at_peak(plan)
    listed = [f"'{buffer.name}' ({buffer.size:,} bytes)" for buffer in alive[:_TENSORS_SHOWN]]
    if rest := alive[_TENSORS_SHOWN:]:
        listed.append(f"{len(rest)} more ({sum(buffer.size or 0 for buffer in rest):,} bytes)")
    return InvalidGraph.of(
        "over_memory_budget",
        f"The smallest arena found has {needed:,} bytes, which is {needed - budget:,} over the "
        f"memory_budget of {budget:,}. Alive at the peak, in '{task.kernel}': {', '.join(listed)}. "
        "Raise the budget, bind smaller sizes, or lower the precision.",
        planner.node_names[task.origins[0]] if task.origins else None,
    )


def _beyond_chip(gear: Gear, planner: Planner, limits: Limits) -> Refusal | None:
    """Each device holds its submodels' weights, ports and arenas."""
    target, needed = planner.target, dict[str | None, int]()
    for submodel in gear.submodels:
        buffers = [buffer for plan in submodel.plan.with_bodies() for buffer in plan.buffers]
        arena, device = submodel.plan.arena_bytes, submodel.logic_device_id
        outside = sum(buffer.size or 0 for buffer in buffers if buffer.offset is None)
        needed[device] = needed.get(device, 0) + arena + outside
        if needed[device] > target.memory_bytes:
            excess = f"{needed[device]:,} bytes, and {target.name} has {target.memory_bytes:,}"
        elif arena > limits.max_arena_bytes:
            excess = f"an arena of {arena:,} bytes, and the limit is {limits.max_arena_bytes:,}"
        else:
            continue
        largest = max(buffers, key=lambda buffer: buffer.size or 0)
        return InvalidGraph.of(
            "too_large",
            f"The model needs {excess}. The largest tensor is '{largest.name}', of "
            f"{largest.size:,} bytes. Bind smaller sizes, or spread the nodes over devices.",
        )
    return None
