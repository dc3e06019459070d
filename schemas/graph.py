"""Graph JSON, and the other ways to name what is to be compiled."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from schemas.base import Digest, Schema
from schemas.tensors import DTypeName, Tensor

DEFAULT_OPSET = 21


class Input(Schema):
    name: str
    dtype: DTypeName
    shape: list[Annotated[int, Field(ge=-1, lt=2**63)] | str | None]
    """Sizes, or names that `dims` binds. -1 or null is a size that `shapes` gives."""


class Constant(Tensor):
    name: str
    placeholder: bool = False
    """A type with no values: the model is planned and timed, and cannot be run."""

    def _value_forms(self) -> int:
        return super()._value_forms() + self.placeholder


# A plain dict is several times cheaper than a model, and a graph may hold 100,000.
@with_config(ConfigDict(extra="forbid", use_attribute_docstrings=True))
class Node(TypedDict):
    name: NotRequired[str | None]
    op: str
    """An ONNX op, or a custom one. `domain::Name` names an op of another domain."""
    inputs: list[str]
    """Tensor names; "" stands for an absent optional input."""
    outputs: list[str]
    attrs: NotRequired[dict[str, Any]]
    engine: NotRequired[str | None]
    """Pins the node to an engine."""
    stream_label: NotRequired[str | None]
    """Equal labels share a stream, and different labels get different ones."""
    logic_device_id: NotRequired[str | None]
    redundant_logic_device_id: NotRequired[str | None]


class Subgraph(Schema):
    """The value of a graph attribute. It may read the tensors of the graphs around it."""

    name: str = "graph"
    inputs: list[Input | str] = []
    """A bare name takes its type from the node that owns the subgraph."""
    constants: list[Constant] = []
    nodes: list[Node]
    outputs: list[str]


class Graph(Schema):
    """A graph, and a complete request to compile it."""

    json_schema: str | None = Field(default=None, alias="$schema")
    """For editors; it has no effect."""
    name: str = "graph"
    opset: int = DEFAULT_OPSET
    """The ONNX opset that gives the ops their meaning."""
    inputs: list[Input]
    constants: list[Constant] = []
    nodes: list[Node]
    """In any order."""
    outputs: list[str]
    logic_device_id: str | None = None
    """The default for the nodes."""
    redundant_logic_device_id: str | None = None
    options: dict[str, Any] = {}
    """As the Options schema. They are checked with the graph, so all faults come together."""


class Source(Schema):
    """The blobs that hold what is to be compiled."""

    format: Literal["onnx", "json"]
    digest: Digest
    external_data: dict[str, Digest] = {}
    """An ONNX model's data files, by the location that the model names."""
