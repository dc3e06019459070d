"""Builds one gear from a placed graph, and checks that the model fits its chip."""

from engines.importers.bindings import Binding
from engines.ir.graph import Graph, Hints
from engines.model.program import Gear, PortRecord
from engines.planning.planner import Planner
from engines.process.flow import split_flow
from engines.process.registry import ProcessEngines
from engines.timing.timeline import time_flow
from schemas.limits import Limits
from schemas.problems import InvalidGraph


def build_gear(
    graph: Graph, binding: Binding, planner: Planner, engines: ProcessEngines, limits: Limits
) -> Gear:
    options = planner.options
    default = Hints(None, None, options.logic_device_id, options.redundant_logic_device_id)
    parts = split_flow(planner.fuse(graph), graph.nodes[0].hints if graph.nodes else default)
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
    _check_size(gear, planner, limits)
    return gear


def _check_size(gear: Gear, planner: Planner, limits: Limits) -> None:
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
        raise InvalidGraph.of(
            "too_large",
            f"The model needs {excess}. The largest tensor is '{largest.name}', of "
            f"{largest.size:,} bytes. Bind smaller sizes, or spread the nodes over devices.",
        )
