"""The bodies of compile and run requests, and the answer to a run."""

from typing import Any, Literal, Self

from pydantic import model_validator

from schemas.base import Digest, Schema
from schemas.tensors import Tensor


class StoredRequest(Schema):
    """A request to compile a file that was uploaded to /blobs."""

    onnx: Digest | None = None
    """An ONNX model."""
    graph: Digest | None = None
    """A graph JSON file."""
    external_data: dict[str, Digest] = {}
    """The ONNX model's data files, by the location that the model names."""
    options: dict[str, Any] = {}
    """As the Options schema. They override a graph's own, key by key."""

    @model_validator(mode="after")
    def _check_one_file_is_named(self) -> Self:
        if (self.onnx is None) == (self.graph is None):
            raise ValueError("give exactly one of 'onnx' and 'graph'")
        return self


class RunRequest(Schema):
    inputs: dict[str, Tensor]
    encoding: Literal["data", "base64"] = "data"
    """How the outputs are written."""


class RunAnswer(Schema):
    outputs: dict[str, Tensor]
    devices: list[str]
    """The devices that ran the model, in the order of their first use."""
    simulated_latency_us: float
