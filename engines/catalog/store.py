"""The custom ops in service. Writers take turns; readers take a snapshot and never wait."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Lock
from types import MappingProxyType
from typing import NamedTuple

from engines.catalog.definitions import Definition, Entry, Package, engines_version, is_engine
from engines.catalog.folder import PluginFinder
from engines.catalog.isolation import Death, Isolation
from engines.catalog.offers import Offers, Prober
from engines.catalog.prototypes import diff, from_spec
from schemas.ops import OP_NAME, CatalogChange, GraphOp, OpChange, PluginError
from schemas.problems import Refusal


class InvalidOp(Refusal):
    title = "The op's definition is invalid"


class UnknownOp(Refusal):
    title = "There is no such op"
    status = 404


class OpConflict(Refusal):
    title = "The change conflicts with the ops in service"
    status = 409


class Hold(NamedTuple):
    """A rollback, which lasts until the op's file offers something new."""

    file: str
    offered: str | None
    """None where no file defined the op at the time."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    generation: int = 0
    entries: Mapping[str, Entry] = field(default_factory=dict)
    holds: Mapping[str, Hold] = field(default_factory=dict)

    @cached_property
    def index(self) -> dict[str, str]:
        """Each name's package."""
        return {name: entry.package for name, entry in self.entries.items()}

    @cached_property
    def engines_version(self) -> str:
        return engines_version(self.index)

    def users(self, name: str) -> list[str]:
        return sorted(user for user, entry in self.entries.items() if name in entry.definition.uses)

    def needed_for(self, names: Iterable[str]) -> dict[str, Entry]:
        """These ops, and all that they use in turn."""
        found, pending = {}, list(names)
        while pending:
            if (name := pending.pop()) in self.entries and name not in found:
                found[name] = self.entries[name]
                pending += found[name].definition.uses
        return found


class OpStore:
    """`save` gets each new snapshot and its new entries. If it raises, nothing has changed."""

    def __init__(
        self,
        folder: Path | None = None,
        isolation: Isolation | None = None,
        save: Callable[[Snapshot, list[Entry]], None] = lambda snapshot, entries: None,
    ) -> None:
        self.snapshot = Snapshot()
        self._isolation = isolation or Isolation()
        self._prober = Prober(PluginFinder(folder), self._isolation)
        self._save = save
        self._lock = Lock()
        self._is_open = False

    def initialize(self, saved: Snapshot | None = None) -> CatalogChange:
        with self._lock:
            self.snapshot, self._is_open = saved or Snapshot(), True
        return self.refresh()

    def finalize(self) -> None:
        """Empty the store. What has been saved stays, and so do snapshots that readers hold."""
        with self._lock:
            self.snapshot, self._is_open = Snapshot(self.snapshot.generation), False

    def refresh(self) -> CatalogChange:
        with self._lock:
            offers, old = self._prober.offers(), self.snapshot
            entries, holds, errors = {}, dict(old.holds), list(offers.errors)
            for name in old.entries.keys() | offers.by_name.keys():
                chosen, hold = _choose(name, old, offers, errors)
                if chosen:
                    entries[name] = chosen
                if not hold:
                    holds.pop(name, None)
            _drop_second_builders(entries, old, errors)
            errors.sort(key=lambda error: (error.file, error.message))
            return self._publish(entries, holds, errors)

    def put(self, name: str, graph: GraphOp) -> tuple[Entry, CatalogChange]:
        """Define an op by a graph."""
        if not re.fullmatch(OP_NAME, name) or name.startswith("ai.onnx::"):
            message = f"'{name}' is no op name. Use letters, digits and _, as Name or domain::Name."
            raise InvalidOp.of("invalid_name", message)
        if graph.name not in (None, name):
            message = f"The definition is called '{graph.name}', and the path names '{name}'."
            raise InvalidOp.of("invalid_name", message)
        with self._lock:
            self._require_kind(name, "graph")
            definition = self._check_graph(name, graph.model_copy(update={"name": None}))
            entry = Package(definitions={name: definition}).entries()[name]
            return entry, self._publish({**self.snapshot.entries, name: entry}, self.snapshot.holds)

    def delete(self, name: str) -> CatalogChange:
        with self._lock:
            old = self.snapshot
            entry, hold = old.entries.get(name), old.holds.get(name)
            if entry is None:
                raise UnknownOp.of("unknown_op", f"There is no custom op '{name}'.")
            if entry.file and not (hold and hold.offered is None):
                message = f"{name} comes from {entry.file}. Remove it there, and refresh."
                raise OpConflict.of("op_from_file", message)
            if reason := _why_needed(entry, old):
                raise OpConflict.of("op_in_use", reason)
            entries = {key: each for key, each in old.entries.items() if key != name}
            return self._publish(entries, {k: h for k, h in old.holds.items() if k != name})

    def roll_back(self, entry: Entry) -> CatalogChange:
        """Put an earlier version into service, of a deleted op too."""
        with self._lock:
            name, old = entry.name, self.snapshot
            self._require_kind(name, entry.definition.kind)
            entries, holds = {**old.entries, name: entry}, dict(old.holds)
            if entry.definition.graph:
                self._check_graph(name, entry.definition.graph)
            elif name not in holds:
                present = old.entries.get(name)
                offered = present.version if present else None
                holds[name] = Hold((present or entry).file or "", offered)
            clashes: list[PluginError] = []
            _drop_second_builders(entries, old, clashes)
            if clashes:
                raise OpConflict.of("duplicate_builder", clashes[0].message)
            return self._publish(entries, holds)

    def _require_kind(self, name: str, kind: str) -> None:
        present = self.snapshot.entries.get(name)
        if present and present.definition.kind != kind:
            message = f"{name} is defined by {present.file or 'a graph'}. Remove that first."
            raise OpConflict.of("op_from_file" if present.file else "op_exists", message)

    def _check_graph(self, name: str, graph: GraphOp) -> Definition:
        uses = sorted(set(_ops_in(graph.body)))
        needed = self.snapshot.needed_for(uses)
        through = [user for user, entry in needed.items() if name in entry.definition.uses]
        if name in uses or through:
            how = "" if name in uses else f", through {', '.join(sorted(through))}"
            raise InvalidOp.of("recursive_op", f"{name} would use itself{how}.")
        item = name, graph, uses, needed
        (result,) = self._isolation.map("engines.inspection.graph_ops:define", [item], 30)
        if isinstance(result, Death):
            raise InvalidOp.of("invalid_op", f"The body could not be checked: {result.cause}.")
        if isinstance(result, Refusal):
            raise result
        definition: Definition = result
        return definition

    def _publish(
        self,
        entries: dict[str, Entry],
        holds: Mapping[str, Hold],
        errors: Iterable[PluginError] = (),
    ) -> CatalogChange:
        if not self._is_open:
            raise RuntimeError("The op store is not initialized")
        old = self.snapshot
        new = [e for name, e in sorted(entries.items()) if old.index.get(name) != e.package]
        removed = sorted(old.entries.keys() - entries.keys())
        if new or removed or holds != old.holds:
            generation = old.generation + bool(new or removed)
            snapshot = Snapshot(generation, MappingProxyType(entries), MappingProxyType(holds))
            self._save(snapshot, new)
            self.snapshot = snapshot
        changes = [_change(old.entries[e.name], e) for e in new if e.name in old.entries]
        return CatalogChange(
            generation=self.snapshot.generation,
            added=[entry.name for entry in new if entry.name not in old.entries],
            changed=[change.name for change in changes],
            removed=removed,
            errors=list(errors),
            changes=changes,
        )


def _choose(
    name: str, old: Snapshot, offers: Offers, errors: list[PluginError]
) -> tuple[Entry | None, Hold | None]:
    """What a name is after a refresh, and the rollback that it is still under."""
    present, hold, offered = (
        old.entries.get(name),
        old.holds.get(name),
        offers.by_name.get(name, []),
    )
    owner = hold.file if hold else present and present.file
    own = next((entry for entry in offered if entry.file == owner), None)
    chosen = present
    if own:
        if not (hold and hold.offered == own.version):
            chosen, hold = own, None
    elif present is None or (owner and not offers.has_failed(owner)):
        if offered:
            own, hold = offered[0], None
            chosen = own
        elif present and (reason := _why_needed(present, old)):
            errors.append(PluginError(file=owner or "", message=f"{reason} It stays in service."))
        elif not (hold and hold.offered is None):
            chosen, hold = None, None
    for entry in offered:
        if chosen and entry is not own:
            first = (own.file if own else owner) or "a graph"
            message = f"{name} is already defined by {first}, which stays in service. Rename one."
            errors.append(PluginError(file=entry.file or "", message=message))
    return chosen, hold


def _why_needed(entry: Entry, snapshot: Snapshot) -> str | None:
    users = [] if entry.definition.replaces_builtin else snapshot.users(entry.name)
    if not users:
        return None
    return f"{entry.name} cannot be removed while it is used by {', '.join(users)}."


def _drop_second_builders(
    entries: dict[str, Entry], old: Snapshot, errors: list[PluginError]
) -> None:
    """A kernel library has one builder. The one in service stays."""
    engines = sorted(filter(is_engine, entries))
    owners = {old.entries[n].definition.kernel_lib: n for n in engines if n in old.entries}
    for name in engines:
        entry = entries[name]
        if (owner := owners.setdefault(entry.definition.kernel_lib, name)) != name:
            message = (
                f"The kernel library '{entry.definition.kernel_lib}' of {name} already has a "
                f"builder, that of {owner}."
            )
            errors.append(PluginError(file=entry.file or "", message=message))
            del entries[name]
            if name in old.entries:
                entries[name] = old.entries[name]


def _change(old: Entry, new: Entry) -> OpChange:
    before, after = old.definition.prototype, new.definition.prototype
    found = (
        diff(from_spec(old.name, before), from_spec(new.name, after)) if before and after else []
    )
    return OpChange(
        name=new.name,
        version=new.version,
        previous=old.version,
        compatible=all(difference.compatible for difference in found),
        differences=[difference.text for difference in found],
    )


def _ops_in(nodes: Iterable[object]) -> Iterable[str]:
    """Subgraphs are still plain JSON here, and may be malformed."""
    pending = list(nodes)
    while pending:
        match pending.pop():
            case {"op": str(op), **rest}:
                yield op
                attrs = rest.get("attrs")
                pending += attrs.values() if isinstance(attrs, dict) else ()
            case {"nodes": list(entries)} | [*entries]:
                pending += entries
