"""A program as users read it."""

from engines.ir.types import UNKNOWN_RANK
from engines.model.program import Gear, Plan, PortRecord, Program, Task, used_constants
from schemas.plan import BufferView, ModelPlan, PlanView, TaskView
from schemas.problems import Refusal
from schemas.report import DynamicPart, GearSummary, ModelSummary, Port, SubmodelSummary


def pick_gear(program: Program, gear: int | None) -> Gear:
    if gear is not None and not 0 <= gear < len(program.gears):
        last = len(program.gears) - 1
        raise Refusal.of("unknown_gear", f"There is no gear {gear}; the model has 0 to {last}.")
    return program.gears[program.largest_gear if gear is None else gear]


def summarize(program: Program, model_id: str, gear: int | None = None) -> ModelSummary:
    chosen = pick_gear(program, gear)
    plans = [submodel.plan for submodel in chosen.submodels]
    tasks = [task for plan in chosen.plans() for task in plan.tasks]
    weights = set().union(*map(used_constants, program.gears))
    return ModelSummary(
        url=f"/models/{model_id}/file",
        name=program.name,
        target=program.target["name"],
        inputs=_ports(chosen.inputs),
        outputs=_ports(chosen.outputs),
        gears=[
            GearSummary(
                binding=each.binding,
                inputs=_ports(each.inputs),
                outputs=_ports(each.outputs),
                estimated_latency_us=each.latency_us,
            )
            for each in program.gears
        ],
        submodels=[
            SubmodelSummary.model_validate(submodel, from_attributes=True)
            for submodel in chosen.submodels
        ],
        kernels=len(tasks),
        streams=sum(len({task.stream for task in plan.tasks}) for plan in plans),
        events=sum(len(task.after) for task in tasks),
        arena_bytes=sum(plan.arena_bytes for plan in plans),
        arena_lower_bound_bytes=sum(plan.arena_lower_bound_bytes for plan in plans),
        weight_bytes=sum(program.constants[index].type.packed_nbytes for index in weights),
        estimated_latency_us=chosen.latency_us,
        calibrated=program.target.get("calibrated", False),
        dynamic=_dynamic_part(chosen),
    )


def describe_plan(program: Program, gear: int | None = None) -> ModelPlan:
    submodels = pick_gear(program, gear).submodels
    return ModelPlan(submodels=[_plan_view(program, submodel.plan) for submodel in submodels])


def _ports(records: list[PortRecord]) -> list[Port]:
    return [
        Port(
            name=port.name,
            dtype=port.dtype,
            shape=None
            if port.shape == UNKNOWN_RANK
            else [d if d >= 0 else None for d in port.shape],
            optional=port.default is not None,
        )
        for port in records
    ]


def _dynamic_part(gear: Gear) -> DynamicPart | None:
    if not gear.dynamic_causes:
        return None
    kernels = [
        task.kernel
        for plan in gear.plans()
        for task in plan.tasks
        if not all(plan.tensors[index].type.planned for index in task.reads + task.writes)
    ]
    return DynamicPart(
        caused_by=gear.dynamic_causes,
        kernels=kernels,
        note="These kernels are sized at run time. The arena leaves out their results, and the "
        "estimate counts only their launch. A loop whose trip count is not known counts once.",
    )


def _plan_view(program: Program, plan: Plan) -> PlanView:
    layouts = {tensor.buffer: tensor.layout for tensor in plan.tensors if tensor.layout != "ND"}
    return PlanView(
        arena_bytes=plan.arena_bytes,
        buffers=[
            BufferView(
                name=b.name, kind=b.kind, offset=b.offset, size=b.size, layout=layouts.get(n, "ND")
            )
            for n, b in enumerate(plan.buffers)
        ],
        tasks=[_task_view(program, plan, task) for task in plan.tasks],
    )


def _task_view(program: Program, plan: Plan, task: Task) -> TaskView:
    def buffers(tensors: list[int]) -> list[int]:
        return list(dict.fromkeys(plan.tensors[index].buffer for index in tensors))

    return TaskView(
        kernel=task.kernel,
        engine=task.engine,
        stream=task.stream,
        partition=task.partition,
        after=task.after,
        reads=buffers(task.reads),
        writes=buffers(task.writes) + ([] if task.workspace is None else [task.workspace]),
        in_place=task.in_place,
        ops=[program.ops[step.op].kind for step in task.steps],
        bodies=[_plan_view(program, body) for body in task.bodies],
    )
