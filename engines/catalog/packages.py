"""Stored packages, brought to life in a process that compiles or runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache, wraps
from typing import Any, TypeVar

import msgspec

from engines.backends.engine import Engine
from engines.catalog.builders import guarded
from engines.catalog.declarations import Declared
from engines.catalog.definitions import PYTHON_OP_PREFIX, Package
from engines.catalog.modules import run_plugin
from engines.ir.source import SourceFunction
from engines.ir.types import ShapeError
from engines.ops.python import CustomOp, PythonOp, foreign
from schemas.ops import GraphOp
from schemas.problems import InvalidGraph

T = TypeVar("T")
Reader = Callable[[str], bytes | memoryview]
Watch = Callable[[str], AbstractContextManager[object]]
"""Is entered with a Python op's name while its code runs, which may end the process."""
_KEPT = 2048


class Packages:
    """`read` gives a package by its digest. A package never changes, so all here is kept."""

    def __init__(
        self, read: Reader, function_of: Callable[[GraphOp], SourceFunction], watch: Watch
    ) -> None:
        self._watch = watch
        self.function_of = function_of
        self._read = read
        self.package = lru_cache(_KEPT)(self._package)
        self.declared = lru_cache(_KEPT)(self._declared)
        self.op_class = lru_cache(_KEPT)(self._op_class)

    def engine(self, name: str, package: str) -> Engine:
        try:
            return guarded(self._one(Engine, name, package))
        except ShapeError as error:
            raise InvalidGraph.of("plugin_failed", f"{name} cannot be loaded: {error}.") from error

    def _package(self, digest: str) -> Package:
        return Package.read(self._read(digest))

    def _declared(self, digest: str) -> Declared:
        package = self.package(digest)
        with foreign(f"the import of {package.file}"):
            return run_plugin(package.module, package.sources)

    def _one(self, kind: type[T], name: str, package: str) -> T:
        found = self.declared(package).get(name)
        if not isinstance(found, kind):
            raise ShapeError(f"{self.package(package).file} does not declare it on this machine")
        return found

    def _op_class(self, name: str, package: str) -> type[PythonOp]:
        """No code runs until the op's rules or kernel are called."""

        def declaration() -> CustomOp:
            return self._one(CustomOp, name, package)

        def watched(method: Callable[..., T]) -> Callable[..., T]:
            @wraps(method)
            def call(*arguments: Any, **more: Any) -> T:
                with self._watch(name):
                    return method(*arguments, **more)

            return call

        namespace = {
            "op_name": name,
            "declaration": staticmethod(watched(declaration)),
            "apply": watched(PythonOp.apply),
            "compute": watched(PythonOp.compute),
        }
        kind = msgspec.defstruct(
            PYTHON_OP_PREFIX + name, [], bases=(PythonOp,), namespace=namespace
        )
        assert issubclass(kind, PythonOp)
        return kind
