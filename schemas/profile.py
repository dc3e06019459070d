"""Where a model's estimated time goes."""

from typing import Literal

from typing_extensions import TypedDict

from schemas.base import Schema

Bound = Literal["compute", "memory", "launch"]


# Rows are plain dicts, because there is one for each task.
class KernelProfile(TypedDict):
    """One top-level task. Times are in microseconds, on the whole model's clock."""

    submodel: int
    task: int
    """Its position in the submodel's plan."""
    kernel: str
    engine: str
    stream: int
    start_us: float
    end_us: float
    time_us: float
    bound: Bound
    """The largest of the three times below, which are those it has with the chip to itself."""
    launch_us: float
    compute_us: float
    memory_us: float
    utilization: float
    """Its useful work, over what all cores of its unit could do at their peak meanwhile."""
    cores: int
    memory_bytes: int
    """What it moves to and from the device's memory, past the L2 cache."""
    tile: list[int]
    """Rows, depth and columns on the cube; elements on a vector unit; otherwise empty."""
    slices: int
    """The parts in which it is timed to take the batch, so that they stay in the L2 cache."""
    nodes: list[str]
    """The user's nodes whose work it does."""


class Transfer(TypedDict):
    """Tensors that cross a link."""

    submodel: int | None
    """The one that receives them. Null where the host hands the model's outputs back."""
    bytes: int
    start_us: float
    end_us: float


class Profile(Schema):
    target: str
    calibrated: bool
    """Whether the target's constants were fitted to measurements of the real chip."""
    estimated_latency_us: float
    time_by_engine_us: dict[str, float]
    time_by_bound_us: dict[Bound, float]
    kernels: list[KernelProfile]
    """By submodel, in launch order."""
    transfers: list[Transfer]
    trace_url: str
    """The same timeline as a file that Perfetto opens."""
