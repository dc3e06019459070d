"""Custom definitions as they are stored: immutable documents that are named by their digest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from blake3 import blake3

from schemas.base import Schema
from schemas.ops import GraphOp, PrototypeSpec

ENGINE_PREFIX = "engine:"
"""Engines share the ops' map, under keys that no op can have."""
PYTHON_OP_PREFIX = "custom:"
"""Starts the kind of a Python op in a built model."""


class Definition(Schema):
    kind: Literal["graph", "python", "engine"]
    doc: str = ""
    prototype: PrototypeSpec | None = None
    replaces_builtin: bool = False
    graph: GraphOp | None = None
    uses: list[str] = []
    function: str | None = None
    constraints: list[str] = []
    kernel_lib: str | None = None


class Package(Schema):
    """One graph op, or all that one plug-in file defines, with the code that it needs."""

    definitions: dict[str, Definition]
    file: str | None = None
    """The plug-in, as the operator knows it."""
    module: str = ""
    sources: dict[str, str] = {}
    """By path: the plug-in, and the sibling modules that it imports."""

    def entries(self, stored: bytes | None = None) -> dict[str, "Entry"]:
        """`stored` is what this was read from: its versions hold, whatever fields come later."""
        content = stored or json.dumps(self.model_dump(exclude_defaults=True)).encode()
        digest = blake3(content).hexdigest()
        return {
            name: Entry(name, definition, self.file, digest, content)
            for name, definition in self.definitions.items()
        }

    @classmethod
    def read(cls, content: bytes | memoryview) -> "Package":
        return cls.model_validate(json.loads(bytes(content)))


def is_engine(name: str) -> bool:
    return name.startswith(ENGINE_PREFIX) and "::" not in name


def version_of(name: str, package: str) -> str:
    return blake3(f"{package} {name}".encode()).hexdigest()


def engines_version(index: Mapping[str, str]) -> str:
    """Stands for all plug-in engines, since any of them may take any node."""
    engines = sorted(item for item in index.items() if is_engine(item[0]))
    return blake3(json.dumps(engines).encode()).hexdigest() if engines else ""


@dataclass(frozen=True)
class Entry:
    """One version of a custom op or engine."""

    name: str
    definition: Definition
    file: str | None
    package: str
    content: bytes
    """The package, whose digest is `package`."""

    @cached_property
    def version(self) -> str:
        return version_of(self.name, self.package)
