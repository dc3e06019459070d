"""Checks that a program is safe to run. It shares no logic with the planners, on purpose."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from pydantic import ValidationError

from engines.ir.dtypes import ITEM_BYTES
from engines.model.program import (
    ALIGNMENT,
    Buffer,
    Gear,
    InlineRecord,
    Plan,
    Program,
    RecipeRecord,
    Task,
)
from schemas.devices import expand_device_ids
from schemas.problems import InvalidModel, Refusal

_MAX_NESTING = 128


def verify(program: Program) -> None:
    """Raise InvalidModel, with the first thing that is wrong."""
    try:
        _check_tables(program)
        for gear in program.gears:
            _check_flow(program, gear)
            for submodel in gear.submodels:
                _PlanCheck(program, submodel.plan, depth=0).run()
    except IndexError as error:
        raise _unsound("bad_reference", "A record refers to one that does not exist.") from error


def _unsound(code: str, message: str) -> Refusal:
    return InvalidModel.of(code, message)


def _check_tables(program: Program) -> None:
    try:
        program.chip  # noqa: B018
    except ValidationError as error:
        raise _unsound("bad_target", "The description of its target is damaged.") from error
    if not program.gears:
        raise _unsound("no_gears", "It has no plan.")
    if len({(len(gear.inputs), len(gear.outputs)) for gear in program.gears}) > 1:
        raise _unsound("broken_flow", "Its gears differ in their inputs or outputs.")
    for index, constant in enumerate(program.constants):
        sound = constant.dtype in ITEM_BYTES and constant.type.static
        if sound and isinstance(constant, RecipeRecord):
            sound = constant.op < len(program.ops) and all(
                source is None or source < index for source in constant.inputs
            )
        elif sound and isinstance(constant, InlineRecord):
            text = constant.dtype == "string"
            length = constant.type.size if text else constant.type.packed_nbytes
            sound = isinstance(constant.data, list) == text and len(constant.data) == length
        if not sound:
            raise _unsound("bad_constant", f"Constant {index} is malformed.")


def _check_flow(program: Program, gear: Gear) -> None:
    """Every tensor that passes between submodels is made before it is needed, with one type."""
    available = {port.name: port.type for port in gear.inputs}
    if len(available) < len(gear.inputs) or not all(port.type.static for port in gear.inputs):
        raise _unsound("broken_flow", "Each input needs a name of its own, and a known shape.")
    for port in gear.inputs:
        if port.default is not None and program.constants[port.default].type != port.type:
            raise _unsound("bad_constant", f"The default of '{port.name}' has another type.")
    for submodel in gear.submodels:
        plan = submodel.plan
        try:
            for ids in filter(None, (submodel.logic_device_id, submodel.redundant_logic_device_id)):
                expand_device_ids(ids)
        except ValueError as error:
            raise _unsound("invalid_device_id", f"{error}.") from error
        taken = [plan.tensors[index].type for index in plan.inputs]
        given = [plan.tensors[index].type for index in plan.outputs]
        offered = [available.get(name) for name in submodel.inputs]
        if offered != taken or len(given) != len(submodel.outputs):
            raise _unsound("broken_flow", "A submodel's ports do not match what reaches them.")
        available.update(zip(submodel.outputs, given, strict=True))
    for port in gear.outputs:
        if available.get(port.name) != port.type:
            raise _unsound("broken_flow", f"No submodel gives the output '{port.name}'.")


class _PlanCheck:
    """Replays a plan in launch order, knowing only what streams and events guarantee."""

    def __init__(self, program: Program, plan: Plan, depth: int) -> None:
        self.program = program
        self.plan = plan
        self.depth = depth
        self.finished: dict[int, dict[int, int]] = {}
        """For each stream: the last task of every other stream that it has waited for."""
        self.finished_at: list[dict[int, int]] = []
        self.writers: dict[int, list[tuple[int, int, int]]] = {}
        """For each buffer: the tasks that wrote it, with the bytes that they wrote."""
        self.users: dict[int, dict[int, int]] = {}
        """For each buffer: its last user on each stream."""
        self.overwritten: set[int] = set()
        # The arena as sorted, disjoint segments, each with the buffer that last took it.
        self.starts: list[int] = []
        self.segments: list[tuple[int, int, int]] = []

    def run(self) -> None:
        if self.depth > _MAX_NESTING:
            raise _unsound("too_deep", "Its bodies are nested too deeply.")
        self._check_layout()
        for index, task in enumerate(self.plan.tasks):
            self._wait(index, task)
            self._check_steps(task)
            for tensor in task.reads:
                self._read(index, task, tensor)
            for tensor in task.writes:
                self._write(index, task, tensor)
            self._check_workspace(index, task)
        for output in self.plan.outputs:
            buffer = self.plan.tensors[output].buffer
            name, kind = self.plan.buffers[buffer].name, self.plan.buffers[buffer].kind
            if kind not in ("input", "weight") and (kind != "output" or buffer not in self.writers):
                raise _unsound("missing_output", f"The output '{name}' is not kept.")

    def _check_layout(self) -> None:
        plan = self.plan
        ports = [plan.tensors[index] for index in plan.inputs]
        fed = {port.buffer: (port.dtype, port.type.size) for port in ports}
        for buffer in plan.buffers:
            if not self._is_well_placed(buffer):
                raise _unsound("bad_buffer", f"Buffer '{buffer.name}' is misplaced.")
        for tensor in plan.tensors:
            buffer, type = plan.buffers[tensor.buffer], tensor.type
            if buffer.kind == "weight":
                constant = self.program.constants[buffer.constant or 0].type
                fits = constant.dtype == type.dtype and constant.size == type.size
                fits = fits and type.static
            elif buffer.size is None:
                fits = not tensor.offset
            elif buffer.kind == "input":
                fits = type.planned and fed.get(tensor.buffer) == (type.dtype, type.size)
            else:
                fits = type.planned and tensor.offset + type.nbytes <= buffer.size
            if not fits:
                raise _unsound("bad_tensor", f"'{tensor.name}' does not fit its buffer.")
        expected = [index for index, buffer in enumerate(plan.buffers) if buffer.kind == "input"]
        if sorted(port.buffer for port in ports) != expected:
            raise _unsound("bad_buffer", "The input buffers are not those of the inputs.")

    def _is_well_placed(self, buffer: Buffer) -> bool:
        if (buffer.kind == "weight") != (buffer.constant is not None):
            return False
        if buffer.size is None or buffer.kind not in ("internal", "workspace"):
            return buffer.offset is None
        return (
            buffer.offset is not None
            and buffer.offset % ALIGNMENT == 0
            and buffer.offset + buffer.size <= self.plan.arena_bytes
        )

    def _wait(self, index: int, task: Task) -> None:
        finished = self.finished.get(task.stream, {})
        for earlier in task.after:
            if earlier >= index:
                raise _unsound("deadlock", f"'{task.kernel}' waits for a task that comes later.")
            finished = dict(finished)
            signal = (self.plan.tasks[earlier].stream, earlier)
            for stream, last in (*self.finished_at[earlier].items(), signal):
                if last > finished.get(stream, -1):
                    finished[stream] = last
        self.finished[task.stream] = finished
        self.finished_at.append(finished)

    def _has_finished(self, earlier: int, task: Task) -> bool:
        stream = self.plan.tasks[earlier].stream
        return stream == task.stream or self.finished[task.stream].get(stream, -1) >= earlier

    def _check_steps(self, task: Task) -> None:
        registers = len(task.reads)
        sound = len(task.results) == len(task.writes) and bool(task.steps)
        for step in task.steps:
            sound = sound and step.op < len(self.program.ops)
            for register in step.inputs:
                sound = sound and (register is None or register < registers)
            registers += len(step.dtypes)
        named = not task.origins or max(task.origins) < len(self.program.node_names)
        if not (sound and named) or (task.results and max(task.results) >= registers):
            raise _unsound("bad_kernel", f"The steps of '{task.kernel}' are malformed.")

    def _read(self, index: int, task: Task, tensor: int) -> None:
        view = self.plan.tensors[tensor]
        buffer = self.plan.buffers[view.buffer]
        if buffer.kind in ("input", "weight"):
            return
        start, end = self._extent(tensor)
        written, found = 0, False
        for writer, low, high in self.writers.get(view.buffer, ()):
            if (low < end and start < high) or start == end:
                if not self._has_finished(writer, task):
                    raise _unsound(
                        "missing_event",
                        f"'{task.kernel}' may read '{buffer.name}' before it is written.",
                    )
                written, found = written + min(high, end) - max(low, start), True
        if not found or written < end - start:
            raise _unsound("unwritten", f"'{task.kernel}' reads '{buffer.name}', yet unwritten.")
        self._use(index, task, view.buffer)

    def _write(self, index: int, task: Task, tensor: int) -> None:
        number = self.plan.tensors[tensor].buffer
        buffer = self.plan.buffers[number]
        start, end = self._extent(tensor)
        writers = self.writers.setdefault(number, [])
        twice = writers and any(low < end and start < high for _, low, high in writers)
        if twice or buffer.kind not in ("internal", "output"):
            raise _unsound("bad_write", f"'{task.kernel}' may not write '{buffer.name}'.")
        if not writers:
            self._take(index, task, number)
        elif not self._has_finished(writers[0][0], task):
            # Only the first writer is known to come after the bytes' earlier users.
            raise _unsound("missing_event", f"The writers of '{buffer.name}' are not ordered.")
        writers.append((index, start, end))
        self._use(index, task, number)

    def _extent(self, tensor: int) -> tuple[int, int]:
        view = self.plan.tensors[tensor]
        if self.plan.buffers[view.buffer].size is None:
            return 0, 1
        return view.offset, view.offset + view.type.nbytes

    def _check_workspace(self, index: int, task: Task) -> None:
        room = 0
        if task.workspace is not None:
            buffer = self.plan.buffers[task.workspace]
            if buffer.kind != "workspace" or buffer.size is None or task.workspace in self.users:
                raise _unsound("bad_buffer", f"'{buffer.name}' is not a free workspace.")
            self._take(index, task, task.workspace)
            self._use(index, task, task.workspace)
            room = buffer.size
        for body in task.bodies:
            if body.arena_bytes > room:
                raise _unsound("bad_buffer", f"A body of '{task.kernel}' has too little room.")
            _PlanCheck(self.program, body, self.depth + 1).run()

    def _use(self, index: int, task: Task, buffer: int) -> None:
        if buffer in self.overwritten:
            name = self.plan.buffers[buffer].name
            raise _unsound("overlap", f"'{task.kernel}' uses '{name}' after its bytes are reused.")
        self.users.setdefault(buffer, {})[task.stream] = index

    def _take(self, index: int, task: Task, number: int) -> None:
        """Give a buffer its bytes. Order is transitive, so only their last holders matter."""
        buffer = self.plan.buffers[number]
        if buffer.offset is None or not buffer.size:
            return
        start, end = buffer.offset, buffer.offset + buffer.size
        first = bisect_right(self.starts, start)
        if first and self.segments[first - 1][1] > start:
            first -= 1
        last = bisect_left(self.starts, end)
        covered = self.segments[first:last]
        for _, _, holder in covered:
            self._check_released(index, task, holder, number)
            self.overwritten.add(holder)
        self._replace(first, last, covered, (start, end, number))

    def _replace(
        self,
        first: int,
        last: int,
        covered: Sequence[tuple[int, int, int]],
        taken: tuple[int, int, int],
    ) -> None:
        segments = [taken]
        if covered and covered[0][0] < taken[0]:
            segments.insert(0, (covered[0][0], taken[0], covered[0][2]))
        if covered and covered[-1][1] > taken[1]:
            segments.append((taken[1], covered[-1][1], covered[-1][2]))
        self.segments[first:last] = segments
        self.starts[first:last] = [segment[0] for segment in segments]

    def _check_released(self, index: int, task: Task, holder: int, taker: int) -> None:
        old, new = self.plan.buffers[holder], self.plan.buffers[taker]
        in_place = (
            (holder, taker) in task.in_place
            and old.offset == new.offset
            and all(writer != index for writer, _, _ in self.writers.get(holder, ()))
        )
        for user in self.users[holder].values():
            if not (in_place if user == index else self._has_finished(user, task)):
                raise _unsound(
                    "overlap",
                    f"'{task.kernel}' writes '{new.name}' over '{old.name}', which may be in use.",
                )
