"""A compile worker's answers about a model's time."""

from service.work.workshop import ModelParcel, Workshop


def profile_as_json(workshop: Workshop, model: ModelParcel, gear: int | None) -> bytes:
    from engines.timing.profile import describe_profile

    return describe_profile(workshop.program(model), model.id, gear).model_dump_json().encode()


def trace_as_json(workshop: Workshop, model: ModelParcel, gear: int | None) -> bytes:
    from engines.timing.profile import encode_trace

    return encode_trace(workshop.program(model), gear)
