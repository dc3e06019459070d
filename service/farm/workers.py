"""Running a function in a compile worker or a reader, within the limits and in fair turns."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from schemas.problems import Refusal
from service.errors import Failure, OverLimit, QueueFull, Unavailable
from service.farm.catalog import Catalog
from service.farm.executor import (
    Executor,
    Interrupted,
    OnStage,
    Overdue,
    ProcessDied,
    ignore_stage,
    send_order,
)
from service.farm.slots import Slots, Ticket
from service.metrics import Metrics
from service.settings import Settings
from service.spec import CatalogManifest
from service.store.blobs import Blobs
from service.store.tokens import Caller
from service.work.workshop import Order, Reply, Workshop

T = TypeVar("T")
MAX_ATTEMPTS = 3


class Allowance:
    """Counts each client's unfinished work of one kind."""

    def __init__(self, what: str, limit: int) -> None:
        self.counts: Counter[str] = Counter()
        self._what = what
        self._limit = limit

    @contextmanager
    def one_more(self, client: str) -> Iterator[None]:
        if self.counts[client] >= self._limit:
            message = f"You have {self._limit} unfinished {self._what} (--max-queued). Try later."
            raise QueueFull.of("queue_limit", message)
        self.counts[client] += 1
        try:
            yield
        finally:
            self.counts[client] -= 1


def killed_its_workers(death: ProcessDied) -> Refusal:
    message = (
        f"The work was tried {MAX_ATTEMPTS} times, and its worker died each time{death.place} "
        f"({death.cause})."
    )
    return Failure.of("worker_died", message)


class Workers:
    def __init__(
        self,
        executor: Executor,
        blobs: Blobs,
        catalog: Catalog,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self.slots = Slots(executor)
        self._executor = executor
        self._blobs = blobs
        self._catalog = catalog
        self._settings = settings
        self._metrics = metrics
        self._allowance = Allowance("requests", settings.max_queued)

    async def call(
        self,
        work: Callable[[Workshop], T],
        caller: Caller,
        blobs: Collection[str] = (),
        catalog: CatalogManifest | None = None,
    ) -> T:
        """Return `work(workshop)` to a client who is waiting. Unlike a job, it leaves no record.

        `work` is a function of ours, or a partial of one. It can read `blobs` and no others, so
        name only blobs that the caller has been found to have access to. `catalog` is by default
        the one in service.
        """
        order = Order(work, frozenset(blobs), self._catalog.environment(catalog))
        deaths = 0
        with self._allowance.one_more(caller.name), self._blobs.holding(order.blobs):
            while True:
                try:
                    with suppress(Interrupted):
                        value: T = (await self._call_once(order, caller)).value
                        return value
                except ProcessDied as death:
                    if (deaths := deaths + 1) == MAX_ATTEMPTS:
                        raise killed_its_workers(death) from None

    async def fulfil(self, slot: str, order: Order, on_stage: OnStage = ignore_stage) -> Reply:
        """One try, on a slot that is held."""
        limit = self._settings.compile_timeout
        try:
            reply = await send_order(self._executor, slot, order, limit, on_stage)
        except Overdue as late:
            message = f"The work was stopped{late.place} after {limit:g} s (--compile-timeout)."
            raise OverLimit.of("time_limit", message) from None
        except ProcessDied:
            self._metrics.deaths.labels("worker").inc()
            raise
        if reply.error:
            raise reply.error
        return reply

    async def _call_once(self, order: Order, caller: Caller) -> Reply:
        ticket = Ticket()
        self.slots.enqueue(ticket, caller.name, first=True)
        try:
            async with (
                asyncio.timeout(self._settings.compile_timeout) as waiting,
                self.slots.redeem(ticket) as slot,
            ):
                waiting.reschedule(None)
                return await self.fulfil(slot, order)
        except TimeoutError:
            raise Unavailable.of("no_worker", "No worker became free in time.") from None
