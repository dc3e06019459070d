"""SQLite or PostgreSQL, reached from threads so that the event loop never waits."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, OperationalError

from service.errors import CannotStart, InvalidRequest, StorageFull, Unavailable
from service.logs import logger
from service.settings import DatabaseSettings

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_FILE = "npuforge.db"
_READERS = 4
_SERVER_LOCK = 0x6E7075666F726765
_DISK_FULL = {"SQLITE_FULL", "SQLITE_IOERR_WRITE", "53100"}
_OVER_A_LIMIT = "54000"
_KEEPALIVE = {
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
"""Each side misses a vanished machine in half a minute. By default it takes two hours."""


class Database:
    """All writes go through one connection, in order, so transactions never race."""

    def __init__(self, settings: DatabaseSettings, *, exclusive: bool = False) -> None:
        """`exclusive` is for an API server: no second one can then use this database."""
        settings.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        url = _parse_url(settings)
        self._reader = _make_engine(url, writes=False)
        self._writer = _make_engine(url, writes=True)
        self._locks = ExitStack()
        if exclusive and url.drivername == "sqlite":
            self._locks.enter_context(sole_use(Path(f"{url.database}.lock"), "this database"))
        elif exclusive:
            # The lock is on the connection that writes, so whoever loses it cannot write.
            event.listen(self._writer, "connect", _take_server_lock)
        self._read_threads = ThreadPoolExecutor(_READERS, "database-read")
        self._write_thread = ThreadPoolExecutor(1, "database-write")
        self._migrate()

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        work = self._read_threads.submit(_transact, self._reader, query, *args, **kwargs)
        return await asyncio.wrap_future(work)

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run one transaction. It is on disk when this returns."""
        work = self._write_thread.submit(_transact, self._writer, change, *args, **kwargs)
        return await asyncio.wrap_future(work)

    def close(self) -> None:
        for threads in self._read_threads, self._write_thread:
            threads.shutdown()
        for engine in self._reader, self._writer:
            engine.dispose()
        self._locks.close()

    def _migrate(self) -> None:
        config = Config()
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        try:
            with self._writer.begin() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise CannotStart(
                f"The database was written by a newer npuforge; upgrade this one. ({error})"
            ) from error
        except DBAPIError as error:
            raise CannotStart(f"The database cannot be opened: {error.orig}") from error


@contextmanager
def sole_use(lock: Path, what: object) -> Iterator[None]:
    """Keep other servers out. The lock ends with this process, however that ends."""
    try:
        held = FileLock(lock).acquire(timeout=0.5)
    except Timeout:
        raise CannotStart(f"Another npuforge server is using {what}.") from None
    with held:
        yield


def upsert(
    connection: Connection, table: Table, rows: Sequence[dict[str, Any]], *replace: str
) -> None:
    """Insert rows. One that exists keeps its values, apart from the columns in `replace`."""
    if rows:
        connection.execute(_upsert_into(table, connection.dialect.name, replace), rows)


@cache
def _upsert_into(table: Table, dialect_name: str, replace: tuple[str, ...]) -> Any:
    """Building a statement takes longer than running it."""
    dialect: Any = sqlite if dialect_name == "sqlite" else postgresql
    insert = dialect.insert(table)
    if not replace:
        return insert.on_conflict_do_nothing()
    changes = {name: insert.excluded[name] for name in replace}
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)


def _transact(engine: Engine, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    try:
        with engine.begin() as connection:
            return work(connection, *args, **kwargs)
    except (DataError, OperationalError, CannotStart) as error:
        cause = getattr(error, "orig", error)
        # Such as a NUL in a text, or a key too long for an index. No second try would help.
        if isinstance(error, DataError) or getattr(cause, "sqlstate", None) == _OVER_A_LIMIT:
            reason = str(cause).partition("\n")[0]
            message = f"The database cannot hold a value of this request: {reason}."
            raise InvalidRequest.of("invalid_field", message) from error
        logger.error("the database failed: %s", cause)
        if {getattr(cause, name, None) for name in ("sqlite_errorname", "sqlstate")} & _DISK_FULL:
            raise StorageFull.of("storage_full", "The database's disk is full.") from error
        raise Unavailable.of("database_unavailable", "The database does not answer.") from error


def _parse_url(settings: DatabaseSettings) -> URL:
    if not settings.database:
        return URL.create("sqlite", database=str((settings.data_dir / DEFAULT_FILE).resolve()))
    with suppress(ArgumentError, ValueError):
        url = make_url(settings.database)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
            return URL.create("sqlite", database=str(Path(url.database).resolve()))
    raise CannotStart(
        "--database takes a URL such as postgresql://user:password@host/name or sqlite:///file.db."
    )


def _make_engine(url: URL, *, writes: bool) -> Engine:
    connections, sqlite_begin = (1, "BEGIN IMMEDIATE") if writes else (_READERS, "BEGIN")
    if url.drivername != "sqlite":
        return create_engine(
            url,
            pool_size=connections,
            pool_pre_ping=True,
            # As in SQLite, a reader's statements all see one state.
            isolation_level="READ COMMITTED" if writes else "REPEATABLE READ",
            connect_args={"connect_timeout": 5, "client_encoding": "utf8", **_KEEPALIVE},
        )
    engine = create_engine(
        url, pool_size=connections, connect_args={"isolation_level": None, "timeout": 30}
    )

    @event.listens_for(engine, "connect")
    def make_durable(connection: Any, _: object) -> None:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")

    # The driver's own transactions would leave out reads and schema changes.
    @event.listens_for(engine, "begin")
    def begin(connection: Any) -> None:
        connection.connection.driver_connection.execute(sqlite_begin)

    return engine


def _take_server_lock(connection: Any, _: object) -> None:
    from psycopg.errors import LockNotAvailable

    try:
        for name, value in _KEEPALIVE.items():
            connection.execute(f"SET tcp_{name.removeprefix('tcp_')} = {value}")
        # A server that was just killed needs a moment to be missed.
        connection.execute("SET LOCAL lock_timeout = '2s'")
        connection.execute("SELECT pg_advisory_lock(%s)", [_SERVER_LOCK])
        connection.commit()
    except LockNotAvailable:
        raise CannotStart("Another npuforge server is using this database.") from None
