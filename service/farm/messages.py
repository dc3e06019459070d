"""Orders and replies travel in pieces: one copy of a large tensor would stall the event loop."""

import asyncio
import io
import pickle
from collections import deque
from types import SimpleNamespace
from typing import Any

from service.settings import MIB

Message = list[bytes]
PIECE_BYTES = MIB


def size_of(message: Message) -> int:
    return sum(map(len, message))


def pack(value: object) -> Message:
    """Large bytes inside the value become pieces as they are."""
    pieces: Message = []
    pickle.dump(value, SimpleNamespace(write=pieces.append), 5)
    return pieces


async def unpack(message: Message) -> Any:
    if size_of(message) <= PIECE_BYTES:
        return pickle.loads(b"".join(message))
    return await asyncio.to_thread(pickle.load, io.BufferedReader(_Reader(message)))


async def joined(message: Message) -> bytes:
    """Joining lets go of the interpreter's lock."""
    if size_of(message) <= PIECE_BYTES:
        return b"".join(message)
    return await asyncio.to_thread(b"".join, message)


class _Reader(io.RawIOBase):
    """Copies a piece at a time, so that other threads get their turns."""

    def __init__(self, message: Message) -> None:
        self._pieces = deque(memoryview(piece) for piece in message if piece)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pieces:
            return 0
        piece = self._pieces.popleft()
        size = min(len(piece), len(buffer), PIECE_BYTES)
        buffer[:size] = piece[:size]
        if size < len(piece):
            self._pieces.appendleft(piece[size:])
        return size
