"""Turns kernels into a plan: tasks, streams and an arena."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from engines.backends.local import local
from engines.ir.graph import Graph, Node, Value
from engines.model.program import Cost, Plan, Step, Task
from engines.model.tables import Tables
from engines.ops.control import Control
from engines.passes.context import Unfused
from engines.planning.buffers import Storage
from engines.planning.concats import concat_in_place
from engines.planning.fusion import Kernel, KernelGraph, fuse, overwritable_inputs
from engines.planning.jobs import Job, dependencies, reordered
from engines.planning.layouts import Layouts
from engines.planning.memory import narrow_overwritable, plan_memory
from engines.planning.ordering import order_for_memory
from engines.planning.partitions import partitions
from engines.planning.placement import Placement
from engines.planning.scheduling import arrange
from engines.timing.costs import touched_bytes
from engines.timing.timeline import plan_latency_us
from schemas.options import Options
from schemas.targets import Target

OPTIMIZATIONS = {
    "move_islands": "Moves nodes to the host where trips over the link cost more than they save.",
    "concat_in_place": "Lets the producers of a Concat's parts write straight into its result.",
    "propagate_layouts": "Keeps tensors in NC1HWC0 and FRACTAL_NZ between the cube's kernels.",
    "order_for_memory": "Orders the tasks so that few bytes are alive at once.",
    "slice_for_l2": "Times a batch that overflows the L2 cache as slices that stay in it.",
    "schedule_streams": "Spreads the tasks over streams, where that simulates faster than one.",
}
_NAMES_SHOWN = 8


class _Draft(NamedTuple):
    plan: Plan
    jobs: list[Job]
    taskless: list[Node]


class _Needs(NamedTuple):
    """Of a kernel. The layers of a model share theirs."""

    cost: Cost
    workspace: int
    touched: Sequence[int]
    is_dynamic_cause: bool


@dataclass(slots=True)
class Planner:
    """Plans the submodels and bodies of one gear."""

    target: Target
    options: Options
    tables: Tables
    node_names: Sequence[str]
    placements: dict[Node, Placement]
    passes: Collection[str]
    """The fusions and optimisations that are switched on."""
    lean: bool = False
    """Whether a small arena counts before a short time."""
    task_of: dict[Node, Task] = field(init=False, default_factory=dict)
    unfused: list[Unfused] = field(init=False, default_factory=list)
    dynamic_causes: dict[str, None] = field(init=False, default_factory=dict)
    _bodies: dict[Node, list[Plan]] = field(init=False, default_factory=dict)
    _needs: dict[Hashable, _Needs] = field(init=False, default_factory=dict)

    def afresh(self, moves: dict[Node, Placement], lean: bool) -> "Planner":
        """A planner for another attempt at the same gear."""
        return replace(self, placements=self.placements | moves, lean=lean)

    def fuse(self, graph: Graph) -> KernelGraph:
        return fuse(graph, self.placements, self.passes, self.target, self.unfused)

    def plan(self, part: KernelGraph, inputs: Sequence[Value], outputs: Sequence[Value]) -> Plan:
        in_place = "concat_in_place" in self.passes and "local" not in self.options.exclude_engines
        make = partial(self._draft, part, inputs, outputs)
        draft = make(in_place=in_place, padded=True)
        if self.lean:
            drafts = [draft, make(in_place=in_place, padded=False)]
            if draft.taskless:
                # A Concat's result is alive from its first part on, which a copy's is not.
                drafts.append(make(in_place=False, padded=False))
            draft = min(drafts, key=lambda each: each.plan.arena_bytes)
        self.task_of.update({node: job.task for job in draft.jobs for node in job.nodes})
        self.placements.update(dict.fromkeys(draft.taskless, Placement(local, ())))
        return draft.plan

    def _draft(
        self,
        part: KernelGraph,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        *,
        in_place: bool,
        padded: bool,
    ) -> _Draft:
        target, limit = self.target, self.options.max_streams
        concurrent = "schedule_streams" in self.passes and not self.lean and limit != 1
        storage = Storage(part, inputs, outputs, self.tables)
        fed = [storage.tensor(value) for value in inputs]
        jobs = [self._job(kernel, part, storage) for kernel in part.kernels]
        given = [storage.tensor(value) for value in outputs]
        plan = Plan(storage.buffers, storage.tensors, [], fed, given)

        taskless: list[Node] = []
        shared: set[int] = set()
        if in_place:
            jobs, taskless, shared = concat_in_place(plan, jobs, target, not concurrent)
        layouts = Layouts(plan, jobs, target)
        if "propagate_layouts" in self.passes:
            layouts.propagate(shared, may_pad=padded)
            if padded and "vector" not in self.options.exclude_engines:
                jobs = layouts.insert_conversions(self.tables)
        layouts.charge()
        narrow_overwritable(plan, jobs, shared)

        predecessors = dependencies(plan, jobs, shared)
        if "order_for_memory" in self.passes and (
            order := order_for_memory(plan, jobs, predecessors)
        ):
            jobs, predecessors = reordered(jobs, predecessors, order)
        may_slice = "slice_for_l2" in self.passes
        chosen = arrange(
            plan, jobs, predecessors, target, limit, concurrent=concurrent, may_slice=may_slice
        )
        plan.tasks = chosen.apply()
        keys = [(job.task.engine, job.label) for job in chosen.jobs]
        for task, group in zip(plan.tasks, partitions(keys, chosen.predecessors), strict=True):
            task.partition = group
        plan_memory(plan, chosen.jobs, chosen.schedule, thorough=self.lean)
        return _Draft(plan, jobs, taskless)

    def _job(self, kernel: Kernel, part: KernelGraph, storage: Storage) -> Job:
        nodes, moved = kernel.nodes, kernel.inputs + kernel.outputs
        registers = {value: index for index, value in enumerate(kernel.inputs)}
        steps, origins = [], dict[int, None]()
        form: list[Hashable] = [kernel.engine]
        for node in nodes:
            inputs = [registers[value] if value else None for value in node.inputs]
            step = Step(self.tables.op(node.op), node.name, inputs, [], [])
            for value in node.outputs:
                registers[value] = len(registers)
                step.dtypes.append(value.type.dtype)
                step.names.append(value.name)
            for origin in node.origins:
                origins[origin] = None
            steps.append(step)
            form += step.op, len(step.names), tuple(inputs)
        results = [registers[value] for value in kernel.outputs]
        form += [(value.type, value.constant is None) for value in registers]
        key = (*form, *results)
        needs = self._needs_of(kernel, key)
        if needs.is_dynamic_cause:
            self.dynamic_causes[nodes[0].name] = None

        name, tensors = self._name(kernel, list(origins)), list(map(storage.tensor, moved))
        task = Task(
            name,
            kernel.engine.name,
            reads=tensors[: len(kernel.inputs)],
            writes=tensors[len(kernel.inputs) :],
            steps=steps,
            results=results,
            cost=needs.cost,
            origins=list(origins),
            workspace=storage.workspace(name, needs.workspace) if needs.workspace else None,
            bodies=self._plan_bodies(nodes[0]) if nodes[0].bodies else [],
        )
        overwritable = list(map(storage.tensor, overwritable_inputs(kernel, part)))
        label = nodes[0].hints.stream_label
        return Job(task, nodes, moved, list(needs.touched), needs.cost, label, overwritable)

    def _needs_of(self, kernel: Kernel, key: Hashable) -> _Needs:
        """`key` holds the kernel's engine, ops, wiring and types."""
        if known := self._needs.get(key):
            return known
        builder, nodes, target = kernel.engine.builder, kernel.nodes, self.target
        assert builder
        moved = kernel.inputs + kernel.outputs
        if nodes[0].bodies:
            bodies = self._plan_bodies(nodes[0])
            cost = self._control_cost(nodes[0], bodies)
            workspace = max(body.arena_bytes for body in bodies)
        elif all(value.type.planned for value in moved + nodes[0].outputs):
            cost, workspace = builder.cost(nodes, moved, target), builder.workspace(nodes, target)
        else:
            cost, workspace = builder.cost((), (), target), 0
        needs = _Needs(
            cost,
            workspace,
            touched_bytes(nodes, moved) if cost.l2_us else [],
            all(value.type.static for value in kernel.inputs)
            and not all(value.type.static for value in kernel.outputs),
        )
        if builder.reads_only_types and not nodes[0].bodies:
            self._needs[key] = needs
        return needs

    def _plan_bodies(self, node: Node) -> list[Plan]:
        if node not in self._bodies:
            self._bodies[node] = [self.plan(self.fuse(b), b.inputs, b.outputs) for b in node.bodies]
        return self._bodies[node]

    def _name(self, kernel: Kernel, origins: Sequence[int]) -> str:
        """The user's nodes; but part of an expanded node goes by its own, longer name."""
        if len(origins) > 1:
            names = [self.node_names[origin] for origin in origins]
        else:
            names = list(dict.fromkeys(node.name for node in kernel.nodes))
        if len(names) > _NAMES_SHOWN:
            names[2:-1] = [f"({len(names) - 3} more)"]
        return "+".join(names)

    def _control_cost(self, node: Node, bodies: Sequence[Plan]) -> Cost:
        """The slowest body, for each call."""
        assert isinstance(node.op, Control)
        calls = node.op.calls(node.inputs[: len(node.inputs) - node.op.captured], node.bodies)
        if calls is None:
            self.dynamic_causes[node.name] = None
        each = max(plan_latency_us(body.tasks, self.target) for body in bodies)
        return Cost(self.target.ai_cpu_launch_us, each * (1 if calls is None else calls))
