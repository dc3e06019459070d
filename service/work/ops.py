"""The work of a compile slot that concerns ops."""

from schemas.ops import CheckAnswer, CheckRequest
from service.work.workshop import ModelParcel, Workshop


def check_node(workshop: Workshop, request: CheckRequest) -> CheckAnswer:
    from engines.inspection.support import check_support

    answer = check_support(request, workshop.toolchain)
    answer.generation = workshop.environment.catalog.generation
    return answer


def kernels_as_text(workshop: Workshop, model: ModelParcel, gear: int | None) -> str:
    from engines.model.kernel_text import kernel_graph_text

    return kernel_graph_text(workshop.program(model), gear)
