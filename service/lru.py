"""A cache that is bounded in bytes."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    """Drops the least recently used entries first. The newest stays, whatever its size."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._size = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def items(self) -> list[tuple[K, V]]:
        """Looking does not count as use."""
        return [(key, value) for key, (value, _) in self._entries.items()]

    def get(self, key: K) -> V | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: K, value: V, size: int) -> None:
        self.discard(key)
        while self._entries and self._size + size > self._capacity:
            self.discard(next(iter(self._entries)))
        self._entries[key] = value, size
        self._size += size

    def discard(self, key: K) -> None:
        if key in self._entries:
            self._size -= self._entries.pop(key)[1]
