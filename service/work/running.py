"""The work of a device: its part of a run."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from service.work.workshop import ModelParcel, Workshop

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")
Tensors: TypeAlias = "dict[str, NDArray[Any]]"


class Placement(NamedTuple):
    """A submodel's lists of devices, as the user wrote them."""

    primary: str | None = None
    standby: str | None = None


ANYWHERE = Placement()


@dataclass(frozen=True, slots=True)
class RunOutcome:
    outputs: Tensors
    devices: list[str]
    latency_us: float


Intake = Callable[[Workshop], tuple[Tensors, Callable[[RunOutcome], T]]]
"""Reads a request on the run's first device. It gives the inputs, and the function that writes
the answer on the last one. Both are functions of ours, or partials of them."""


@dataclass(frozen=True, slots=True)
class Finished(Generic[T]):
    answer: T


@dataclass(frozen=True, slots=True)
class Handoff:
    """A run between two devices."""

    placement: Placement
    state: bytes
    """Pickled apart, so that the API process passes it on without importing numpy."""


def advance(
    workshop: Workshop,
    model: ModelParcel,
    start: Intake[T] | Handoff,
    placement: Placement,
    devices: list[str],
    time_limit_s: float,
) -> Finished[T] | Handoff:
    """Run submodels until one belongs on other devices. `devices` ends with this one."""
    loaded = workshop.load(model)
    if isinstance(start, Handoff):
        gear, first, tensors, write_answer = pickle.loads(start.state)
    else:
        tensors, write_answer = start(workshop)
        gear, first = loaded.select_gear(tensors), 0

    plan = loaded.program.gears[gear]
    outputs = [port.name for port in plan.outputs]
    for index in range(first, len(plan.submodels)):
        if (wanted := placement_of(plan.submodels[index])) not in (placement, ANYWHERE):
            needed = {*outputs, *(name for s in plan.submodels[index:] for name in s.inputs)}
            tensors = {name: tensor for name, tensor in tensors.items() if name in needed}
            return Handoff(wanted, pickle.dumps((gear, index, tensors, write_answer), 5))
        tensors |= loaded.run_submodel(gear, index, tensors, time_limit_s)
    results = {name: tensors[name] for name in outputs}
    return Finished(write_answer(RunOutcome(results, devices, plan.latency_us)))


def prepare(workshop: Workshop, model: ModelParcel, placement: Placement) -> None:
    """Evaluate the weights of the submodels that this device stands by for."""
    loaded = workshop.load(model)
    for gear, plan in enumerate(loaded.program.gears):
        for index, submodel in enumerate(plan.submodels):
            if placement_of(submodel) in (placement, ANYWHERE):
                loaded.prepare(gear, index)


def placement_of(submodel: Any) -> Placement:
    return Placement(submodel.logic_device_id, submodel.redundant_logic_device_id)


def with_parcel(
    work: Callable[[Workshop, ModelParcel], T], model: ModelParcel, workshop: Workshop
) -> T:
    return work(workshop, model)
