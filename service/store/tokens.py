"""Bearer tokens. Only their digests are stored."""

import asyncio
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from blake3 import blake3
from sqlalchemy import ColumnElement, Connection, Row, Table, insert, select, true, update

from schemas.farm import Role
from service.errors import Forbidden, InvalidRequest, NotFound, Unauthenticated
from service.store.database import Database
from service.store.tables import tokens

ID_LENGTH = 12
MAX_STALENESS_S = 0.25
"""How long a server may take to notice a change. Whoever makes one waits this long."""

_RANK = {role: rank for rank, role in enumerate(get_args(Role))}


@dataclass(frozen=True, slots=True)
class Caller:
    """A client. Tokens of one name share their jobs, blobs and models."""

    name: str
    role: Role

    def require(self, role: Role) -> None:
        if _RANK[self.role] < _RANK[role]:
            message = f"This needs the role '{role}', and your token has '{self.role}'."
            raise Forbidden.of("role_too_weak", message)

    def sees(self, table: Table) -> ColumnElement[bool]:
        """The rows of a table with owners that this client may see."""
        return true() if self.role == "admin" else table.c.owner == self.name


OPERATOR = Caller("admin", "admin")
"""Whoever reaches a service without tokens, or holds its NPUFORGE_TOKEN or its first token."""


def _digest(token: str) -> str:
    return blake3(token.encode()).hexdigest()


def create_token(connection: Connection, name: str, role: Role) -> str:
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        message = "A client's name is up to 64 letters, digits and the signs _ . @ -"
        raise InvalidRequest.of("invalid_name", message)
    token = f"npf_{secrets.token_urlsafe(32)}"
    row = {"digest": _digest(token), "name": name, "role": role, "revoked": False}
    connection.execute(insert(tokens), row | {"created_at": time.time()})
    return token


def list_tokens(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(select(tokens).order_by(tokens.c.created_at)).all()


def revoke_tokens(connection: Connection, name_or_id: str) -> int:
    """The rows stay, so that revoking the last token does not open the service to all."""
    digests = [
        row.digest
        for row in list_tokens(connection)
        if not row.revoked and name_or_id in (row.name, row.digest[:ID_LENGTH])
    ]
    if not digests:
        raise NotFound.of("unknown_token", f"No valid token has the name or id '{name_or_id}'.")
    connection.execute(update(tokens).where(tokens.c.digest.in_(digests)).values(revoked=True))
    return len(digests)


class Gate:
    """Tells who holds a token, from a copy of the table that is never long out of date."""

    def __init__(self, database: Database, operator_token: str | None, *, public: bool) -> None:
        self._database = database
        self._fixed = {_digest(operator_token): OPERATOR} if operator_token else {}
        self._public = public
        self._callers: dict[str, Caller] = {}
        self._is_open = False
        self._fresh_until = 0.0
        self._refreshing = asyncio.Lock()

    async def make_first_token(self) -> str | None:
        """An admin's token, if the service is public and nobody could reach it otherwise."""
        await self._refresh()
        if not self._public or self._callers:
            return None
        token = await self._database.write(create_token, OPERATOR.name, OPERATOR.role)
        self._fresh_until = 0.0
        return token

    async def is_open(self) -> bool:
        await self._refresh()
        return self._is_open

    async def identify(self, token: str | None) -> Caller:
        if await self.is_open():
            return OPERATOR
        if token is None:
            message = "Send 'Authorization: Bearer TOKEN'. The CLI and Client read NPUFORGE_TOKEN."
            raise Unauthenticated.of("missing_token", message)
        if caller := self._callers.get(_digest(token)):
            return caller
        raise Unauthenticated.of("invalid_token", "The token is unknown, or has been revoked.")

    async def _refresh(self) -> None:
        if time.monotonic() < self._fresh_until:
            return
        async with self._refreshing:
            if (now := time.monotonic()) < self._fresh_until:
                return
            rows = await self._database.read(list_tokens)
            valid = {row.digest: Caller(row.name, row.role) for row in rows if not row.revoked}
            self._callers = valid | self._fixed
            self._is_open = not (rows or self._fixed or self._public)
            self._fresh_until = now + MAX_STALENESS_S
