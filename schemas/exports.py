"""What a user may ask of an export to ONNX."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.base import Schema

OLDEST_EXPORT_OPSET = 18
USUAL_OPSET = 21

Rounding = Literal["kernel", "op"]


class ExportOptions(Schema):
    gear: Annotated[int, Field(ge=0)] | None = None
    """Which gear to export; by default the largest."""
    opset: Annotated[int, Field(ge=OLDEST_EXPORT_OPSET, le=999)] | None = None
    """By default the first from 21 on that has every op of the model."""
    rounding: Rounding = "kernel"
    """Where 16-bit floats are rounded. `kernel`: only where a kernel stores them, which gives the
    simulator's results. `op`: after every op, which leaves no casts inside kernels."""


class ExportRequest(ExportOptions):
    data_file: Annotated[str, Field(pattern=r"^[^/\\\x00]*[^/\\\x00.]$", max_length=255)] | None = (
        None
    )
    """Leave the large weights out, and name this file beside the model as their place."""
