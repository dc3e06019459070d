"""What one kernel costs on each unit. Only types are needed, never values.

A cost takes every operand from the device's memory. What the L2 cache saves depends on the order
of the tasks, and is taken off once that is known.
"""

from collections.abc import Iterator, Sequence
from math import prod

from engines.ir.dtypes import ITEM_BYTES
from engines.ir.graph import Node, Value
from engines.ir.types import TensorType
from engines.model.program import Cost
from engines.ops.activations import Relu
from engines.ops.attention import Attending
from engines.ops.convolution import Convolution
from engines.ops.elementwise import Add
from engines.ops.indexing import Gather, GatherElements, GatherND
from engines.ops.movement import Slice
from engines.ops.transposed_convolution import ConvTranspose
from engines.timing.tiling import (
    BLOCK_BYTES,
    FRACTAL,
    Cube,
    Product,
    Tiling,
    choose_tiling,
    parts_of,
    round_up,
    vector_tile,
)
from schemas.targets import Target

_FEW_CHANNELS = 4
"""An image's channels are padded to this, and not to a whole block."""
_OPERATIONS_A_CPU = 10_000
"""Less work than this is not worth a second AI CPU."""
_SELECTING = frozenset({Gather, GatherElements, GatherND, Slice})


def cube_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    cycles = useful = reloaded = spilled = 0.0
    cores = 1
    tile: tuple[int, ...] = ()
    for node in nodes:
        if node.op.unit != "cube":
            continue
        for product, tiling in tilings(node, target):
            cycles += tiling.cycles
            reloaded += tiling.reloaded_bytes
            spilled += _spilled_bytes(product, ITEM_BYTES[_cube_type(node)], target)
            cores, tile = max(cores, tiling.cores), tile or tiling.tile
        useful += _macs(node) / target.cube_macs[_cube_type(node)]
    nbytes = sum(touched_bytes(nodes, moved))
    return Cost(
        target.launch_us,
        cycles / target.clock_mhz,
        memory_us(nbytes + spilled, target),
        vector_us(_epilogue_bytes(nodes), epilogue_units(cores, target), target),
        l2_us(nbytes + reloaded, cores, target),
        useful / target.cube_cores / target.clock_mhz,
        cores,
        tile,
    )


def vector_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    sizes = touched_bytes(nodes, moved)
    widths = [ITEM_BYTES[value.type.dtype] for value in moved]
    elements = max(map(int.__floordiv__, sizes, widths), default=0)
    return streaming_cost(sum(map(_lane_bytes, nodes)), sum(sizes), elements, target)


def streaming_cost(lane_bytes: float, nbytes: int, elements: int, target: Target) -> Cost:
    """A vector kernel that moves `nbytes`, and whose instructions go over `lane_bytes`."""
    tile, cores = vector_tile(elements, parts_of(nbytes, elements or 1) or 1, target)
    units = target.vector_cores or target.cube_cores
    return Cost(
        target.launch_us,
        0.0,
        memory_us(nbytes, target),
        vector_us(lane_bytes, cores, target),
        l2_us(nbytes, cores, target),
        lane_bytes / (units * target.vector_bytes * target.clock_mhz),
        cores,
        (tile,),
    )


def ai_cpu_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    operations = _scalar_operations(nodes)
    cores = min(max(int(operations // _OPERATIONS_A_CPU), 1), target.ai_cpus)
    alone_us = operations / (target.ai_cpu_gops * 1e3)
    return Cost(
        target.ai_cpu_launch_us,
        alone_us / cores,
        memory_us(sum(touched_bytes(nodes, moved)), target),
        useful_us=alone_us / target.ai_cpus,
        cores=cores,
    )


def host_cost(nodes: Sequence[Node], moved: Sequence[Value], target: Target) -> Cost:
    """The trip over the link is counted between submodels."""
    compute_us = _scalar_operations(nodes) / (target.host_gops * 1e3)
    return Cost(target.launch_us, compute_us, useful_us=compute_us)


def transfer_us(nbytes: int, target: Target) -> float:
    return target.link_latency_us + nbytes / (target.link_gb_per_s * 1e3)


def memory_us(nbytes: float, target: Target) -> float:
    return nbytes / (target.memory_gb_per_s * target.memory_efficiency * 1e3)


def l2_us(nbytes: float, cores: int, target: Target) -> float:
    return nbytes / (cores * target.l2_bytes_per_cycle * target.clock_mhz)


def vector_us(lane_bytes: float, units: float, target: Target) -> float:
    return lane_bytes / (units * target.vector_bytes * target.vector_efficiency * target.clock_mhz)


def epilogue_units(cores: int, target: Target) -> float:
    """Each cube core has a vector unit, or its share of the vector cores if that is more."""
    return cores * max(target.vector_cores / target.cube_cores, 1)


def duration_us(cost: Cost, target: Target) -> float:
    """The cube, the vector unit and the DMA work on different tiles, but never fully in step."""
    pipes = cost.compute_us, cost.vector_us, max(cost.memory_us, cost.l2_us)
    return cost.launch_us + target.overlap * max(pipes) + (1 - target.overlap) * sum(pipes)


def touched_bytes(nodes: Sequence[Node], moved: Sequence[Value]) -> list[int]:
    """What a kernel loads or stores of each value. Of a table, it loads only what it selects."""
    selected: dict[Value | None, int] = {}
    for node in nodes:
        if type(node.op) in _SELECTING:
            table = node.inputs[0]
            selected[table] = selected.get(table, 0) + node.outputs[0].type.nbytes
    if not selected:
        return [value.type.packed_nbytes for value in moved]
    for node in nodes:
        for value in node.inputs[type(node.op) in _SELECTING :]:
            selected.pop(value, None)
    return [min(size := v.type.packed_nbytes, selected.get(v, size)) for v in moved]


def tilings(node: Node, target: Target) -> Iterator[tuple[Product, Tiling]]:
    """The products that a cube op runs as, each with its tiles."""
    cube = Cube.of(target, _cube_type(node))
    for count, m, k, n in node.op.products(*_types(node)):
        if count * m * k * n:
            product = Product(count, m, k, n, k * cube.item)
            if isinstance(node.op, Convolution):
                product = _convolution(node, product, cube.item)
            yield product, choose_tiling(product, cube)


def _convolution(node: Node, plain: Product, item: int) -> Product:
    """Channels come in blocks, so narrow groups share one, with zeros off the diagonal."""
    groups, positions, depth, filters, _ = plain
    weights = node.inputs[node.op.cube_inputs[1]]
    assert weights
    taps = 1 if isinstance(node.op, ConvTranspose) else prod(weights.shape[2:])
    channels, block = depth // taps, max(BLOCK_BYTES // item, 1)
    merged = min(groups, max(block // channels, 1))
    few = groups == 1 and channels <= _FEW_CHANNELS
    padded = round_up(channels * merged, _FEW_CHANNELS if few else block)
    # Windows are unfolded on the way out of L1, so each pixel is loaded once a pass.
    data = node.inputs[node.op.cube_inputs[0]]
    assert data
    pixels = data.shape[0] * prod(data.shape[2:])
    row_bytes = parts_of(min(pixels, positions * taps) * padded * item, positions)
    return Product(parts_of(groups, merged), positions, taps * padded, filters * merged, row_bytes)


def _spilled_bytes(product: Product, item: int, target: Target) -> int:
    """Where neither matrix fits in half of L2, one is read again for each piece of the other."""
    smaller, larger = sorted((product.m * product.row_bytes, product.k * product.n * item))
    return product.repeats * larger * max(parts_of(smaller, target.l2_mib << 19) - 1, 0)


def _cube_type(node: Node) -> str:
    operand = node.inputs[node.op.cube_inputs[0]]
    assert operand
    return operand.type.dtype


def _types(node: Node) -> tuple[list[TensorType | None], list[TensorType]]:
    return [v.type if v else None for v in node.inputs], [v.type for v in node.outputs]


def _macs(node: Node) -> int:
    return sum(map(prod, node.op.products(*_types(node))))


def _lane_bytes(node: Node) -> float:
    """Instructions times the bytes that they go over. Norms and reductions work in float32."""
    op = node.op
    if op.unit == "view":
        return 0
    inputs, outputs = _types(node)
    width = ITEM_BYTES[outputs[0].dtype]
    if op.elementwise and inputs and inputs[0]:
        width = max(width, ITEM_BYTES[inputs[0].dtype])
    elif (op.unit == "vector" and not op.any_type) or isinstance(op, Attending):
        width = max(width, 4)
    work = op.work(inputs, outputs)
    if work and isinstance(op, Attending):
        # The scores come from the cube in whole blocks.
        heads = op.sizes(*inputs)
        for side in heads.queries, heads.keys:
            work *= round_up(side, FRACTAL) / (side or 1)
    return work * width


def _epilogue_bytes(nodes: Sequence[Node]) -> float:
    """A bias starts the sums, a Relu happens as they leave the cube, and moves are strided DMA."""
    total = 0.0
    on_the_cube: set[Node | None] = set()
    for node in nodes:
        kind, operands = type(node.op), node.operands
        bias = kind is Add and any(value.constant for value in operands)
        free = bias or kind is Relu or node.op.unit in ("view", "move")
        if free and any(value.producer in on_the_cube for value in operands):
            on_the_cube.add(node)
        elif node.op.unit != "move":
            total += _lane_bytes(node)
            if node.op.unit == "cube":
                on_the_cube.add(node)
    return total


def _scalar_operations(nodes: Sequence[Node]) -> float:
    return sum(node.op.work(*_types(node)) + 2 * _macs(node) for node in nodes)
