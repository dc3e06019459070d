"""A run's request and answer in the Open Inference Protocol, with its binary tensor extension."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from pydantic import ValidationError

from schemas.documents import parse_json
from schemas.inference import (
    DATATYPE_OF,
    DATATYPES,
    HEADER_LENGTH,
    VERSION,
    InferParameters,
    InferRequest,
    InferTensor,
    RequestedOutput,
)
from schemas.problems import Fault, InvalidInputs, Unreadable, suggest, validation_faults
from schemas.tensors import Tensor
from service.errors import InvalidRequest, TooLarge
from service.work.running import RunOutcome, Tensors
from service.work.workshop import Workshop

if TYPE_CHECKING:
    from engines.ir.dtypes import Array

Answer = tuple[bytes, int | None]
"""The body, and the length of its JSON where binary data follows."""

_NONE_GIVEN = InferParameters()
_ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS


@dataclass(frozen=True, slots=True)
class Inference:
    """What the API process knows of a request, without looking into its body."""

    model_name: str
    model_id: str
    outputs: list[str]
    body: bytes
    json_length: int | None
    is_compressed: bool
    max_body: int


def read_inference(
    workshop: Workshop, inference: Inference
) -> tuple[Tensors, Callable[[RunOutcome], Answer]]:
    body = _inflated(inference) if inference.is_compressed else inference.body
    position = len(body) if inference.json_length is None else inference.json_length
    try:
        request = InferRequest.model_validate(parse_json(body[:position]))
    except ValidationError as error:
        raise InvalidRequest(*validation_faults(error)) from None
    if faults := list(_request_faults(request, inference.outputs)):
        raise InvalidRequest(*faults)
    sizes = [(tensor.parameters or _NONE_GIVEN).binary_data_size for tensor in request.inputs]
    if (expected := position + sum(filter(None, sizes))) != len(body):
        message = (
            f"{HEADER_LENGTH} and the inputs' binary_data_size add up to {expected:,} bytes, but "
            f"the body has {len(body):,}."
        )
        raise Unreadable.of("invalid_binary_data", message)
    inputs: Tensors = {}
    for tensor, size in zip(request.inputs, sizes, strict=True):
        data = None if size is None else memoryview(body)[position : (position := position + size)]
        try:
            if tensor.name in inputs:
                raise ValueError("it is given twice")
            inputs[tensor.name] = _decode(tensor, data, workshop)
        except ValueError as error:
            message = f"Input '{tensor.name}': {str(error).rstrip('.')}."
            faults.append(Fault(code="invalid_tensor", message=message))
    if faults:
        raise InvalidInputs(*faults)

    by_default = (request.parameters or _NONE_GIVEN).binary_data_output
    binary = {}
    for output in request.outputs or [RequestedOutput(name=name) for name in inference.outputs]:
        chosen = (output.parameters or _NONE_GIVEN).binary_data
        binary[output.name] = by_default if chosen is None else chosen
    head = {"model_name": inference.model_name, "model_version": VERSION}
    head |= {} if request.id is None else {"id": request.id}
    return inputs, partial(_write, head, inference.model_id, binary)


def _inflated(inference: Inference) -> bytes:
    inflater = zlib.decompressobj(_ANY_ZLIB_HEADER)
    try:
        body = inflater.decompress(inference.body, inference.max_body + 1)
    except zlib.error as error:
        raise Unreadable.of("invalid_encoding", f"The body does not inflate: {error}.") from None
    if len(body) > inference.max_body:
        message = f"A body may inflate to {inference.max_body:,} bytes (--max-body)."
        raise TooLarge.of("body_limit", message)
    if not inflater.eof:
        raise Unreadable.of("invalid_encoding", "The compressed body ends early.")
    return body


def _request_faults(request: InferRequest, outputs: list[str]) -> Iterator[Fault]:
    for output in request.outputs or ():
        if output.name not in outputs:
            way_out = suggest(output.name, outputs) or f" It has {', '.join(outputs)}."
            message = f"The model has no output '{output.name}'.{way_out}"
            yield Fault(code="unknown_output", message=message)
    ports: list[InferTensor | RequestedOutput] = [*request.inputs, *(request.outputs or ())]
    for port in ports:
        for name in "classification", "shared_memory_region":
            if getattr(port.parameters, name, None):
                message = f"'{port.name}' asks for {name}, an extension that we do not have."
                yield Fault(code="unsupported_extension", message=message)


def _decode(tensor: InferTensor, data: memoryview | None, workshop: Workshop) -> "Array":
    import numpy as np

    from engines.ir.codec import decode_tensor
    from engines.ir.dtypes import unpack
    from engines.ir.types import TensorType

    dtype, values = DATATYPES.get(tensor.datatype.upper()), tensor.data
    if dtype is None:
        raise ValueError(f"there is no datatype '{tensor.datatype}', only {', '.join(DATATYPES)}")
    if (data is None) == (values is None):
        raise ValueError("give its values as either 'data' or binary data")
    if data is not None and dtype != "string":
        type = TensorType(dtype, tuple(tensor.shape))
        if len(data) != type.nbytes:
            raise ValueError(f"{type} takes {type.nbytes} bytes, but it has {len(data)}")
        array = unpack(data, dtype, type.shape)
        return np.asarray(array.view(np.uint8) != 0) if dtype == "bool" else array
    values = values if data is None else list(_strings(data))
    return decode_tensor(Tensor(dtype=dtype, shape=tensor.shape, data=values), workshop.blobs)


def _strings(data: memoryview) -> Iterator[str]:
    """Each is its length in four bytes, and then its text."""
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        if end > len(data):
            raise ValueError("its last string is cut short")
        yield str(data[4:end], "utf-8")
        data = data[end:]


def _write(
    head: dict[str, Any], model_id: str, binary: dict[str, bool], outcome: RunOutcome
) -> Answer:
    from engines.ir.codec import encode_tensor
    from engines.ir.dtypes import dtype_of

    outputs, tails = [], []
    for name, is_binary in binary.items():
        array = outcome.outputs[name]
        if (dtype := dtype_of(array)) not in DATATYPE_OF:
            message = (
                f"The protocol has no datatype for the output '{name}', a {dtype}. Leave it out "
                f"of 'outputs', or use /models/{model_id}/run."
            )
            raise InvalidRequest.of("unsupported_datatype", message)
        output: dict[str, Any] = {
            "name": name,
            "datatype": DATATYPE_OF[dtype],
            "shape": array.shape,
        }
        # Given no bytes, Triton's client would take the tensor for float64.
        if is_binary and array.size:
            tails.append(_as_bytes(array, dtype))
            output["parameters"] = {"binary_data_size": len(tails[-1])}
        else:
            output["data"] = encode_tensor(array)["data"]
        outputs.append(output)
    parameters = {
        "model_id": model_id,
        "devices": ",".join(outcome.devices),
        "simulated_latency_us": outcome.latency_us,
    }
    text = msgspec.json.encode(head | {"parameters": parameters, "outputs": outputs})
    return b"".join([text, *tails]), len(text) if tails else None


def _as_bytes(array: "Array", dtype: str) -> bytes:
    if dtype != "string":
        return array.tobytes()
    texts = (text.encode() for text in array.flat)
    return b"".join(len(text).to_bytes(4, "little") + text for text in texts)
