"""Finds the islands of NPU kernels that cost more in trips over the host link than they save."""

from collections.abc import Mapping, Sequence

from engines.backends.cpus import host_cpu
from engines.backends.engine import Refused
from engines.ir.graph import Node, Value
from engines.planning.fusion import Kernel, KernelGraph
from engines.planning.partitions import partitions
from engines.planning.placement import Placement
from engines.timing.costs import duration_us, host_cost, transfer_us
from schemas.targets import Target

_LEAST_GAIN_US = 1.0


def moves_to_host(
    whole: KernelGraph, placements: Mapping[Node, Placement], target: Target
) -> dict[Node, Placement]:
    """New placements, by an estimate for each island. The caller simulates them all together."""
    kernels = whole.kernels
    on_host = [kernel.engine.name == host_cpu.name for kernel in kernels]
    if not any(on_host):
        return {}
    made_on_host: set[Value] = set()
    read_on_host: set[Value] = set()
    for kernel in kernels:
        if kernel.engine.name == host_cpu.name:
            made_on_host.update(kernel.outputs)
            read_on_host.update(map(whole.storage, kernel.inputs))
    keys = [(k.engine.process_engine, k.nodes[0].hints.logic_device_id) for k in kernels]
    numbers = partitions(keys, whole.predecessors())
    islands: dict[int, list[Kernel]] = {}
    read_by: dict[Value, set[int]] = {whole.storage(v): {-1} for v in whole.graph.outputs}
    for kernel, number, hosted in zip(kernels, numbers, on_host, strict=True):
        if not hosted:
            islands.setdefault(number, []).append(kernel)
            for value in kernel.inputs:
                read_by.setdefault(whole.storage(value), set()).add(number)

    moves = {}
    for number, island in islands.items():
        if not all(map(_may_move, island)):
            continue
        made = {value for kernel in island for value in kernel.outputs}
        read = {whole.storage(value) for kernel in island for value in kernel.inputs} - made
        read = {value for value in read if value.producer or not value.constant}
        needed_on_device = {value for value in made if read_by.get(value, set()) - {number}}
        trips_us = _trips_us([read & made_on_host, made & read_on_host], target)
        device_us = sum(_device_us(kernel, target) for kernel in island)
        # A view inside a kernel is a copy, which has no placement.
        nodes = [n for k in island for n in k.nodes if n in placements]
        nodes = [node for node in nodes if placements[node].engine.builder]
        host_us = _trips_us([read - made_on_host, needed_on_device], target) + sum(
            duration_us(host_cost([node], (), target), target) for node in nodes
        )
        if host_us + _LEAST_GAIN_US > device_us + trips_us:
            continue
        reason = (
            f"it lies between nodes on the host, and its island of {len(island)} kernel(s) would "
            f"take {device_us:.1f} us on the device and {trips_us:.1f} us in transfers, against "
            f"{host_us:.1f} us on the host"
        )
        for node in nodes:
            engine, refusals = placements[node]
            moves[node] = Placement(host_cpu, (*refusals, Refused(engine.name, reason)))
    return moves


def _may_move(kernel: Kernel) -> bool:
    return kernel.engine.name in ("aicore", "vector", "aicpu") and all(
        node.hints.engine is None
        and node.hints.stream_label is None
        and not node.bodies
        and all(value.type.planned for value in node.operands + node.outputs)
        for node in kernel.nodes
    )


def _device_us(kernel: Kernel, target: Target) -> float:
    assert kernel.engine.builder
    moved = kernel.inputs + kernel.outputs
    return duration_us(kernel.engine.builder.cost(kernel.nodes, moved, target), target)


def _trips_us(loads: Sequence[set[Value]], target: Target) -> float:
    return sum(transfer_us(sum(v.type.nbytes for v in load), target) for load in loads if load)
