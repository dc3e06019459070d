"""What one kernel costs on each unit. Only types are needed, never values."""

from collections.abc import Sequence

from engines.ir.dtypes import ITEM_BYTES
from engines.ir.graph import Node, Value
from engines.ir.types import TensorType
from engines.model.program import Cost
from schemas.targets import Target

_FRACTAL = 16
"""The cube works on blocks of this many rows and columns, and pads what is smaller."""


def cube_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    """The cube and the vector unit work on different tiles at once, so the slower one counts."""
    cycles = 0.0
    for node in nodes:
        if node.op.unit == "cube":
            operand = node.inputs[node.op.cube_inputs[0]]
            rate = target.cube_macs[operand.dtype] if operand else 1
            for count, *sides in node.op.products(*_types(node)):
                m, k, n = (-(-side // _FRACTAL) * _FRACTAL for side in sides)
                cycles += count * m * k * n / rate
    cycles = max(cycles, _vector_cycles(nodes, target))
    compute_us = cycles / target.cube_cores / target.clock_mhz
    return Cost(target.launch_us, compute_us, _memory_us(moved, target))


def vector_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    cores = target.vector_cores or target.cube_cores
    compute_us = _vector_cycles(nodes, target) / cores / target.clock_mhz
    return Cost(target.launch_us, compute_us, _memory_us(moved, target))


def ai_cpu_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    compute_us = _scalar_operations(nodes) / (target.ai_cpus * target.ai_cpu_gops * 1e3)
    return Cost(target.ai_cpu_launch_us, compute_us, _memory_us(moved, target))


def host_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    """The trip over the link is counted between submodels."""
    return Cost(target.launch_us, _scalar_operations(nodes) / (target.host_gops * 1e3))


def transfer_us(nbytes: int, target: Target) -> float:
    return target.link_latency_us + nbytes / (target.link_gb_per_s * 1e3)


def _types(node: Node) -> tuple[list[TensorType | None], list[TensorType]]:
    return [v.type if v else None for v in node.inputs], [v.type for v in node.outputs]


def _vector_cycles(nodes: Sequence[Node], target: Target) -> float:
    return sum(
        node.op.work(*_types(node)) * ITEM_BYTES[node.outputs[0].dtype] / target.vector_bytes
        for node in nodes
    )


def _scalar_operations(nodes: Sequence[Node]) -> float:
    return sum(
        node.op.work(*_types(node))
        + sum(2 * count * m * k * n for count, m, k, n in node.op.products(*_types(node)))
        for node in nodes
    )


def _memory_us(moved: Sequence[Value], target: Target) -> float:
    nbytes = sum(value.type.packed_nbytes for value in moved)
    return nbytes / (target.memory_gb_per_s * 1e3)
