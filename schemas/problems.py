"""The one tree of errors that users see, and their form on the wire (RFC 9457)."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, ValidationError

from schemas.base import Schema

_MAX_SUGGESTIONS = 10
MAX_FAULTS_OF_A_CODE = 1000

_Quoting = Annotated[
    str, AfterValidator(lambda text: text.encode(errors="backslashreplace").decode())
]
"""It may quote half of a surrogate pair, which could not be written out."""


class Fault(Schema):
    """One thing that is wrong."""

    code: str
    """Stable, for programs to test."""
    node: _Quoting | None = None
    """The user's name for the node at fault."""
    message: _Quoting
    """The cause, and the way out."""
    location: str | None = None
    """For `missing_external_data`: the data file, as the model names it."""


class Problem(Schema):
    """The body of every error."""

    title: str
    status: int
    errors: list[Fault] = []


def abridged(faults: Sequence[Fault]) -> list[Fault]:
    """The faults to show. Where one code has too many, the last that is shown counts the rest."""
    # A client uploads the data files that the faults name, so it needs them all.
    totals = Counter(fault.code for fault in faults if fault.location is None)
    seen, shown = Counter[str](), []
    for fault in faults:
        seen[fault.code] += 1
        total = totals[fault.code]
        if total <= MAX_FAULTS_OF_A_CODE or seen[fault.code] < MAX_FAULTS_OF_A_CODE:
            shown.append(fault)
        elif seen[fault.code] == MAX_FAULTS_OF_A_CODE:
            left = total - MAX_FAULTS_OF_A_CODE + 1
            message = f"{left:,} more faults have this code. Fix those above to see them."
            shown.append(Fault(code=fault.code, message=message))
    return shown


class Refusal(Exception):
    """An error that is told to the user. A subclass names its title and HTTP status."""

    title: ClassVar[str] = "The request was refused"
    status: ClassVar[int] = 422

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = faults

    @classmethod
    def of(cls, code: str, message: str, node: str | None = None) -> "Refusal":
        return cls(Fault(code=code, node=node, message=message))

    def problem(self) -> Problem:
        return Problem(title=self.title, status=self.status, errors=abridged(self.faults))

    def __reduce__(self) -> tuple[type["Refusal"], tuple[Fault, ...]]:
        """Only what is shown leaves a worker's process."""
        return type(self), tuple(abridged(self.faults))

    def __str__(self) -> str:
        return "\n".join(
            f"{fault.node}: {fault.message}" if fault.node else fault.message
            for fault in abridged(self.faults)
        )


class Unreadable(Refusal):
    title = "The body does not parse"
    status = 400


class UnknownBlob(Refusal):
    title = "There is no such blob"
    status = 404


class InvalidGraph(Refusal):
    title = "The graph is invalid"


class InvalidModel(Refusal):
    title = "The model is invalid"


class InvalidInputs(Refusal):
    title = "The inputs do not fit the model"


class RunFailed(Refusal):
    title = "The run failed"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to append that offers the nearest known name, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


def strangers(given: Iterable[str], known: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each name that is not known. Searching is slow, so only the first come with a suggestion."""
    for index, name in enumerate(sorted(set(given).difference(known))):
        yield name, suggest(name, known) if index < _MAX_SUGGESTIONS else ""


def describe_location(location: Sequence[int | str]) -> str:
    """Write a path into a document as users would: `nodes[3].inputs`."""
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")


def describe_error(error: Any, within: Sequence[int | str] = ()) -> str:
    """One entry of a pydantic error as a sentence that starts with its place."""
    place = describe_location([*within, *error["loc"]]) or "The document"
    message = "there is no such field" if error["type"] == "extra_forbidden" else error["msg"]
    return f"{place}: {message.removeprefix('Value error, ').rstrip('.')}."


def validation_faults(error: ValidationError, code: str = "invalid_field") -> list[Fault]:
    return [Fault(code=code, message=describe_error(entry)) for entry in error.errors()]
