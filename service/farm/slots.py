"""The dispatcher: which client's work gets the next free compile slot."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

from schemas.farm import Worker
from service.farm.executor import Executor

Ticket = asyncio.Future[str]
"""A place in the queue. It ends with the id of a slot."""


class Slots:
    """A slot goes to the client with the fewest running, then to the one served longest ago."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._queues: defaultdict[str, deque[Ticket]] = defaultdict(deque)
        self._holders: dict[str, str] = {}
        self._running: Counter[str] = Counter()
        self._last_served: dict[str, int] = {}
        self._clock = count()
        self._free: dict[str, None] = {}
        self._is_closed = False

    def enqueue(self, ticket: Ticket, client: str, *, first: bool = False) -> None:
        """Work that several clients share stands in the queue of each, and is served once."""
        queue = self._queues[client]
        queue.insert(0 if first else len(queue), ticket)
        self._dispatch()

    @asynccontextmanager
    async def redeem(self, ticket: Ticket) -> AsyncIterator[str]:
        try:
            yield await ticket
        finally:
            if not ticket.cancelled():
                self._release(ticket.result())

    def refresh(self) -> None:
        """Take note of slots that came or went."""
        self._free = {
            process.id: None
            for process in self._executor.processes.values()
            if process.kind == "worker"
            and process.state == "ready"
            and process.id not in self._holders
        }
        self._dispatch()

    def close(self) -> None:
        """Hand out no more slots."""
        self._is_closed = True

    def describe(self) -> list[Worker]:
        return [
            Worker(
                id=process.id,
                pid=process.pid,
                machine=process.machine,
                state=process.state
                if process.state != "ready"
                else ("busy" if process.id in self._holders else "idle"),
            )
            for process in self._executor.processes.values()
            if process.kind == "worker"
        ]

    def _release(self, slot: str) -> None:
        self._running[self._holders.pop(slot)] -= 1
        process = self._executor.processes.get(slot)
        if process and process.state == "ready":
            self._free[slot] = None
        self._dispatch()

    def _dispatch(self) -> None:
        while self._free and self._queues and not self._is_closed:
            client = min(self._queues, key=self._priority)
            ticket = self._queues[client].popleft()
            if not self._queues[client]:
                del self._queues[client]
            if not ticket.done():
                # The slot that was freed last has the warmest caches.
                slot, _ = self._free.popitem()
                self._holders[slot] = client
                self._running[client] += 1
                self._last_served[client] = next(self._clock)
                ticket.set_result(slot)

    def _priority(self, client: str) -> tuple[int, int]:
        return self._running[client], self._last_served.get(client, -1)
