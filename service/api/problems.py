"""The one place where errors become HTTP answers."""

import json
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from schemas.problems import Fault, Problem, Refusal, Unreadable, describe_error
from service.api.openapi import PROBLEM_JSON
from service.errors import InvalidRequest, TryLater, Unauthenticated, internal_error


def refusal_response(refusal: Refusal, more_headers: dict[str, str] | None = None) -> Response:
    headers = dict(more_headers or {})
    if isinstance(refusal, TryLater):
        headers["Retry-After"] = str(refusal.retry_after_s)
    if isinstance(refusal, Unauthenticated):
        headers["WWW-Authenticate"] = "Bearer"
    return _ProblemResponse(refusal.problem(), headers)


def answer_errors_as_problems(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> Response:
        return refusal_response(refusal)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(request: Request, error: ClientDisconnect) -> Response:
        return refusal_response(Unreadable.of("incomplete_body", "The body ended early."))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        if unparsed := [entry for entry in error.errors() if entry["type"] == "json_invalid"]:
            message = f"The body is not JSON: {unparsed[0]['ctx']['error']}."
            return refusal_response(Unreadable.of("invalid_json", message))
        faults = [Fault(code="invalid_field", message=describe_error(e)) for e in error.errors()]
        return refusal_response(InvalidRequest(*faults))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        # FastAPI wraps whatever is raised while it reads a body.
        if isinstance(error.__cause__, Refusal):
            return refusal_response(error.__cause__)
        status = HTTPStatus(error.status_code)
        message = f"{request.method} {request.url.path}: {error.detail}. See /openapi.json."
        fault = Fault(code=status.name.lower(), message=message)
        problem = Problem(title=status.phrase, status=status, errors=[fault])
        return _ProblemResponse(problem, dict(error.headers or {}))

    @app.exception_handler(Exception)
    async def failed(request: Request, error: Exception) -> Response:
        return refusal_response(internal_error())


class _ProblemResponse(Response):
    def __init__(self, problem: Problem, headers: dict[str, str]) -> None:
        self._problem, self._more_headers = problem, headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem, document = self._problem, self._problem.model_dump()
        if scope["path"].split("/")[:2] == ["", "v2"]:
            # Clients of the inference protocol show this member and no other.
            document["error"] = " ".join(f.message for f in problem.errors) or problem.title
        # A message may quote half of a surrogate pair, which only an escape can carry.
        super().__init__(json.dumps(document), problem.status, self._more_headers, PROBLEM_JSON)
        await super().__call__(scope, receive, send)
