"""The application: its routes, behind the guard."""

from fastapi import APIRouter, FastAPI
from starlette.types import ASGIApp

from service.api import (
    access,
    blobs,
    compile,
    diagnosis,
    exports,
    farm,
    health,
    inference,
    jobs,
    models,
    ops,
    profiles,
    wiring,
)
from service.api.guard import Guard
from service.api.openapi import complete_openapi
from service.api.problems import answer_errors_as_problems
from service.core import Service
from service.dashboard import routes as dashboard

PUBLIC_ROUTERS: list[APIRouter] = [
    health.router,
    access.router,
    dashboard.router,
    exports.public_router,
    inference.public_router,
]
"""Routes that answer without a token. They tell nothing of any client."""

ROUTERS: list[APIRouter] = [
    compile.router,
    blobs.router,
    models.router,
    wiring.router,
    exports.router,
    profiles.router,
    diagnosis.router,
    jobs.router,
    ops.router,
    farm.router,
    inference.router,
]


def create_app(service: Service) -> ASGIApp:
    app = FastAPI(
        title="npuforge",
        summary="A compile service for NPU graphs",
        version="1",
        # FastAPI's own pages would load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for router in *PUBLIC_ROUTERS, *ROUTERS:
        app.include_router(router)
    answer_errors_as_problems(app)
    complete_openapi(app, PUBLIC_ROUTERS)
    return Guard(app, service, [route for router in PUBLIC_ROUTERS for route in router.routes])
