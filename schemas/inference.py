"""The Open Inference Protocol (KServe v2). Fields that we do not know are ignored, as it asks."""

from typing import Any

from pydantic import ConfigDict

from schemas.base import Schema
from schemas.tensors import Size, Sizes

DATATYPES = {
    "BOOL": "bool", "UINT8": "uint8", "UINT16": "uint16", "UINT32": "uint32", "UINT64": "uint64",
    "INT8": "int8", "INT16": "int16", "INT32": "int32", "INT64": "int64", "FP16": "float16",
    "FP32": "float32", "FP64": "float64", "BF16": "bfloat16", "BYTES": "string",
}  # fmt: skip
DATATYPE_OF = {dtype: datatype for datatype, dtype in DATATYPES.items()}
HEADER_LENGTH = "Inference-Header-Content-Length"
VERSION = "1"
"""A model never changes, so each has this one version."""


class _Open(Schema):
    model_config = ConfigDict(extra="ignore")


class InferParameters(_Open):
    binary_data_output: bool = False
    """Of a request: answer with binary data, unless an output says otherwise."""
    binary_data_size: Size | None = None
    """Of a tensor: how many of the bytes that follow the JSON are its values."""
    binary_data: bool | None = None
    """Of a requested output."""
    classification: int = 0
    """Refused, unless it is 0."""
    shared_memory_region: str | None = None
    """Refused."""


class TensorMetadata(_Open):
    name: str
    datatype: str
    shape: list[int]
    """-1 is a size that differs between gears, or that only a run can tell."""


class InferTensor(_Open):
    name: str
    datatype: str
    shape: Sizes
    parameters: InferParameters | None = None
    data: Any = None
    """Row-major, flat or nested."""


class RequestedOutput(_Open):
    name: str
    parameters: InferParameters | None = None


class InferRequest(_Open):
    id: str | None = None
    """Repeated in the answer."""
    parameters: InferParameters | None = None
    inputs: list[InferTensor]
    outputs: list[RequestedOutput] | None = None
    """By default, all."""


class InferAnswer(_Open):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str | float]
    """`model_id`, `devices` and `simulated_latency_us`."""
    outputs: list[InferTensor]


class ServerMetadata(Schema):
    name: str = "npuforge"
    version: str
    """A digest of the compiler."""
    extensions: list[str] = ["binary_tensor_data", "model_configuration"]


class ModelMetadata(Schema):
    name: str
    versions: list[str] = [VERSION]
    platform: str = "npuforge"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(Schema):
    name: str
    data_type: str
    dims: list[int]
    optional: bool = False


class ModelConfig(Schema):
    """What Triton's clients read of a model's configuration."""

    name: str
    platform: str = "npuforge"
    max_batch_size: int = 0
    """Shapes are given whole, with their batch."""
    input: list[TensorConfig]
    output: list[TensorConfig]


class RepositoryEntry(Schema):
    name: str
    version: str = VERSION
    state: str = "READY"


class Liveness(Schema):
    live: bool = True


class Readiness(Schema):
    name: str | None = None
    ready: bool = True
