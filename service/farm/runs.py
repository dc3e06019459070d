"""Running a model on the devices, with failover."""

import asyncio
import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from schemas.problems import Refusal, RunFailed
from service.errors import Failure, OverLimit
from service.farm.catalog import Catalog
from service.farm.devices import Device, DevicePool
from service.farm.executor import Executor, Interrupted, Overdue, ProcessDied, send_order
from service.farm.workers import Allowance
from service.logs import log
from service.metrics import Metrics
from service.settings import Settings
from service.store.blobs import Blobs
from service.store.models import StoredModel
from service.store.tokens import Caller
from service.work.running import (
    ANYWHERE,
    Finished,
    Handoff,
    Intake,
    Placement,
    advance,
    placement_of,
    prepare,
    with_parcel,
)
from service.work.workshop import ModelParcel, NotLoaded, Order, Workshop

T = TypeVar("T")
DeviceWork = Callable[[Workshop, ModelParcel], T]

_GRACE_S = 2
"""A run stops itself between tasks. One that is this far over its limit is stuck, and is killed."""


class Runs:
    def __init__(
        self,
        executor: Executor,
        pool: DevicePool,
        blobs: Blobs,
        catalog: Catalog,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._executor = executor
        self._pool = pool
        self._blobs = blobs
        self._catalog = catalog
        self._time_limit_s = settings.run_timeout
        self._metrics = metrics
        self._allowance = Allowance("runs", settings.max_queued)
        self._preparing: set[asyncio.Task[None]] = set()

    async def run(
        self, model: StoredModel, intake: Intake[T], caller: Caller, blobs: Collection[str] = ()
    ) -> T:
        """Run each submodel on its own devices. `blobs` are further ones that `intake` may read."""
        placements = [p for p in map(placement_of, model.summary.submodels) if p != ANYWHERE]
        for placement in placements:
            self._pool.check(placement)
        for placement in placements:
            self._prepare_standbys(model, placement)

        placement = placements[0] if placements else ANYWHERE
        start: Intake[T] | Handoff = intake
        used: list[str] = []

        def leg_on(device: Device) -> DeviceWork[Finished[T] | Handoff]:
            return partial(
                advance,
                start=start,
                placement=placement,
                devices=list(dict.fromkeys([*used, device.id])),
                time_limit_s=self._time_limit_s,
            )

        with self._allowance.one_more(caller.name), self._blobs.holding({*model.blobs, *blobs}):
            while True:
                device, reached = await self._with_failover(model, placement, leg_on, blobs)
                if isinstance(reached, Finished):
                    self._metrics.runs.inc()
                    return reached.answer
                used.append(device.id)
                start, placement = reached, reached.placement

    async def close(self) -> None:
        for task in self._preparing:
            task.cancel()
        await asyncio.gather(*self._preparing, return_exceptions=True)

    async def _with_failover(
        self,
        model: StoredModel,
        placement: Placement,
        work_for: Callable[[Device], DeviceWork[T]],
        blobs: Collection[str],
    ) -> tuple[Device, T]:
        """Only one more try after a death, so that a poisonous run cannot fell every standby."""
        killed: Device | None = None
        while True:
            async with self._pool.lease(placement, model.id, avoid=killed) as device:
                try:
                    return device, await self._send(device, model, work_for(device), blobs)
                except Interrupted:
                    continue
                except ProcessDied as death:
                    self._metrics.deaths.labels("device").inc()
                    if killed:
                        raise _killed_its_devices(death) from None
                    killed = device

    async def _send(
        self, device: Device, model: StoredModel, work: DeviceWork[T], blobs: Collection[str]
    ) -> T:
        readable = frozenset([*model.blobs, *blobs])
        program = None if model.id in device.models else model.program
        bound = partial(with_parcel, work, ModelParcel(model.id, program, model.blobs))
        order = Order(bound, readable, self._catalog.environment())
        try:
            reply = await send_order(
                self._executor, device.id, order, self._time_limit_s + _GRACE_S
            )
        except Overdue as late:
            limit = f"{self._time_limit_s:g} seconds (--run-timeout)"
            message = f"The run was stopped{late.place} after {limit}."
            raise OverLimit.of("time_limit", message) from None
        if isinstance(reply.error, NotLoaded):
            device.note_models([id for id in reply.loaded if id != model.id])
            return await self._send(device, model, work, blobs)
        device.note_models(reply.loaded)
        if reply.error:
            raise reply.error
        result: T = reply.value
        return result

    def _prepare_standbys(self, model: StoredModel, placement: Placement) -> None:
        for device in self._pool.standbys(placement):
            if device.is_healthy and (model.id, placement) not in device.prepared:
                device.prepared.add((model.id, placement))
                task = asyncio.create_task(self._prepare(device, model, placement))
                self._preparing.add(task)
                task.add_done_callback(self._preparing.discard)

    async def _prepare(self, device: Device, model: StoredModel, placement: Placement) -> None:
        try:
            async with self._pool.turn_on(device):
                await self._send(device, model, partial(prepare, placement=placement), ())
        except Exception as error:
            log("a standby did not load", logging.WARNING, device=device.id, cause=repr(error))


def _killed_its_devices(death: ProcessDied) -> Refusal:
    if death.op:
        message = f"{death.op} failed: it killed its device ({death.cause})."
        return RunFailed.of("kernel_failed", message)
    message = f"The run was tried twice, and its device died twice ({death.cause})."
    return Failure.of("device_died", message)
