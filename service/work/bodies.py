"""The two forms of a run's request and answer: JSON and safetensors."""

import json
from collections.abc import Callable
from functools import partial
from typing import Literal

import msgspec
from pydantic import ValidationError

from schemas.documents import parse_json
from schemas.problems import Unreadable, validation_faults
from schemas.requests import RunRequest
from service.errors import InvalidRequest
from service.work.running import RunOutcome, Tensors
from service.work.workshop import Workshop

Answer = tuple[bytes, list[str], float]
"""The body, the devices and the simulated latency."""
_Writer = Callable[[RunOutcome], Answer]

_SAFETENSORS_TYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32",
    "I32": "int32", "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16",
    "F32": "float32", "F64": "float64", "C64": "complex64", "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip


def read_json(workshop: Workshop, body: bytes) -> tuple[Tensors, _Writer]:
    from engines.diagnosis.samples import decode_inputs

    try:
        request = RunRequest.model_validate(parse_json(body))
    except ValidationError as error:
        raise InvalidRequest(*validation_faults(error)) from None
    inputs = decode_inputs(request.inputs, workshop.weights)
    return inputs, partial(_write_json, request.encoding)


def _write_json(encoding: Literal["data", "base64"], outcome: RunOutcome) -> Answer:
    from engines.ir.codec import encode_tensor

    answer = {
        "outputs": {name: encode_tensor(a, encoding) for name, a in outcome.outputs.items()},
        "devices": outcome.devices,
        "simulated_latency_us": outcome.latency_us,
    }
    return msgspec.json.encode(answer), outcome.devices, outcome.latency_us


def load_safetensors(content: bytes) -> Tensors:
    """Unlike the library's own loader, this knows ml_dtypes' types. Raises ValueError."""
    import ml_dtypes  # noqa: F401
    import numpy as np
    from safetensors import SafetensorError, deserialize

    try:
        entries = deserialize(content)
    except SafetensorError as error:
        raise ValueError(str(error)) from None
    tensors = {}
    for name, entry in entries:
        if (dtype := _SAFETENSORS_TYPES.get(entry["dtype"])) is None:
            raise ValueError(f"'{name}' has the packed type {entry['dtype']}")
        tensors[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return tensors


def read_safetensors(workshop: Workshop, body: bytes) -> tuple[Tensors, _Writer]:
    try:
        return load_safetensors(body), _write_safetensors
    except ValueError as error:
        message = f"The body does not parse as safetensors: {error}. Send JSON as application/json."
        raise Unreadable.of("invalid_safetensors", message) from None


def _write_safetensors(outcome: RunOutcome) -> Answer:
    import numpy as np
    from safetensors.numpy import save

    for name, array in outcome.outputs.items():
        if name == "__metadata__" or array.dtype.name not in _SAFETENSORS_TYPES.values():
            message = f"Safetensors cannot hold the output {json.dumps(name)}. Ask in JSON."
            raise InvalidRequest.of("needs_json", message)
    # The library reads an array's memory as it lies, whatever its strides.
    outputs = {name: np.asarray(array, order="C") for name, array in outcome.outputs.items()}
    return save(outputs), outcome.devices, outcome.latency_us
