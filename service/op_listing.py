"""Built-in and custom ops in one list, as of one snapshot."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from engines.catalog.definitions import Entry, is_engine
from engines.catalog.prototypes import data_types, from_spec
from engines.catalog.store import Snapshot
from schemas.ops import EngineList, KernelInfo, OpDetail, OpInfo
from schemas.problems import suggest
from schemas.tensors import canonical_dtype
from service.errors import InvalidRequest


@dataclass(frozen=True)
class Row:
    op: OpDetail

    @cached_property
    def as_json(self) -> bytes:
        return self.op.model_dump_json(include=set(OpInfo.model_fields)).encode()


@dataclass(frozen=True)
class Builtins:
    rows: dict[str, Row]
    engines: EngineList


@dataclass(frozen=True)
class Filter:
    engine: str | None = None
    library: str | None = None
    target: str | None = None
    type: str | None = None
    name: str | None = None

    def checked(self, builtins: Builtins, targets: Collection[str]) -> "Filter":
        """A misspelt value is an error, where an empty list would mislead."""
        engines = builtins.engines.engines
        libraries = [library.name for library in builtins.engines.libraries]
        libraries += ["onnx", *(engine.kernel_lib or engine.name for engine in engines)]
        target = self.target and self.target.strip().lower()
        for what, given, known in [
            ("engine", self.engine, [engine.name for engine in engines]),
            ("library", self.library, libraries),
            ("target", target, targets),
        ]:
            if given and given not in known:
                way_out = suggest(given, known) or f" There are {', '.join(known)}."
                raise InvalidRequest.of(
                    f"unknown_{what}", f"There is no {what} '{given}'.{way_out}"
                )
        try:
            dtype = self.type and canonical_dtype(self.type)
        except ValueError as error:
            raise InvalidRequest.of("unknown_type", f"In the filter, {error}") from None
        return Filter(self.engine, self.library, target, dtype, (self.name or "").strip().lower())

    def admits(self, op: OpInfo) -> bool:
        if self.name and self.name not in op.name.lower():
            return False
        if not op.kernels:
            return (
                not self.engine
                and (not self.library or self.library == op.library)
                and (not self.type or self.type in op.types)
            )
        return any(self._admits_kernel(op, kernel) for kernel in op.kernels)

    def _admits_kernel(self, op: OpInfo, kernel: KernelInfo) -> bool:
        each = [kernel.types[self.target]] if self.target else kernel.types.values()
        return (
            (not self.engine or self.engine == kernel.engine)
            and (not self.library or self.library in (op.library, kernel.kernel_lib))
            and any(self.type in types if self.type else types for types in each)
        )


class Listing:
    """It keeps the rows of the last snapshot, so that a change describes only what changed."""

    def __init__(self, targets: Collection[str]) -> None:
        self._targets = targets
        self._by_version: dict[str, Row] = {}

    def rows(self, builtins: Builtins, snapshot: Snapshot) -> dict[str, Row]:
        known = self._by_version
        self._by_version = customs = {
            entry.version: known.get(entry.version) or self.row(entry)
            for entry in snapshot.entries.values()
            if not is_engine(entry.name)
        }
        return builtins.rows | {row.op.name: row for row in customs.values()}

    def row(self, entry: Entry) -> Row:
        definition = entry.definition
        assert definition.prototype
        types = data_types(from_spec(entry.name, definition.prototype))
        kernel = KernelInfo(
            engine="custom",
            kernel_lib="custom",
            compute_cost=0,
            flag_partial=bool(definition.constraints),
            flag_async=bool(definition.graph),
            file=entry.file,
            function=definition.function,
            constraints=definition.constraints,
            types=dict.fromkeys(self._targets, types),
        )
        return Row(
            OpDetail(
                name=entry.name,
                kind="graph" if definition.graph else "python",
                library="custom",
                version=entry.version,
                replaces_builtin=definition.replaces_builtin,
                doc=definition.doc,
                types=types,
                kernels=[kernel],
                prototype=definition.prototype,
                definition=definition.graph,
                uses=definition.uses,
            )
        )


def list_as_json(generation: int, rows: Iterable[Row], wanted: Filter) -> bytes:
    """An OpList."""
    chosen = sorted((row for row in rows if wanted.admits(row.op)), key=lambda row: row.op.name)
    return b'{"generation":%d,"ops":[%b]}' % (generation, b",".join(r.as_json for r in chosen))
