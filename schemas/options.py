"""What a user may ask of a compile."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.base import Schema
from schemas.devices import Deployment
from schemas.tensors import Size


class Options(Schema):
    """The options of a compile."""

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
    precision: Literal["origin"] = "origin"
    """`origin` keeps the graph's own types."""
    exclude_engines: list[str] = []
    """Engines that take no node, unless the node is pinned to them."""
    disable_passes: list[str] = []
    """Passes to leave out; `all` leaves only what a build needs."""
    max_streams: Annotated[int, Field(ge=1)] | None = None
    """An upper limit on the streams of a submodel."""
    pins: dict[str, str] = {}
    """Engines by node name: what `engine` on a node does, for ONNX models too."""
    logic_device_id: str | None = None
    """The devices of every node that names none."""
    redundant_logic_device_id: str | None = None
    deployment: Deployment | None = None
    """Devices by node name."""
    use_cache: bool = True
    """`false` compiles afresh, reusing no earlier result."""
