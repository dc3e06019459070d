"""A model's timeline as users read it, and as Perfetto does."""

from typing import Any

import msgspec

from engines.model.program import Program, Task
from engines.model.views import pick_gear
from engines.timing.costs import memory_us
from engines.timing.timeline import Span, simulate, time_flow, unit_of
from schemas.profile import Bound, KernelProfile, Profile
from schemas.targets import Target


def describe_profile(program: Program, model_id: str, gear: int | None = None) -> Profile:
    chosen, target = pick_gear(program, gear), program.chip
    flow = time_flow(chosen, target)
    kernels = []
    for number, (submodel, origin) in enumerate(zip(chosen.submodels, flow.starts, strict=True)):
        tasks = submodel.plan.tasks
        for index, (start, end) in enumerate(simulate(tasks, target)):
            span = origin + start, origin + end
            kernels.append(_row(program, target, (number, index), tasks[index], span))
    by_engine: dict[str, float] = {}
    by_bound: dict[Bound, float] = {}
    for row in kernels:
        by_engine[row["engine"]] = by_engine.get(row["engine"], 0) + row["time_us"]
        by_bound[row["bound"]] = by_bound.get(row["bound"], 0) + row["time_us"]
    return Profile(
        target=target.name,
        calibrated=target.calibrated,
        estimated_latency_us=chosen.latency_us,
        time_by_engine_us={engine: round(time, 3) for engine, time in by_engine.items()},
        time_by_bound_us={bound: round(time, 3) for bound, time in by_bound.items()},
        kernels=kernels,
        transfers=flow.transfers,
        trace_url=f"/models/{model_id}/trace" + ("" if gear is None else f"?gear={gear}"),
    )


def _row(
    program: Program, target: Target, position: tuple[int, int], task: Task, span: Span
) -> KernelProfile:
    cost, (start, end) = task.cost, span
    times: dict[Bound, float] = {
        "launch": cost.launch_us,
        "compute": max(cost.compute_us, cost.vector_us),
        "memory": max(cost.memory_us, cost.l2_us),
    }
    return KernelProfile(
        submodel=position[0],
        task=position[1],
        kernel=task.kernel,
        engine=task.engine,
        stream=task.stream,
        start_us=round(start, 3),
        end_us=round(end, 3),
        time_us=round(end - start, 3),
        bound=max(times, key=times.__getitem__),
        launch_us=round(times["launch"], 3),
        compute_us=round(times["compute"], 3),
        memory_us=round(times["memory"], 3),
        utilization=round(min(cost.useful_us / (end - start or 1), 1), 4),
        cores=cost.cores or unit_of(task.engine, target)[1],
        memory_bytes=round(min(cost.memory_us / memory_us(1, target), 2**63 - 1)),
        tile=list(cost.tile),
        slices=cost.slices,
        nodes=[program.node_names[origin] for origin in task.origins],
    )


def encode_trace(program: Program, gear: int | None = None) -> bytes:
    """Chrome's trace events: a process for each submodel, and a thread for each stream."""
    submodels, profile = pick_gear(program, gear).submodels, describe_profile(program, "", gear)
    events: list[dict[str, Any]] = []

    def name(kind: str, process: int, thread: int, text: str) -> None:
        events.append(
            {"ph": "M", "name": kind, "pid": process, "tid": thread, "args": {"name": text}}
        )

    def span(text: str, category: str, process: int, thread: int, row: Any) -> None:
        # Both ends are rounded before they are subtracted, so that neighbours never overlap.
        start, end = round(row["start_us"], 3), round(row["end_us"], 3)
        place = {"pid": process, "tid": thread, "ts": start, "dur": round(end - start, 3)}
        events.append({"ph": "X", "name": text, "cat": category, **place, "args": row})

    for number, submodel in enumerate(submodels):
        where = " ".join(filter(None, (submodel.process_engine, submodel.logic_device_id)))
        name("process_name", number + 1, 0, f"submodel {number}: {where}")
    threads: dict[tuple[int, int | None], int] = {}

    def thread(process: int, stream: int | None) -> int:
        if (process, stream) not in threads:
            threads[process, stream] = len(submodels) + len(threads) + 1
            text = "link" if stream is None else f"stream {stream}"
            name("thread_name", process, threads[process, stream], text)
        return threads[process, stream]

    for row in profile.kernels:
        process = row["submodel"] + 1
        span(row["kernel"], row["engine"], process, thread(process, row["stream"]), row)
    for transfer in profile.transfers:
        process = len(submodels) if transfer["submodel"] is None else transfer["submodel"] + 1
        span("transfer", "link", process, thread(process, None), transfer)
    return msgspec.json.encode({"displayTimeUnit": "ns", "traceEvents": events})
