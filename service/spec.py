"""A compile as the service keeps it: all that a worker needs, and what it gives back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from blake3 import blake3

from schemas.base import Digest, Schema
from schemas.graph import Source


class CatalogManifest(Schema):
    """The custom ops in service at one moment. A job keeps that of its submission."""

    generation: int = 0
    index: Digest | None = None
    """A blob that gives the package of each custom op and engine. Packages are blobs too."""


class CompileSpec(Schema):
    source: Source
    options: dict[str, Any]
    key: str
    """The same for all requests that ask for the same build."""
    use_cache: bool
    blobs: list[Digest]
    """The blobs that the request names and its client may read, the source among them."""
    catalog: CatalogManifest

    def stored(self) -> str:
        # Options are kept as they were sent, and pydantic would write a NaN among them as null.
        return json.dumps(self.model_dump())

    @classmethod
    def restore(cls, text: str) -> "CompileSpec":
        return cls.model_validate(json.loads(text))


@dataclass(frozen=True, slots=True)
class BuiltModel:
    id: str
    name: str
    target: str
    program: bytes
    summary: bytes
    """A ModelSummary as JSON."""
    blobs: list[str]


@dataclass(frozen=True, slots=True)
class BuildRecord:
    """What a compile answered, and on what that depended."""

    id: str
    model_id: str
    resolved: dict[str, str]
    needs: list[str]
    """The blobs that it read, apart from the source."""
    report: bytes
    """The answer's members that follow `cached`, as JSON."""
    gear_rows: bytes | None = None
    """Where there are several gears, a line of JSON with the assignments of each."""

    def answer(self, *, cached: bool) -> bytes:
        """The CompileReport. It is spliced, because it has a row for every node."""
        head = f'{{"model_id":"{self.model_id}","cached":{json.dumps(cached)},'
        return head.encode() + self.report


def report_of(assignments: bytes, summary: bytes) -> bytes:
    return b'"assignments":%b,"model":%b}' % (assignments, summary)


def digest_of(*parts: Mapping[str, Any] | str) -> str:
    return blake3(json.dumps(parts, sort_keys=True).encode()).hexdigest()
