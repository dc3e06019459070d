"""The parts of the OpenAPI document that teach: an introduction, examples, and every error."""

from typing import Any

from schemas.problems import Fault, Problem
from service.api.error_codes import STATUSES, Status

Document = dict[str, Any]

_INTRODUCTION = """\
Send a graph or an ONNX model to `POST /compile`. The answer says where each node runs, how much
memory the model needs and how fast it is. `POST /models/{model_id}/run` then runs it on the
simulator. The examples all belong to one small graph, so they can be tried in turn.

Every error is a problem document (RFC 9457) that lists all its faults, each under a stable code.
"""
_X = {"dtype": "float32", "shape": [2, 2], "data": [1, 2, 3, 4]}
_Y = {"dtype": "float32", "shape": [2, 2], "data": [7, -1, 15, -2.2]}
_DIGEST = "9f2c" * 16
_GRAPH = {
    "name": "example",
    "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", 2]}],
    "constants": [{"name": "w", "dtype": "float32", "shape": [2, 2], "data": [1, -2, 3, -4]}],
    "nodes": [
        {"name": "fc", "op": "MatMul", "inputs": ["x", "w"], "outputs": ["h"]},
        {
            "name": "act",
            "op": "LeakyRelu",
            "inputs": ["h"],
            "outputs": ["y"],
            "attrs": {"alpha": 0.1},
        },
    ],
    "outputs": ["y"],
    "options": {"dims": {"batch": 2}},
}
_SOURCES = {
    "graph JSON": _GRAPH,
    "an ONNX file in /blobs": {"onnx": _DIGEST, "options": {"dims": {"batch": 2}}},
}
_REQUESTS: dict[str, Document] = {
    "compile_model": _SOURCES,
    "check_model": _SOURCES,
    "sweep_model": {
        "two chips": {
            "onnx": _DIGEST,
            "options": {"dims": {"batch": 2}},
            "vary": {"target": ["ascend310p3", "ascend910b2"]},
        }
    },
    "run_model": {
        "numbers": {"inputs": {"x": _X}},
        "bytes": {
            "inputs": {
                "x": {"dtype": "float32", "shape": [2, 2], "base64": "AACAPwAAAEAAAEBAAACAQA=="}
            },
            "encoding": "base64",
        },
    },
    "infer": {
        "numbers": {
            "inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 2], "data": _X["data"]}]
        }
    },
    "verify_model": {"given inputs": {"inputs": {"x": _X}}, "seeded inputs": {"seed": 1}},
    "tune_precision": {"one sample": {"samples": [{"x": _X}], "tolerance": 0.01}},
    "check_op": {
        "int64 arithmetic": {"op": "Add", "inputs": [{"dtype": "int64", "shape": [8]}] * 2}
    },
    "define_op": {
        "Swish": {
            "inputs": [{"name": "x", "type": "T"}],
            "outputs": [{"name": "y", "type": "T"}],
            "types": {"T": ["float16", "float32"]},
            "body": [
                {"op": "Sigmoid", "inputs": ["x"], "outputs": ["s"]},
                {"op": "Mul", "inputs": ["x", "s"], "outputs": ["y"]},
            ],
        }
    },
    "roll_back_op": {"to the version before": {}},
}
_ANSWERS: dict[str, Document] = {
    "upload_blob": {"digest": _DIGEST, "size": 214},
    "run_model": {"outputs": {"y": _Y}, "devices": ["0:0:0"], "simulated_latency_us": 7.5},
    "infer": {
        "model_name": "example",
        "model_version": "1",
        "parameters": {"model_id": _DIGEST, "devices": "0:0:0", "simulated_latency_us": 7.5},
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 2], "data": _Y["data"]}],
    },
}
_PARAMETERS = {
    "model_id": "The id that a compile or an upload answered with.",
    "other_id": "The id of the model to compare with.",
    "job_id": "The id that an asynchronous compile answered with.",
    "digest": "The BLAKE3 of the bytes, in hex.",
    "device_id": "Such as 0:0:0.",
    "name": "A node's name.",
    "size": "Only those of this many bytes.",
    "state": "Only those in this state.",
    "max_latency_us": "The most that the estimate may be.",
    "max_arena_bytes": "The most that the arena may take.",
    "Prefer": "`respond-async` asks for a job.",
    "if-none-match": "An earlier answer's ETag.",
    "content-encoding": "How the body is compressed.",
}


def add_manual(document: Document) -> None:
    document["info"]["description"] = _INTRODUCTION
    document["components"]["responses"] = {
        f"Problem{number}": _problem(number, status) for number, status in STATUSES.items()
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            _add_examples(operation)
            _add_errors(operation, path)
            for parameter in operation.get("parameters", ()):
                if parameter["name"] in _PARAMETERS:
                    parameter.setdefault("description", _PARAMETERS[parameter["name"]])


def _problem(number: int, status: Status) -> Document:
    groups = [[f"`{code}`" for code in part.split()] for part in status.codes.split("\n\n")]
    fault = Fault(code=status.codes.split()[0], message=status.example)
    example = Problem(title=status.meaning.partition(".")[0], status=number, errors=[fault])
    content = {"schema": {"$ref": "#/components/schemas/Problem"}, "example": example.model_dump()}
    return {
        "description": "\n\n".join([f"{status.meaning}.", *map(", ".join, groups)]),
        "content": {"application/problem+json": content},
    }


def _add_examples(operation: Document) -> None:
    name = operation["operationId"].removesuffix("_at_version")
    if name in _REQUESTS:
        examples = {title: {"value": value} for title, value in _REQUESTS[name].items()}
        operation["requestBody"]["content"]["application/json"]["examples"] = examples
    if name in _ANSWERS:
        operation["responses"]["200"]["content"]["application/json"]["example"] = _ANSWERS[name]


def _add_errors(operation: Document, path: str) -> None:
    """Those that the route declares, and those that follow from its kind."""
    responses = operation["responses"]
    numbers = {500, *(int(key) for key in responses if key.isdecimal() and int(key) >= 400)}
    if "security" in operation:
        numbers.add(503)
    if "requestBody" in operation:
        numbers |= {400, 408, 413, 422}
    if "{" in path:
        numbers.add(404)
    if "{model_id}" in path or path.startswith(("/v2/models", "/ops")) or path == "/models":
        # These hand work to a compile worker or a device, or read a stored model.
        numbers |= {409, 422, 429}
    for number in sorted(numbers):
        responses.pop(str(number), None)
        responses[str(number)] = {"$ref": f"#/components/responses/Problem{number}"}
