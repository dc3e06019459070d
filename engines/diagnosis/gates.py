"""Holds a built model to limits, and names what breaks them."""

from collections.abc import Collection, Iterator

from engines.diagnosis.times import timed_tasks
from engines.model.program import Gear, Program
from schemas.comparison import GateReport, Gates
from schemas.problems import Fault, Refusal, suggest

_OFFENDERS = 5


def apply_gates(program: Program, gates: Gates, engines: Collection[str]) -> GateReport:
    for name in gates.forbid:
        if name not in engines:
            way_out = suggest(name, engines) or f" There are {', '.join(engines)}."
            raise Refusal.of("unknown_engine", f"There is no engine '{name}' to forbid.{way_out}")
    violations = list(_forbidden(program, gates.forbid))
    for gear in program.gears:
        where = f" in the gear {gear.binding}" if len(program.gears) > 1 else ""
        if gates.max_latency_us is not None and gear.latency_us > gates.max_latency_us:
            excess = f"{gear.latency_us:,.1f} us{where}, over {gates.max_latency_us:,.1f} us"
            message = f"The latency is {excess}. The slowest kernels: {_slowest(program, gear)}."
            violations.append(Fault(code="max_latency", message=message))
        arena = sum(submodel.plan.arena_bytes for submodel in gear.submodels)
        if gates.max_arena_bytes is not None and arena > gates.max_arena_bytes:
            excess = f"{arena:,} bytes{where}, over {gates.max_arena_bytes:,}"
            message = f"The arena is {excess}. Its largest tensors: {_largest(gear)}."
            violations.append(Fault(code="max_arena", message=message))
    return GateReport(passed=not violations, violations=violations)


def _forbidden(program: Program, engines: Collection[str]) -> Iterator[Fault]:
    tasks = (task for gear in program.gears for plan in gear.plans() for task in plan.tasks)
    offenders = {
        (name, task.engine): None
        for task in tasks
        if task.engine in engines
        for name in [program.node_names[origin] for origin in task.origins] or [task.kernel]
    }
    for name, engine in offenders:
        message = f"It runs on {engine}, which is forbidden."
        yield Fault(code="forbidden_engine", node=name, message=message)


def _slowest(program: Program, gear: Gear) -> str:
    timed = sorted(timed_tasks(gear, program.chip), key=lambda each: -each.time_us)[:_OFFENDERS]
    return ", ".join(f"'{t.kernel}' ({time_us:,.1f} us on {t.engine})" for t, time_us in timed)


def _largest(gear: Gear) -> str:
    buffers = [b for each in gear.submodels for b in each.plan.buffers if b.offset is not None]
    buffers.sort(key=lambda buffer: -(buffer.size or 0))
    return ", ".join(f"'{buffer.name}' ({buffer.size:,} bytes)" for buffer in buffers[:_OFFENDERS])
