"""Custom ops in the database. A version is never forgotten, since a model file may name it."""

import time
from collections.abc import Collection, Sequence

from sqlalchemy import Connection, bindparam, select, update

from engines.catalog.definitions import Entry, Package
from engines.catalog.store import Hold, Snapshot
from schemas.ops import OpVersion
from service.store.database import upsert
from service.store.tables import op_catalog, op_packages, op_versions


def load_snapshot(connection: Connection) -> Snapshot:
    head = connection.execute(select(op_catalog)).first()
    if head is None:
        return Snapshot()
    serving = connection.execute(select(op_versions).where(op_versions.c.in_service)).all()
    wanted = select(op_versions.c.package).where(op_versions.c.in_service)
    rows = connection.execute(select(op_packages).where(op_packages.c.digest.in_(wanted)))
    packages = {row.digest: Package.read(row.content).entries(row.content) for row in rows}
    entries = {row.name: packages[row.package][row.name] for row in serving}
    return Snapshot(head.generation, entries, {n: Hold(*hold) for n, hold in head.holds.items()})


def save_snapshot(
    connection: Connection, old: Snapshot, new: Snapshot, added: Sequence[Entry], is_rollback: bool
) -> None:
    """A rollback leaves the history's order alone, so that the next one goes further back."""
    gone = [e for name, e in old.entries.items() if new.index.get(name) != e.package]
    if gone:
        retire = update(op_versions).where(op_versions.c.version == bindparam("gone"))
        connection.execute(retire.values(in_service=False), [{"gone": e.version} for e in gone])
    packages = {entry.package: entry.content for entry in added}
    upsert(connection, op_packages, [{"digest": d, "content": c} for d, c in packages.items()])
    now = {"created_at": time.time(), "in_service": True}
    rows = [{"version": e.version, "name": e.name, "package": e.package} | now for e in added]
    upsert(connection, op_versions, rows, *(["in_service"] if is_rollback else now))
    head = {"generation": new.generation, "holds": dict(new.holds)}
    upsert(connection, op_catalog, [{"id": 0} | head], *head)


def read_history(connection: Connection, name: str, in_service: str | None) -> list[OpVersion]:
    query = select(op_versions).where(op_versions.c.name == name)
    return [
        OpVersion(
            version=row.version, created_at=row.created_at, in_service=row.version == in_service
        )
        for row in connection.execute(query.order_by(op_versions.c.created_at.desc()))
    ]


def read_entry(connection: Connection, name: str, version: str) -> Entry:
    query = select(op_packages.c.content).where(
        op_versions.c.version == version, op_versions.c.package == op_packages.c.digest
    )
    content = connection.execute(query).scalar_one()
    return Package.read(content).entries(content)[name]


def unknown_versions(connection: Connection, versions: Collection[str]) -> list[str]:
    def is_known(version: str) -> bool:
        query = select(op_versions.c.version).where(op_versions.c.version == version)
        return connection.scalar(query) is not None

    return [version for version in versions if not is_known(version)]
