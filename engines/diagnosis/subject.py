"""A source with its options, to be read and built as often as a diagnosis needs."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from engines.compiler import Build, Toolchain, compile_model
from engines.importers.importer import read_source
from engines.ir.constants import Blobs
from engines.ir.source import SourceModel
from schemas.graph import Source
from schemas.problems import Fault
from schemas.report import FALLBACK_ENGINES, Assignment


@dataclass(frozen=True)
class Subject:
    source: Source
    given: Mapping[str, Any]
    """The request's options."""
    blobs: Blobs
    toolchain: Toolchain

    @cached_property
    def model(self) -> SourceModel:
        """Only to be looked at: an import writes hints on the nodes, so it takes a fresh `read`."""
        return self.read([])

    @property
    def options(self) -> dict[str, Any]:
        """The file's own, and the request's over them."""
        return {**self.model.options, **self.given}

    def read(self, faults: list[Fault]) -> SourceModel:
        return read_source(self.source, self.blobs, faults)

    def build(self, changes: Mapping[str, Any] = {}) -> Build:
        return compile_model(self.source, {**self.given, **changes}, self.blobs, self.toolchain)


def rows_of(build: Build) -> list[Assignment]:
    rows: list[Assignment] = msgspec.json.decode(build.assignments)
    return rows


def fallen_back(build: Build) -> set[str]:
    return {row["node"] for row in rows_of(build) if row["engine"] in FALLBACK_ENGINES}


def top_level(name: str, names: Container[str]) -> str:
    """The user's node that holds `name`: inside a subgraph or a function, it is `outer/inner`."""
    outer = name
    while outer and outer not in names:
        outer = outer.rpartition("/")[0]
    return outer or name
