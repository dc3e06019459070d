"""Kernel builders, by the name of their kernel library."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock
from types import MappingProxyType
from typing import Any

import msgspec

from engines.backends.engine import Engine, KernelBuilder
from engines.ir.graph import Node, Value
from engines.ir.types import ShapeError, Undecidable
from engines.model.program import Cost
from engines.ops.python import amount, foreign
from schemas.problems import InvalidGraph
from schemas.targets import Target

Creator = Callable[[], KernelBuilder]


class BuilderRegistry:
    """Each catalog has its own. A second builder for a library, or a failed one, raises at once."""

    def __init__(self) -> None:
        self._builders: dict[str, KernelBuilder] = {}
        self._lock = Lock()

    def register(self, builder: KernelBuilder | Creator) -> KernelBuilder:
        try:
            made = builder if isinstance(builder, KernelBuilder) else builder()
        except Exception as error:
            raise ValueError(f"a kernel builder could not be created: {error!r}") from error
        if not isinstance(made, KernelBuilder):
            raise ValueError(f"a builder's creator gave {made!r}, which is no KernelBuilder")
        with self._lock:
            if made.library in self._builders:
                raise ValueError(f"the kernel library '{made.library}' already has a builder")
            self._builders[made.library] = made
        return made

    def unregister(self, library: str) -> None:
        with self._lock:
            self._builders.pop(library, None)

    def unregister_all(self) -> None:
        with self._lock:
            self._builders.clear()

    def get_all(self) -> Mapping[str, KernelBuilder]:
        with self._lock:
            return MappingProxyType(dict(self._builders))

    @contextmanager
    def scoped(self, builder: KernelBuilder | Creator) -> Iterator[KernelBuilder]:
        """On leaving, it removes its own builder, and never another of the same library."""
        made = self.register(builder)
        try:
            yield made
        finally:
            with self._lock:
                if self._builders.get(made.library) is made:
                    del self._builders[made.library]


def registry_of(engines: Iterable[Engine]) -> BuilderRegistry:
    registry = BuilderRegistry()
    for engine in engines:
        if engine.builder:
            registry.register(engine.builder)
    return registry


def guarded(engine: Engine) -> Engine:
    """A plug-in's engine, whose failures refuse the build and name the engine."""
    builder = engine.builder
    assert builder

    def guard(what: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            try:
                with foreign(what):
                    return function(*arguments)
            except (ShapeError, Undecidable) as error:
                message = f"The engine {engine.name} failed: {error}. Mend it, or exclude it."
                raise InvalidGraph.of("plugin_failed", message) from error

        return call

    def cost(nodes: list[Node], moved: list[Value], target: Target) -> Cost:
        given = builder.cost(nodes, moved, target)
        parts = [name for name in Cost.__struct_fields__ if name.endswith("_us")]
        checked = {part: amount(getattr(given, part), "its cost") for part in parts}
        return msgspec.structs.replace(given, **checked)

    def workspace(nodes: list[Node], target: Target) -> int:
        return int(amount(builder.workspace(nodes, target), "its workspace"))

    def listed(check: Callable[..., Iterable[str]]) -> Callable[..., list[str]]:
        return lambda node, target: list(map(str, check(node, target) or ()))

    return replace(
        engine,
        has_kernel=guard("has_kernel", engine.has_kernel),
        constraints=tuple(
            replace(
                each,
                check=guard("a constraint", listed(each.check)),
                applies_to=guard("a constraint", each.applies_to),
            )
            for each in engine.constraints
        ),
        builder=replace(
            builder,
            cost=guard("its cost", cost),
            workspace=guard("its workspace", workspace),
            stream_label=builder.stream_label and guard("its stream label", builder.stream_label),
        ),
    )
