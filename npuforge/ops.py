"""A service's catalog of ops, from Python."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from npuforge.connection import Connection


class Ops:
    """`Client.ops`. Each method gives the service's answer as it is."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list(self, **filters: str | None) -> Any:
        """The generation and its ops. The filters are engine, library, target, type and name."""
        return self._connection.json("GET", "/ops", params=filters)

    def show(self, name: str) -> Any:
        return self._connection.json("GET", _path(name))

    def engines(self) -> Any:
        return self._connection.json("GET", "/engines")

    def check(self, op: str, inputs: Sequence[Mapping[str, Any] | None], **fields: Any) -> Any:
        """Each input has `dtype` and `shape`. `fields` are attrs, target, engine and so on."""
        return self._connection.json("POST", "/ops/check", {"op": op, "inputs": inputs} | fields)

    def define(self, name: str, definition: Mapping[str, Any]) -> Any:
        """Define an op by a graph."""
        return self._connection.json("PUT", _path(name), definition)

    def delete(self, name: str) -> Any:
        return self._connection.json("DELETE", _path(name), repeatable=False)

    def refresh(self) -> Any:
        return self._connection.json("POST", "/ops/refresh")

    def roll_back(self, name: str, version: str | None = None) -> Any:
        """By default, to the version before the one in service."""
        path = f"{_path(name)}/rollback"
        return self._connection.json("POST", path, {"version": version}, repeatable=bool(version))


def _path(name: str) -> str:
    return f"/ops/{quote(name, safe='')}"
