"""The work of checking a node against the catalog."""

from schemas.ops import CheckAnswer, CheckRequest
from service.work.workshop import Workshop


def check_node(workshop: Workshop, request: CheckRequest) -> CheckAnswer:
    from engines.inspection.support import check_support

    answer = check_support(request, workshop.toolchain)
    answer.generation = workshop.environment.catalog.generation
    return answer
