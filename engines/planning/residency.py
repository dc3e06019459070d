"""Takes what the L2 cache saves off the tasks' costs.

Where activations overflow the cache, a run of kernels is timed as if it took the batch a slice at
a time: the activations then stay in the cache, and each slice pays for launches and weights again.
"""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from engines.ir.graph import Node
from engines.model.program import Cost, Plan
from engines.ops.movement import Transpose
from engines.planning.jobs import Job
from engines.timing.cache import saved_bytes
from engines.timing.costs import duration_us, memory_us
from schemas.targets import Target

_SLICES = (1, 2, 4, 8, 16, 32, 64)


def cached_costs(plan: Plan, jobs: Sequence[Job], target: Target, may_slice: bool) -> list[Cost]:
    """The jobs' costs when they are launched in this order."""
    capacity, byte_us = target.l2_mib << 20, memory_us(1, target)
    kept = {number for number, buffer in enumerate(plan.buffers) if buffer.kind == "output"}
    traffic = [job.traffic(plan) for job in jobs]

    def cost_of(job: Job, slices: int, saved: int) -> Cost:
        left_us = max(job.cost.memory_us - saved * byte_us, 0.0)
        launch_us = job.cost.launch_us * slices
        return replace(job.cost, launch_us=launch_us, memory_us=left_us, slices=slices)

    whole = saved_bytes(traffic, kept, capacity)
    largest = max([sum(job.touched) for job in jobs], default=0)
    if not may_slice or largest <= capacity // 2:
        return [cost_of(job, 1, saved) for job, saved in zip(jobs, whole, strict=True)]
    savings = {1: whole} | {
        slices: saved_bytes(traffic, kept, capacity * slices)
        for slices in _SLICES[1:]
        if slices * capacity < 4 * largest
    }

    # The cheapest way to each count of slices so far: its time, and its costs as a linked list.
    paths: dict[int, tuple[float, _Link | None]] = dict.fromkeys(savings, (0.0, None))
    for index, (job, (loads, _)) in enumerate(zip(jobs, traffic, strict=True)):
        weights = fed = 0
        for number, size in loads:
            kind = plan.buffers[number].kind
            weights, fed = weights + size * (kind == "weight"), fed + size * (kind == "internal")
        samples, spilled = _samples(job), max(fed - capacity, 0)
        best, earlier = min(paths.values(), key=lambda path: path[0]), paths
        paths = {}
        for slices in (count for count in savings if count <= samples):
            saved = savings[slices][index] - weights * (slices - 1)
            # Between two runs, what does not fit is written out and read back.
            switching = saved - spilled * (2 if slices > 1 else 1)
            for (time_us, link), nbytes in (
                (earlier.get(slices, (inf, None)), saved),
                (best, switching),
            ):
                cost = cost_of(job, slices, nbytes)
                time_us += duration_us(cost, target)
                if slices not in paths or time_us < paths[slices][0]:
                    paths[slices] = time_us, (cost, link)
    costs, link = [], min(paths.values(), key=lambda path: path[0])[1]
    while link:
        cost, link = link
        costs.append(cost)
    return costs[::-1]


_Link = tuple[Cost, "_Link | None"]


def _samples(job: Job) -> int:
    """Into how many parts its first axis can be cut, which the kernel keeps apart."""
    if not job.touched or not all(map(_keeps_samples_apart, job.nodes)):
        return 1
    results = job.values[len(job.task.reads) :]
    return max(min([value.shape[0] if value.rank > 1 else 1 for value in results], default=1), 1)


def _keeps_samples_apart(node: Node) -> bool:
    op, data = node.op, node.inputs[0] if node.inputs else None
    if op.elementwise or op.unit == "view" or data is None or not data.rank:
        return True
    if isinstance(op, Transpose):
        return op.order(data.rank)[0] == 0
    if op.unit == "cube":
        return all(v.constant or v.rank > 2 for v in node.operands[1:])
    along_first = getattr(op, "axis", None) in (0, -data.rank)
    same_rows = node.outputs[0].shape[:1] == data.shape[:1]
    return bool(data.constant) or (same_rows and not along_first)
