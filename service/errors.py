"""The service's branches of the error tree."""

from typing import ClassVar

from schemas.problems import Refusal


class Unauthenticated(Refusal):
    title = "A token is required"
    status = 401


class Forbidden(Refusal):
    title = "The request is not allowed"
    status = 403


class NotFound(Refusal):
    title = "There is no such thing"
    status = 404


class Stalled(Refusal):
    title = "The body stopped arriving"
    status = 408


class Conflict(Refusal):
    title = "The request conflicts with the present state"
    status = 409


class DamagedBlob(Conflict):
    title = "A stored file is damaged"


class TooLarge(Refusal):
    title = "A size limit was reached"
    status = 413


class BadRange(Refusal):
    title = "The file has no such range"
    status = 416


class InvalidRequest(Refusal):
    title = "The request is invalid"


class OverLimit(Refusal):
    title = "The work needs more than the service allows"


class TryLater(Refusal):
    """Nothing was done, and the same request may succeed later."""

    retry_after_s: ClassVar[int] = 1


class QueueFull(TryLater):
    title = "Too much of your work is waiting"
    status = 429


class Unavailable(TryLater):
    title = "The service cannot do this now"
    status = 503


class Failure(Refusal):
    title = "The service failed"
    status = 500


class StorageFull(Refusal):
    title = "The service is out of storage"
    status = 507


class CannotStart(Exception):
    """A mistake in the operator's set-up, told in one line."""


def internal_error() -> Refusal:
    message = "This is a fault of ours, and not of your request. The service's log has the cause."
    return Failure.of("internal_error", message)
