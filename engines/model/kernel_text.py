"""A kernel graph as text."""

from collections.abc import Iterator

from engines.model.program import Plan, Program
from engines.model.views import pick_gear

_CLASSES = {"input": "in", "weight": "in", "output": "out"}
"""The caller owns these. Every other tensor is internal."""


def kernel_graph_text(program: Program, gear: int | None = None) -> str:
    lines = []
    for index, submodel in enumerate(pick_gear(program, gear).submodels):
        place = f" on {submodel.logic_device_id}" if submodel.logic_device_id else ""
        arena = f"arena {submodel.plan.arena_bytes} bytes"
        lines.append(f"submodel {index}: {submodel.process_engine}{place}, {arena}")
        lines += _plan_lines(program, submodel.plan, "  ")
    return "".join(f"{_printable(line)}\n" for line in lines)


def _plan_lines(program: Program, plan: Plan, indent: str) -> Iterator[str]:
    for number, task in enumerate(plan.tasks):
        ops = " ".join(program.ops[step.op].kind for step in task.steps)
        waits = f", after {', '.join(map(str, task.after))}" if task.after else ""
        where = f"{task.engine}, stream {task.stream}{waits}"
        yield f"{indent}kernel {number}: {task.kernel} = {ops} ({where})"
        for verb, tensors in ("reads ", task.reads), ("writes", task.writes):
            yield from (f"{indent}  {verb} {_port(plan, index)}" for index in tensors)
        if task.workspace is not None:
            buffer = plan.buffers[task.workspace]
            yield f"{indent}  uses   internal workspace: {buffer.size} bytes at {buffer.offset}"
        for position, body in enumerate(task.bodies):
            yield f"{indent}  body {position}:"
            yield from _plan_lines(program, body, indent + "    ")


def _port(plan: Plan, index: int) -> str:
    tensor = plan.tensors[index]
    buffer = plan.buffers[tensor.buffer]
    note = " (weight)" if buffer.kind == "weight" else ""
    if buffer.offset is not None:
        note = f" at {buffer.offset + tensor.offset}"
    return f"{_CLASSES.get(buffer.kind, 'internal'):8} {tensor.name}: {tensor.type}{note}"


def _printable(line: str) -> str:
    """A user's name may hold a line break, or a terminal's control codes."""
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
