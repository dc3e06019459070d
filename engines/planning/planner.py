"""Turns kernels into a plan: tasks, streams and an arena."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from engines.ir.graph import Graph, Node, Value
from engines.model.program import Cost, Plan, Step, Task
from engines.model.tables import Tables
from engines.ops.control import Control
from engines.passes.context import Unfused
from engines.planning.buffers import Storage
from engines.planning.fusion import Kernel, KernelGraph, fuse, overwritable_inputs
from engines.planning.memory import plan_memory
from engines.planning.partitions import partitions
from engines.planning.placement import Placement
from engines.planning.streams import assign_streams, schedule
from engines.timing.timeline import plan_latency_us
from schemas.options import Options
from schemas.targets import Target

_NAMES_SHOWN = 8


@dataclass(slots=True)
class Planner:
    """Plans the submodels and bodies of one gear."""

    target: Target
    options: Options
    tables: Tables
    node_names: Sequence[str]
    placements: Mapping[Node, Placement]
    fusions: Collection[str]
    task_of: dict[Node, Task] = field(default_factory=dict)
    unfused: list[Unfused] = field(default_factory=list)
    dynamic_causes: dict[str, None] = field(default_factory=dict)

    def fuse(self, graph: Graph) -> KernelGraph:
        return fuse(graph, self.placements, self.fusions, self.target, self.unfused)

    def plan(self, part: KernelGraph, inputs: Sequence[Value], outputs: Sequence[Value]) -> Plan:
        storage = Storage(part, inputs, outputs, self.tables)
        fed = [storage.tensor(value) for value in inputs]
        tasks = [self._task(kernel, storage) for kernel in part.kernels]
        given = [storage.tensor(value) for value in outputs]
        plan = Plan(storage.buffers, storage.tensors, tasks, fed, given)

        predecessors = part.predecessors()
        engines = [kernel.engine.name for kernel in part.kernels]
        labels = [kernel.nodes[0].hints.stream_label for kernel in part.kernels]
        groups = partitions(list(zip(engines, labels, strict=True)), predecessors)
        order = schedule(assign_streams(engines, labels, self.options.max_streams), predecessors)
        for index, task in enumerate(tasks):
            task.partition = groups[index]
            task.stream, task.after = order.streams[index], order.after[index]

        overwritable = [
            list(map(storage.tensor, overwritable_inputs(k, part))) for k in part.kernels
        ]
        plan_memory(plan, order, overwritable)
        return plan

    def _task(self, kernel: Kernel, storage: Storage) -> Task:
        builder, nodes = kernel.engine.builder, kernel.nodes
        assert builder
        registers = {value: index for index, value in enumerate(kernel.inputs)}
        steps = []
        for node in nodes:
            inputs = [registers[value] if value else None for value in node.inputs]
            dtypes = [value.type.dtype for value in node.outputs]
            names = [value.name for value in node.outputs]
            steps.append(Step(self.tables.op(node.op), node.name, inputs, dtypes, names))
            for value in node.outputs:
                registers[value] = len(registers)
        origins = list(dict.fromkeys(origin for node in nodes for origin in node.origins))
        name = self._name(kernel, origins)

        bodies = [self.plan(self.fuse(body), body.inputs, body.outputs) for body in nodes[0].bodies]
        moved = kernel.inputs + kernel.outputs
        if bodies:
            cost, workspace = (
                self._control_cost(nodes[0], bodies),
                max(b.arena_bytes for b in bodies),
            )
        elif all(value.type.planned for value in moved + nodes[0].outputs):
            cost, workspace = (
                builder.cost(nodes, moved, self.target),
                builder.workspace(nodes, self.target),
            )
        else:
            cost, workspace = builder.cost((), (), self.target), 0
        if any(not value.type.static for value in kernel.outputs) and all(
            value.type.static for value in kernel.inputs
        ):
            self.dynamic_causes[nodes[0].name] = None
        task = Task(
            name,
            kernel.engine.name,
            reads=[storage.tensor(value) for value in kernel.inputs],
            writes=[storage.tensor(value) for value in kernel.outputs],
            steps=steps,
            results=[registers[value] for value in kernel.outputs],
            cost=cost,
            origins=origins,
            workspace=storage.workspace(name, workspace) if workspace else None,
            bodies=bodies,
        )
        self.task_of.update(dict.fromkeys(nodes, task))
        return task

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
