"""Built models, their owners, and the record of builds that is the compile cache."""

import asyncio
import json
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from blake3 import blake3
from sqlalchemy import ColumnElement, Connection, Text, bindparam, delete, exists, select, update

from schemas.library import ModelEntry
from schemas.problems import Refusal
from schemas.report import ModelSummary
from service.errors import DamagedBlob, NotFound
from service.lru import Lru
from service.settings import MIB, Settings
from service.spec import BuildRecord, BuiltModel, CompileSpec
from service.store.blobs import claim_blobs, readable_sizes
from service.store.database import Database, upsert
from service.store.tables import builds, jobs, model_blobs, model_claims, models
from service.store.tokens import OPERATOR, Caller
from service.work.workshop import ModelParcel

_BUILDS_OF_KEY = select(builds.c.id, builds.c.resolved, builds.c.needs).where(
    builds.c.key == bindparam("key"), models.c.id == builds.c.model_id
)
_BUILD = select(*(column for column in builds.c if column.name not in ("key", "gear_rows"))).where(
    builds.c.id == bindparam("id")
)
_GEAR_ROWS = select(builds.c.gear_rows).where(builds.c.id == bindparam("id"))
_ANY_CLAIM = (
    select(model_claims.c.spec, model_claims.c.build_id)
    .where(model_claims.c.model_id == bindparam("id"))
    .order_by(model_claims.c.owner != bindparam("owner"))
)
_OWN_CLAIM = _ANY_CLAIM.where(model_claims.c.owner == bindparam("owner"))
_WEIGHTS = select(models.c.blobs).where(models.c.id == bindparam("id"))


@dataclass(frozen=True, slots=True)
class StoredModel:
    """A model as one client sees it."""

    id: str
    program: bytes
    summary: ModelSummary
    blobs: list[str]
    """Those that the program refers to."""
    spec: CompileSpec | None = None
    """What the client compiled it from. None for a model that was uploaded."""
    build_id: str | None = None

    @property
    def parcel(self) -> ModelParcel:
        return ModelParcel(self.id, self.program, self.blobs)


def _unknown_model(model_id: str) -> Refusal:
    return NotFound.of("unknown_model", f"There is no model '{model_id}'.")


def read_build(connection: Connection, build_id: str) -> BuildRecord:
    if (row := connection.execute(_BUILD, {"id": build_id}).first()) is None:
        raise NotFound.of("unknown_model", "The model has just been deleted.")
    return BuildRecord(*row)


def read_gear_rows(connection: Connection, build_id: str, gear: int) -> bytes:
    return bytes(connection.execute(_GEAR_ROWS, {"id": build_id}).scalar_one().split(b"\n")[gear])


def find_build(
    connection: Connection, spec: CompileSpec, is_current: Callable[[Mapping[str, str]], bool]
) -> BuildRecord | None:
    """An earlier build that a compile of `spec` would only repeat."""
    for row in connection.execute(_BUILDS_OF_KEY, {"key": spec.key}).all():
        if is_current(row.resolved) and set(row.needs) <= set(spec.blobs):
            return read_build(connection, row.id)
    return None


def save_model(connection: Connection, model: BuiltModel) -> None:
    row = {name: getattr(model, name) for name in BuiltModel.__slots__}
    upsert(connection, models, [row | {"size": len(model.program)}], "program")


def save_build(connection: Connection, key: str, build: BuildRecord) -> None:
    row = {name: getattr(build, name) for name in BuildRecord.__slots__}
    upsert(connection, builds, [row | {"key": key}])


def claim_model(
    connection: Connection,
    owner: str,
    model_id: str,
    origin: tuple[CompileSpec, BuildRecord] | None = None,
) -> bool:
    """Make `owner` one of a model's owners. False if the model has gone meanwhile."""
    weights = connection.scalar(_WEIGHTS, {"id": model_id})
    if weights is None:
        return False
    key, now = {"owner": owner, "model_id": model_id}, time.time()
    digests: Collection[str] = weights
    compiled_from = {}
    if origin:
        spec, build = origin
        digests = {*weights, *build.needs, spec.source.digest}
        compiled_from = {"spec": spec.stored(), "build_id": build.id}
    row = key | {"created_at": now, "used_at": now} | compiled_from
    upsert(connection, model_claims, [row], "created_at", "used_at", *compiled_from)
    upsert(connection, model_blobs, [key | {"digest": digest} for digest in digests])
    claim_blobs(connection, owner, readable_sizes(connection, OPERATOR, digests))
    return True


def _drop_claims(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    claims = connection.execute(
        delete(model_claims)
        .where(*conditions)
        .returning(model_claims.c.owner, model_claims.c.model_id)
    ).all()
    for owner, model_id in claims:
        kept = model_blobs.c.owner == owner, model_blobs.c.model_id == model_id
        connection.execute(delete(model_blobs).where(*kept))
        is_owned = exists().where(model_claims.c.model_id == model_id)
        connection.execute(delete(models).where(models.c.id == model_id, ~is_owned))
    return len(claims)


class Models:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.removals = 0
        """Rises whenever a claim goes, so that whoever remembers one knows to look again."""
        self._database = database
        self._settings = settings
        self._recent: Lru[str, StoredModel] = Lru(256 * MIB)
        self._used: set[tuple[str, str]] = set()
        self._renewed: dict[tuple[str, str], float] = {}

    async def get(self, model_id: str, caller: Caller) -> StoredModel:
        known = self._recent.get(model_id)

        def read(connection: Connection) -> StoredModel:
            query = _ANY_CLAIM if caller.role == "admin" else _OWN_CLAIM
            claim = connection.execute(query, {"id": model_id, "owner": caller.name}).first()
            model = claim and (known or _read_model(connection, model_id))
            if not claim or not model:
                raise _unknown_model(model_id)
            spec = CompileSpec.restore(claim.spec) if claim.spec else None
            return replace(model, spec=spec, build_id=claim.build_id)

        model = await self._database.read(read)
        if not known:
            await asyncio.to_thread(_check_intact, model)
            self._recent.put(model_id, model, len(model.program))
        self.note_use(caller, model_id)
        return model

    async def search(self, caller: Caller, limit: int, offset: int) -> list[ModelEntry]:
        await self._save_renewals()
        claims = model_claims.c
        query = (
            select(claims.model_id, models.c.name, models.c.target, claims.owner, claims.created_at)
            .where(models.c.id == claims.model_id, caller.sees(model_claims))
            .order_by(claims.created_at.desc())
            .limit(limit)
            .offset(offset)
        )
        rows = await self._database.read(lambda connection: connection.execute(query).all())
        return [ModelEntry(**row._mapping) for row in rows]

    async def newest_called(self, name: str, caller: Caller) -> str | None:
        """The id of a model of that name: for an admin too, one of the caller's own comes first."""
        await self._save_renewals()
        claims = model_claims.c
        is_called = models.c.name.cast(Text) == json.dumps(name)
        query = (
            select(claims.model_id)
            .where(models.c.id == claims.model_id, is_called, caller.sees(model_claims))
            .order_by(claims.owner != caller.name, claims.created_at.desc())
            .limit(1)
        )
        found: str | None = await self._database.read(lambda connection: connection.scalar(query))
        return found

    async def visible(self, model_ids: Collection[str], caller: Caller) -> set[str]:
        query = select(model_claims.c.model_id).where(
            model_claims.c.model_id.in_(model_ids), caller.sees(model_claims)
        )
        return await self._database.read(lambda connection: set(connection.scalars(query)))

    async def add(self, model: BuiltModel, caller: Caller) -> None:
        """Keep an uploaded model. With no build record, it never answers a compile."""

        def save(connection: Connection) -> None:
            save_model(connection, model)
            claim_model(connection, caller.name, model.id)

        await self._database.write(save)

    async def delete(self, model_id: str, caller: Caller, owner: str | None = None) -> None:
        """Drop the caller's claim. An admin may name another owner."""
        chosen = model_claims.c.model_id == model_id, model_claims.c.owner == (owner or caller.name)
        if not await self._database.write(_drop_claims, caller.sees(model_claims), *chosen):
            if owner is None and await self.visible([model_id], caller):
                message = "You have no claim on this model. To drop another's, add ?owner=NAME."
                raise NotFound.of("unknown_model", message)
            raise _unknown_model(model_id)
        self.removals += 1

    def note_use(self, caller: Caller, model_id: str) -> None:
        self._used.add((caller.name, model_id))

    def renew(self, caller: Caller, model_id: str) -> None:
        """Make it the caller's newest model, as a compile does, without waiting for a write."""
        self._renewed[caller.name, model_id] = time.time()
        self.note_use(caller, model_id)

    async def _save_renewals(self) -> None:
        renewed, claims = dict(self._renewed), model_claims.c

        def save(connection: Connection) -> None:
            for (owner, model_id), at in renewed.items():
                claim = claims.owner == owner, claims.model_id == model_id, claims.created_at < at
                connection.execute(update(model_claims).where(*claim).values(created_at=at))

        if renewed:
            await self._database.write(save)
            # They go only now, so that a reader who comes meanwhile waits for them too.
            self._renewed = dict(self._renewed.items() - renewed.items())

    async def sweep(self) -> None:
        await self._save_renewals()
        used, self._used = self._used, set()
        ttl = self._settings.model_ttl

        def sweep(connection: Connection) -> int:
            now = time.time()
            for owner, model_id in used:
                claim = model_claims.c.owner == owner, model_claims.c.model_id == model_id
                connection.execute(update(model_claims).where(*claim).values(used_at=now))
            expired = _drop_claims(connection, model_claims.c.used_at < now - ttl) if ttl else 0
            connection.execute(
                delete(builds).where(
                    builds.c.model_id.not_in(select(models.c.id)),
                    builds.c.id.not_in(select(jobs.c.build_id).where(jobs.c.build_id.is_not(None))),
                )
            )
            return expired

        expired = await self._database.write(sweep)
        self.removals += expired


def _read_model(connection: Connection, model_id: str) -> StoredModel | None:
    row = connection.execute(select(models).where(models.c.id == model_id)).first()
    if row is None:
        return None
    return StoredModel(
        row.id, row.program, ModelSummary.model_validate_json(row.summary), row.blobs
    )


def _check_intact(model: StoredModel) -> None:
    if blake3(model.program).hexdigest() != model.id:
        message = 'The stored model is damaged. Compile it again with "use_cache": false.'
        raise DamagedBlob.of("damaged_model", message)
