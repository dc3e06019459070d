"""The op store in the service. A change is on disk, and then in service, before it is answered."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import filterfalse
from typing import TypeVar

from engines.catalog.definitions import Entry, is_engine
from engines.catalog.isolation import Death, Isolation
from engines.catalog.store import OpConflict, OpStore, Snapshot, UnknownOp
from schemas.ops import CatalogChange, EngineList, GraphOp, OpDetail, OpPlaced
from schemas.problems import InvalidModel, Refusal, suggest
from service.errors import InvalidRequest
from service.farm.catalog import Catalog
from service.farm.fork_server import start_fork_server
from service.logs import log
from service.op_listing import Builtins, Filter, Listing, Row, list_as_json
from service.settings import Settings
from service.spec import digest_of
from service.store.blobs import PERMANENT, Blobs
from service.store.database import Database
from service.store.ops import (
    load_snapshot,
    read_entry,
    read_history,
    save_snapshot,
    unknown_versions,
)

T = TypeVar("T")
_LISTING_LIMIT_S = 60


class Ops:
    def __init__(
        self, database: Database, blobs: Blobs, catalog: Catalog, settings: Settings
    ) -> None:
        self._database = database
        self._blobs = blobs
        self._catalog = catalog
        self._isolation = Isolation(settings.plugin_timeout, before_start=start_fork_server)
        self._store = OpStore(settings.plugins, self._isolation, self._save)
        self._writer = ThreadPoolExecutor(1, "op-store")
        self._listing = Listing(list(catalog.targets))
        self._builtins: tuple[str, asyncio.Future[Builtins]] | None = None
        self._is_rollback = False

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        saved = await self._database.read(load_snapshot)
        contents = {entry.package: entry.content for entry in saved.entries.values()}
        has = self._blobs.files.has
        lost = await asyncio.to_thread(lambda: [c for d, c in contents.items() if not has(d)])
        self._catalog.publish(saved, await self._share(saved, lost))
        await self._change(partial(self._store.initialize, saved))

    async def close(self) -> None:
        await self._loop.run_in_executor(self._writer, self._store.finalize)
        self._writer.shutdown()

    async def refresh(self) -> CatalogChange:
        return await self._change(self._store.refresh)

    async def put(self, name: str, graph: GraphOp) -> OpPlaced:
        def put() -> OpPlaced:
            entry, change = self._store.put(name, graph)
            return OpPlaced(name=name, version=entry.version, **dict(change))

        return await self._change(put)

    async def delete(self, name: str) -> CatalogChange:
        snapshot = self._catalog.snapshot
        if name not in snapshot.entries and name in (await self._describe(snapshot)).rows:
            raise OpConflict.of("builtin_op", f"{name} is a built-in op, and cannot be deleted.")
        return await self._change(partial(self._store.delete, name))

    async def roll_back(self, name: str, version: str | None) -> OpPlaced:
        present = self._catalog.snapshot.entries.get(name)
        serving = present.version if present else None
        history = [e.version for e in await self._database.read(read_history, name, serving)]
        if not history:
            raise UnknownOp.of("unknown_op", f"There has never been a custom op '{name}'.")
        if version:
            found = [each for each in history if each.startswith(version.lower())]
        else:
            found = history[history.index(serving) + 1 if serving else 0 :][:1]
        if not found:
            which = f"version {version}" if version else "earlier version"
            raise UnknownOp.of("unknown_version", f"{name} has no {which}.")
        if len(found) > 1:
            message = f"{len(found)} versions of {name} start with {version}. Give more of it."
            raise InvalidRequest.of("ambiguous_version", message)
        entry = await self._database.read(read_entry, name, found[0])

        def roll_back() -> OpPlaced:
            self._is_rollback = True
            try:
                change = self._store.roll_back(entry)
            finally:
                self._is_rollback = False
            return OpPlaced(name=name, version=entry.version, **dict(change))

        return await self._change(roll_back)

    async def search(self, wanted: Filter, known_tags: str = "") -> tuple[str, bytes | None]:
        """An ETag, and the OpList unless the client has it already."""
        catalog = self._catalog
        snapshot, index = catalog.snapshot, catalog.manifest.index
        builtins = await self._describe(snapshot)
        wanted = wanted.checked(builtins, catalog.targets)
        state = f"{snapshot.generation} {index} {wanted}"
        tag = f'"{digest_of(state, catalog.fixed)[:32]}"'
        if tag in known_tags or known_tags.strip() == "*":
            return tag, None

        def write() -> bytes:
            rows = self._listing.rows(builtins, snapshot).values()
            return list_as_json(snapshot.generation, rows, wanted)

        return tag, await asyncio.to_thread(write)

    async def read(self, name: str) -> OpDetail:
        snapshot = self._catalog.snapshot
        entry = None if is_engine(name) else snapshot.entries.get(name)
        versions = await self._database.read(read_history, name, entry.version if entry else None)
        row = self._listing.row(entry) if entry else (await self._describe(snapshot)).rows.get(name)
        if row is None:
            names = [
                *(await self._describe(snapshot)).rows,
                *filterfalse(is_engine, snapshot.entries),
            ]
            way_out = await asyncio.to_thread(suggest, name, names)
            if versions and not is_engine(name):
                way_out = " It was removed, and a rollback brings it back."
            raise UnknownOp.of("unknown_op", f"There is no op '{name}'.{way_out}")
        more = {"generation": snapshot.generation, "used_by": snapshot.users(name)}
        return row.op.model_copy(update=more | {"versions": versions})

    async def engines(self) -> EngineList:
        snapshot = self._catalog.snapshot
        listed = (await self._describe(snapshot)).engines
        return listed.model_copy(update={"generation": snapshot.generation})

    async def require_known(self, names_by_version: Mapping[str, str]) -> None:
        """An uploaded model must not make a device run a blob that a client sent."""
        if unknown := await self._database.read(unknown_versions, names_by_version):
            message = (
                f"The model uses version {unknown[0]} of the custom op "
                f"{names_by_version[unknown[0]]}, which this service has never loaded. "
                "Ask its operator to add that plug-in, or compile the model here."
            )
            raise InvalidModel.of("unknown_op_version", message)

    async def _change(self, change: Callable[[], T]) -> T:
        result = await self._loop.run_in_executor(self._writer, change)
        assert isinstance(result, CatalogChange)
        for error in result.errors:
            log("a plug-in was not loaded", logging.WARNING, file=error.file, cause=error.message)
        return result

    def _save(self, snapshot: Snapshot, added: list[Entry]) -> None:
        """Called in the store's thread. It ends even if the client who asked has gone."""

        async def save() -> None:
            index = await self._share(snapshot, list({entry.content for entry in added}))
            old = self._catalog.snapshot
            await self._database.write(save_snapshot, old, snapshot, added, self._is_rollback)
            self._catalog.publish(snapshot, index)
            log("the ops changed", generation=snapshot.generation, ops=len(snapshot.entries))

        asyncio.run_coroutine_threadsafe(save(), self._loop).result()

    async def _share(self, snapshot: Snapshot, packages: list[bytes]) -> str | None:
        """Store what workers and devices read, on any machine. Gives the index's digest."""
        if not snapshot.entries:
            return None
        index = json.dumps(snapshot.index, sort_keys=True).encode()
        saves = (self._blobs.save(content, PERMANENT) for content in (index, *packages))
        return (await asyncio.gather(*saves))[0].digest

    async def _describe(self, snapshot: Snapshot) -> Builtins:
        """The built-in ops are described once for each set of engines, when first asked for."""
        key, known = snapshot.engines_version, self._builtins
        if not known or known[0] != key or (known[1].done() and known[1].exception()):
            task = asyncio.create_task(asyncio.to_thread(self._describe_in_child, snapshot))
            known = self._builtins = key, task
        return await asyncio.shield(known[1])

    def _describe_in_child(self, snapshot: Snapshot) -> Builtins:
        engines = {name: entry for name, entry in snapshot.entries.items() if is_engine(name)}
        item = engines, self._catalog.targets
        (result,) = self._isolation.map(
            "engines.inspection.listing:describe", [item], _LISTING_LIMIT_S
        )
        if isinstance(result, Death):
            message = f"The engines could not be described: {result.cause}. Check their plug-ins."
            raise OpConflict.of("plugin_failed", message)
        if isinstance(result, Refusal):
            raise result
        ops, listed = result
        return Builtins({op.name: Row(op) for op in ops}, listed)
