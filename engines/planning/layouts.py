"""Keeps tensors in the cube's layouts from one cube kernel to the next.

A kernel converts an ND operand on its vector unit, once for each pass over it. Where that costs
more than a task of its own, a TransData converts it once for all its readers.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from math import prod

from msgspec.structs import replace

from engines.ir.dtypes import ITEM_BYTES
from engines.ir.graph import Node
from engines.ir.op import Op
from engines.ir.types import TensorType
from engines.model.program import Buffer, Cost, Plan, Step, Task, Tensor
from engines.model.tables import Tables
from engines.ops.convolution import Convolution
from engines.ops.layouts import TransData
from engines.ops.pooling import GlobalPool, Pool
from engines.planning.jobs import Job
from engines.timing.costs import (
    duration_us,
    epilogue_units,
    l2_us,
    memory_us,
    streaming_cost,
    tilings,
    vector_us,
)
from engines.timing.tiling import BLOCK_BYTES, FRACTAL, round_up
from schemas.targets import Target

IMAGE, MATRIX = "NC1HWC0", "FRACTAL_NZ"
_INSTRUCTIONS = {IMAGE: 2, MATRIX: 1}
"""To convert an element. An image is transposed, while a matrix's rows are only cut up."""
_MOST_PADDING = 1.5
_IMAGE_OPS = {"BatchNormalization", "InstanceNormalization", "Resize", "Upsample", "Concat"}
_MATRIX_OPS = {"LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax", "SwiGLU"}


@lru_cache(4096)
def stored_bytes(type: TensorType, layout: str) -> int | None:
    """None where the tensor has too few axes for the layout."""
    shape, item = type.shape, ITEM_BYTES[type.dtype]
    if len(shape) < (3 if layout == IMAGE else 2):
        return None
    block = max(BLOCK_BYTES // item, FRACTAL)
    if layout == IMAGE:
        return shape[0] * round_up(shape[1], block) * prod(shape[2:]) * item
    return round_up(prod(shape[:-1]), FRACTAL) * round_up(shape[-1], block) * item


@cache
def _layouts_taken(kind: type[Op]) -> frozenset[str]:
    """Those that a vector op works in, beside ND."""
    if kind.elementwise or kind.unit == "view" or kind.op_name.startswith("Reduce"):
        return frozenset({IMAGE, MATRIX})
    if issubclass(kind, Pool | GlobalPool) or kind.op_name in _IMAGE_OPS:
        return frozenset({IMAGE})
    return frozenset({MATRIX} if kind.op_name in _MATRIX_OPS else ())


def _cube_node(job: Job) -> Node | None:
    on_cube = job.task.engine == "aicore" and job.touched
    return next((n for n in job.nodes if n.op.unit == "cube"), None) if on_cube else None


class Layouts:
    def __init__(self, plan: Plan, jobs: list[Job], target: Target) -> None:
        self._plan, self._jobs, self._target = plan, jobs, target
        self._cube_nodes = {job: node for job in jobs if (node := _cube_node(job))}
        self._works_in = {
            job: IMAGE if isinstance(node.op, Convolution) else MATRIX
            for job, node in self._cube_nodes.items()
        }

    def propagate(self, shared: Collection[int], may_pad: bool) -> None:
        """A buffer takes a layout if all that use it work in that one."""
        if not self._works_in:
            return
        plan = self._plan
        uses: dict[int, list[tuple[Job, Tensor]]] = {}
        for job in self._jobs:
            for index in job.task.reads + job.task.writes:
                tensor = plan.tensors[index]
                if plan.buffers[tensor.buffer].kind == "internal":
                    uses.setdefault(tensor.buffer, []).append((job, tensor))
        self._spread(uses)
        for number, users in uses.items():
            layout = self._works_in.get(users[0][0])
            if layout is None or any(self._works_in.get(job) != layout for job, _ in users):
                continue
            buffer, tensors = plan.buffers[number], [tensor for _, tensor in users]
            if number in shared:
                whole_blocks = all(stored_bytes(t.type, layout) == t.type.nbytes for t in tensors)
                size = buffer.size if layout == IMAGE and whole_blocks else None
            else:
                size = _common_size(tensors, layout, _MOST_PADDING if may_pad else 1)
            if size is not None:
                buffer.size = size
                for tensor in tensors:
                    tensor.layout = layout

    def _spread(self, uses: dict[int, list[tuple[Job, Tensor]]]) -> None:
        """Outwards from the cube kernels, a vector kernel takes its neighbour's layout."""
        reached = list(self._works_in)
        crossed: set[tuple[int, str]] = set()
        for job in reached:
            layout = self._works_in[job]
            for index in job.task.writes + job.task.reads:
                number = self._plan.tensors[index].buffer
                if number not in uses or (number, layout) in crossed:
                    continue
                crossed.add((number, layout))
                for other, _ in uses[number]:
                    if other not in self._works_in and _can_work_in(other, layout):
                        self._works_in[other] = layout
                        reached.append(other)

    def insert_conversions(self, tables: Tables) -> list[Job]:
        """The jobs, with a TransData wherever it is cheaper than its readers' own converting."""
        plan, target = self._plan, self._target
        readers: dict[tuple[int, str], list[tuple[Job, int]]] = {}
        for job in self._cube_nodes:
            for port, tensor in self._ports(job):
                if port < len(job.task.reads) and tensor.layout == "ND":
                    key = job.task.reads[port], self._works_in[job]
                    readers.setdefault(key, []).append((job, port))

        def time_us(cost: Cost, size: int) -> float:
            """A tensor that fits in the L2 cache passes the memory once, whichever way."""
            cached = 2 * size <= target.l2_mib << 20
            return duration_us(replace(cost, memory_us=0.0) if cached else cost, target)

        before: dict[Job, list[Job]] = {}
        for (index, layout), ports in readers.items():
            tensor = plan.tensors[index]
            size = _common_size([tensor], layout, _MOST_PADDING)
            if size is None:
                continue
            lane_bytes = _INSTRUCTIONS[layout] * size
            saved_us = sum(
                time_us(self._converting(job, lane_bytes * self._passes(job, port)), size)
                - time_us(job.cost, size)
                for job, port in ports
            )
            if saved_us <= target.launch_us:
                continue
            cost = streaming_cost(lane_bytes, tensor.type.nbytes + size, tensor.type.size, target)
            if saved_us > time_us(cost, size):
                made = self._trans_data(ports, layout, size, cost, tables)
                before.setdefault(ports[0][0], []).append(made)
        self._jobs = [each for job in self._jobs for each in (*before.get(job, ()), job)]
        return self._jobs

    def _trans_data(
        self, ports: Sequence[tuple[Job, int]], layout: str, size: int, cost: Cost, tables: Tables
    ) -> Job:
        plan, (first, port) = self._plan, ports[0]
        index, result = first.task.reads[port], len(plan.tensors)
        source = plan.tensors[index]
        name = f"{source.name}:{layout}"
        plan.tensors.append(
            Tensor(source.dtype, source.shape, name, len(plan.buffers), layout=layout)
        )
        plan.buffers.append(Buffer(name, "internal", size))
        for job, position in ports:
            job.task.reads[position] = result
        step = Step(tables.op(TransData()), name, [0], [source.dtype], [name])
        kernel, origins = f"TransData({source.name})", first.task.origins
        task = Task(kernel, "vector", [index], [result], [step], [1], cost, origins)
        return Job(
            task, (), [first.values[port]] * 2, [source.type.nbytes, size], cost, first.label, []
        )

    def charge(self) -> None:
        """Add to each kernel's cost the padding that it moves and what it converts."""
        for job, layout in self._works_in.items():
            plain = tiled = 0.0
            padding = 0
            for port, tensor in self._ports(job):
                size = job.touched[port]
                if tensor.layout == "ND":
                    plain += size * self._passes(job, port)
                    continue
                extra = (stored_bytes(type := tensor.type, layout) or 0) - type.nbytes
                job.touched[port] += extra
                padding, tiled = padding + extra, tiled + size
            # A vector kernel may work in either layout, and converts the smaller side.
            converted = plain if job in self._cube_nodes else min(plain, tiled)
            if converted or padding:
                job.cost = cost = self._converting(job, _INSTRUCTIONS[layout] * converted)
                cost.memory_us += memory_us(padding, self._target)
                cost.l2_us += l2_us(padding, cost.cores, self._target)

    def _ports(self, job: Job) -> Iterator[tuple[int, Tensor]]:
        """All but the weights, which are laid out when the model is loaded."""
        for port, index in enumerate(job.task.reads + job.task.writes):
            tensor = self._plan.tensors[index]
            if self._plan.buffers[tensor.buffer].kind != "weight":
                yield port, tensor

    def _passes(self, job: Job, port: int) -> float:
        if node := self._cube_nodes.get(job):
            for side, position in enumerate(node.op.cube_inputs[:2]):
                if position < len(node.inputs) and node.inputs[position] is job.values[port]:
                    return next((t.passes[side] for _, t in tilings(node, self._target)), 1)
        return 1

    def _converting(self, job: Job, lane_bytes: float) -> Cost:
        cost, target = job.cost, self._target
        units = epilogue_units(cost.cores, target) if job in self._cube_nodes else cost.cores
        return replace(cost, vector_us=cost.vector_us + vector_us(lane_bytes, units, target))


def _can_work_in(job: Job, layout: str) -> bool:
    return (
        job.task.engine == "vector"
        and bool(job.touched)
        and all(layout in _layouts_taken(type(node.op)) for node in job.nodes)
    )


def _common_size(tensors: Sequence[Tensor], layout: str, most_padding: float) -> int | None:
    """The size of a buffer in a layout, unless its views cut it up differently or it wastes."""
    first = tensors[0].type
    blocked = slice(0, 2) if layout == IMAGE else slice(-1, None)
    size = stored_bytes(first, layout)
    if size is None or not 0 < size <= first.nbytes * most_padding:
        return None
    for tensor in tensors:
        if tensor.shape != first.shape and (
            tensor.shape[blocked] != first.shape[blocked]
            or stored_bytes(tensor.type, layout) != size
        ):
            return None
    return size
