"""What a user may ask of a compile."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from schemas.base import Schema
from schemas.devices import Deployment
from schemas.tensors import Size

FloatType = Literal["fp32", "fp16", "bf16"]


class _Hyphenated(Schema):
    model_config = ConfigDict(serialize_by_alias=True)


class ListChanges(_Hyphenated):
    """Ops that enter or leave one list."""

    add: list[str] = Field([], alias="to-add")
    remove: list[str] = Field([], alias="to-remove")


class MixedPrecisionList(_Hyphenated):
    """White ops are lowered, black ones keep their type, and gray ones follow their inputs."""

    white: ListChanges = Field(default_factory=ListChanges.model_construct, alias="white-list")
    black: ListChanges = Field(default_factory=ListChanges.model_construct, alias="black-list")
    gray: ListChanges = Field(default_factory=ListChanges.model_construct, alias="gray-list")

    @model_validator(mode="after")
    def _one_list_each(self) -> Self:
        added = Counter(op for each in (self.white, self.black, self.gray) for op in {*each.add})
        if twice := sorted(op for op, lists in added.items() if lists > 1):
            raise ValueError(f"{', '.join(twice)} may be added to one list only")
        return self


class Options(Schema):
    """The options of a compile."""

    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The model's name, in place of the graph's. Inference clients ask for a model by it."""
    target: str = "ascend910b2"
    """The chip to build for."""
    dims: dict[str, Size] = {}
    """Sizes for the inputs' named dimensions."""
    shapes: dict[str, list[Size]] = {}
    """Whole shapes, by input name."""
    gears: list[dict[str, Size | list[Size]]] = []
    """Several bindings in one model. Each maps dimensions to sizes, or inputs to shapes."""
    outputs: list[str] = []
    """Cut the graph at these tensors, which become its outputs."""
    precision: Literal["origin", "fp16", "bf16", "mixed"] = "origin"
    """`origin` keeps the graph's own types. Inputs and outputs always keep theirs."""
    node_precision: dict[str, FloatType] = {}
    """Float types by node name. They count before `op_precision` and `precision`."""
    op_precision: dict[str, FloatType] = {}
    """Float types by op."""
    mixed_precision_list: MixedPrecisionList | None = None
    """Changes to the lists of `mixed`, as in a file for ATC's `--modify_mixlist`."""
    exclude_engines: list[str] = []
    """Engines that take no node, unless the node is pinned to them."""
    disable_passes: list[str] = []
    """Passes to leave out; `all` leaves only what a build needs."""
    max_streams: Annotated[int, Field(ge=1)] | None = None
    """An upper limit on the streams of a submodel."""
    optimize_for: Literal["latency", "memory"] = "latency"
    """`memory` gives up concurrent streams and padded layouts for the smallest arena."""
    memory_budget: Annotated[int, Field(ge=0)] | None = None
    """The most that `arena_bytes` may be. A model that cannot meet it is refused."""
    pins: dict[str, str] = {}
    """Engines by node name: what `engine` on a node does, for ONNX models too."""
    logic_device_id: str | None = None
    """The devices of every node that names none."""
    redundant_logic_device_id: str | None = None
    deployment: Deployment | None = None
    """Devices by node name."""
    use_cache: bool = True
    """`false` compiles afresh, reusing no earlier result."""
