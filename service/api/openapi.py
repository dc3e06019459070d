"""What the OpenAPI document says beyond what FastAPI reads from the routes."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from schemas.accuracy import TuneRequest, VerifyRequest
from schemas.comparison import SweepRequest
from schemas.graph import Graph
from schemas.inference import InferRequest
from schemas.ops import CheckRequest, GraphOp, Rollback
from schemas.options import Options
from schemas.problems import Problem, Refusal
from schemas.requests import RunRequest, StoredRequest
from service.api.manual import add_manual
from service.errors import Forbidden, InvalidRequest, Unauthenticated

PROBLEM_JSON = "application/problem+json"
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

_READ_BY_HAND: list[type[BaseModel]] = [
    CheckRequest,
    Graph,
    GraphOp,
    InferRequest,
    Options,
    Rollback,
    Problem,
    RunRequest,
    StoredRequest,
    SweepRequest,
    TuneRequest,
    VerifyRequest,
]
"""Schemas of bodies that no route's signature names."""


def reference(schema: type[BaseModel]) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{schema.__name__}"}


def body(content: dict[str, Any]) -> dict[str, Any]:
    """`openapi_extra` for a route that reads its body itself."""
    return {"requestBody": {"required": True, "content": content}}


def json_body(schema: type[BaseModel]) -> dict[str, Any]:
    return body({"application/json": {"schema": reference(schema)}})


def problems(*refusals: type[Refusal]) -> dict[int | str, dict[str, Any]]:
    """`responses` for a route that can be refused in these ways."""
    content = {PROBLEM_JSON: {"schema": reference(Problem)}}
    return {
        refusal.status: {"description": refusal.title, "content": content} for refusal in refusals
    }


def complete_openapi(app: FastAPI, public: Sequence[APIRouter]) -> None:
    generate = app.openapi
    public_paths = {getattr(route, "path", "") for router in public for route in router.routes}

    def openapi() -> dict[str, Any]:
        if app.openapi_schema is not None:
            return app.openapi_schema
        document = generate()
        _, extra = models_json_schema(
            [(schema, "validation") for schema in _READ_BY_HAND],
            ref_template="#/components/schemas/{model}",
        )
        components = document["components"]
        components["schemas"] = extra["$defs"] | components["schemas"]
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for unused in "HTTPValidationError", "ValidationError":
            components["schemas"].pop(unused, None)
        for path, operations in document["paths"].items():
            for operation in operations.values():
                _complete(operation, needs_token=path not in public_paths)
        add_manual(document)
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _complete(operation: dict[str, Any], *, needs_token: bool) -> None:
    responses = operation["responses"]
    refusals: list[type[Refusal]] = [Forbidden]
    if needs_token:
        operation["security"] = [{"token": []}]
        refusals.append(Unauthenticated)
    if "422" in responses and PROBLEM_JSON not in responses["422"].get("content", {}):
        refusals.append(InvalidRequest)
    responses |= {str(status): entry for status, entry in problems(*refusals).items()}
