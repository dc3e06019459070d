"""A built model. Records refer to one another by index.

These are msgspec structs, which are checked as they are decoded like pydantic's models, and are
cheap enough to make one for every tensor.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from engines.ir.types import TensorType, shared_type
from schemas.plan import BufferKind
from schemas.problems import InvalidModel
from schemas.targets import Target

FORMAT = 1
ALIGNMENT = 512

Index = Annotated[int, Meta(ge=0)]
Duration = Annotated[float, Meta(ge=0, le=1e300)]


class Record(Struct, omit_defaults=True, gc=False):
    pass


class Typed(Record):
    dtype: str
    shape: tuple[Annotated[int, Meta(ge=-2)], ...]

    @property
    def type(self) -> TensorType:
        return shared_type(self.dtype, self.shape)


class OpRecord(Record):
    kind: str
    """The name of the op's class."""
    attrs: dict[str, Any]


class InlineRecord(Typed, tag="inline"):
    data: bytes | list[str]


class RangeRecord(Typed, tag="range"):
    blob: str
    offset: Index


class RecipeRecord(Typed, tag="recipe"):
    op: Index
    inputs: list[Index | None]
    """Earlier constants."""
    output: Index


class PlaceholderRecord(Typed, tag="placeholder"):
    pass


ConstantRecord = InlineRecord | RangeRecord | RecipeRecord | PlaceholderRecord


class Buffer(Record):
    name: str
    kind: BufferKind
    size: Index | None
    """None where it is sized at run time."""
    offset: Index | None = None
    constant: Index | None = None


class Tensor(Typed):
    """A typed view of a buffer."""

    name: str
    buffer: Index
    offset: Index = 0
    layout: str = "ND"


class Step(Record):
    """One op of a kernel. A task's registers are its reads, then each step's outputs in turn."""

    op: Index
    node: str
    inputs: list[Index | None]
    dtypes: list[str]
    names: list[str] = []
    """Of its outputs."""


class Cost(Record):
    """What a task asks of the chip, when it has the chip to itself."""

    launch_us: Duration = 0.0
    compute_us: Duration = 0.0
    """On the cube, or on a CPU."""
    memory_us: Duration = 0.0
    """On the device's memory, which all tasks share."""
    vector_us: Duration = 0.0
    l2_us: Duration = 0.0
    """On its cores' ports to the L2 cache, which every load and store passes."""
    useful_us: Duration = 0.0
    """What its work would take on the whole unit at its peak, with no padding."""
    cores: Annotated[int, Meta(ge=0, le=1 << 30)] = 0
    """The cores that it holds. 0 stands for all."""
    tile: tuple[Index, ...] = ()
    slices: Index = 1
    """The parts in which it is timed to take the batch, so that they stay in the L2 cache."""


class Task(Record):
    kernel: str
    engine: str
    reads: list[Index]
    """Tensors."""
    writes: list[Index]
    steps: list[Step]
    results: list[Index]
    """The register that each write stores."""
    cost: Cost
    origins: list[Index]
    """Positions in the program's `node_names`."""
    partition: Index = 0
    stream: Index = 0
    after: list[Index] = []
    """The tasks of other streams that it waits for."""
    in_place: list[tuple[Index, Index]] = []
    """Pairs of buffers: one that it reads last, and one that it writes over it."""
    workspace: Index | None = None
    """A buffer. The bodies of a control task have their arenas there."""
    bodies: list["Plan"] = []


class Plan(Record):
    buffers: list[Buffer]
    tensors: list[Tensor]
    tasks: list[Task]
    """In launch order."""
    inputs: list[Index]
    """Tensors."""
    outputs: list[Index]
    arena_bytes: Index = 0
    arena_lower_bound_bytes: Index = 0

    def with_bodies(self) -> Iterator["Plan"]:
        yield self
        for task in self.tasks:
            for body in task.bodies:
                yield from body.with_bodies()


class Submodel(Record):
    process_engine: str
    logic_device_id: str | None
    redundant_logic_device_id: str | None
    inputs: list[str]
    """The model's inputs, or outputs of earlier submodels."""
    outputs: list[str]
    plan: Plan


class PortRecord(Typed):
    name: str
    default: Index | None = None
    """The constant that stands in for an input that is not fed."""


class Gear(Record):
    binding: dict[str, int | list[int]]
    inputs: list[PortRecord]
    outputs: list[PortRecord]
    submodels: list[Submodel]
    """In an order in which they can run."""
    latency_us: Duration
    dynamic_causes: list[str] = []

    def plans(self) -> Iterator[Plan]:
        for submodel in self.submodels:
            yield from submodel.plan.with_bodies()


class Program(Record):
    format: int
    name: str
    target: dict[str, Any]
    """The whole description, so that the model does not change with the operator's files."""
    node_names: list[str]
    ops: list[OpRecord]
    constants: list[ConstantRecord]
    gears: list[Gear]

    @property
    def chip(self) -> Target:
        return Target.model_validate(self.target)

    @property
    def largest_gear(self) -> int:
        sizes = [sum(abs(port.type.size) for port in gear.inputs) for gear in self.gears]
        return sizes.index(max(sizes))


class _Versioned(Struct):
    format: int


def encode_program(program: Program) -> bytes:
    return msgspec.msgpack.encode(program)


def decode_program(data: bytes | memoryview) -> Program:
    try:
        if (format := msgspec.msgpack.decode(data, type=_Versioned).format) != FORMAT:
            raise InvalidModel.of(
                "unknown_format",
                f"The model has format {format}, and this npuforge reads format {FORMAT}. "
                "Upgrade npuforge, or compile the model again.",
            )
        return msgspec.msgpack.decode(data, type=Program)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InvalidModel.of("damaged_model", f"The program is damaged: {error}.") from error


def referenced_blobs(program: Program) -> frozenset[str]:
    return frozenset(c.blob for c in program.constants if isinstance(c, RangeRecord))


def used_constants(gear: Gear) -> set[int]:
    """The constants that a device holds to run a gear, as opposed to what they are made from."""
    weights = {buffer.constant for plan in gear.plans() for buffer in plan.buffers}
    defaults = {port.default for port in gear.inputs}
    return {index for index in weights | defaults if index is not None}
