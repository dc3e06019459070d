"""The pool of simulated devices: which exist, which are healthy, and which gets the next run."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count

from sqlalchemy import select

from schemas import farm
from schemas.devices import expand_device_ids
from schemas.problems import Refusal
from service.errors import InvalidRequest, NotFound, Unavailable
from service.farm.executor import Executor, Process
from service.settings import Settings
from service.store.database import Database, upsert
from service.store.tables import devices
from service.work.running import Placement


@dataclass(eq=False)
class Device:
    id: str
    process: Process | None = None
    """None while its machine is away."""
    drained: bool = False
    queue: int = 0
    idle_since: int = -1
    models: Collection[str] = ()
    prepared: set[tuple[str, Placement]] = field(default_factory=set)
    """What it has been told to stand by for."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def is_healthy(self) -> bool:
        return self.process is not None and self.process.state == "ready" and not self.drained

    def note_models(self, models: Collection[str]) -> None:
        self.models = models
        self.prepared = {entry for entry in self.prepared if entry[0] in models}


@lru_cache(maxsize=64)
def _ids(device_list: str | None) -> tuple[str, ...]:
    return tuple(expand_device_ids(device_list)) if device_list else ()


class DevicePool:
    def __init__(self, executor: Executor, database: Database, settings: Settings) -> None:
        self._executor = executor
        self._database = database
        self._settings = settings
        self._devices: dict[str, Device] = {}
        self._recorded: set[str] = set()
        self._changed = asyncio.Event()
        self._clock = count()

    async def restore(self) -> None:
        """On a farm, a device whose machine is away is dead, and not unknown."""
        rows = await self._database.read(lambda c: c.execute(select(devices)).all())
        for row in rows:
            self._recorded.add(row.id)
            if self._settings.scheduler or row.id in self._devices:
                self._devices.setdefault(row.id, Device(row.id)).drained = row.drained

    async def keep_record(self) -> None:
        while True:
            if not (new := self._devices.keys() - self._recorded):
                await self._changed.wait()
                continue
            try:
                await self._database.write(
                    upsert, devices, [{"id": i, "drained": False} for i in new]
                )
                self._recorded |= new
            except Refusal:
                await asyncio.sleep(1)

    def refresh(self) -> None:
        processes = self._executor.processes
        for id, found in processes.items():
            if found.kind == "device" and found.state != "refused":
                self._devices.setdefault(id, Device(id))
        for id, device in self._devices.items():
            if device.process != processes.get(id):
                device.process = processes.get(id)
                device.note_models(())
        self._changed.set()
        self._changed.clear()

    def loaded_models(self) -> set[str]:
        return {id for device in self._devices.values() for id in device.models}

    def describe(self, visible_models: Collection[str] = ()) -> list[farm.Device]:
        ordered = sorted(self._devices.values(), key=lambda d: tuple(map(int, d.id.split(":"))))
        return [_describe(device, visible_models) for device in ordered]

    async def set_drained(self, device_id: str, drained: bool) -> farm.Device:
        """A drained device finishes the run that it is on, and takes no other."""
        if (device := self._devices.get(device_id)) is None:
            raise NotFound.of("unknown_device", f"There is no device '{device_id}'.")
        row = {"id": device_id, "drained": drained}
        await self._database.write(upsert, devices, [row], "drained")
        device.drained = drained
        self.refresh()
        return _describe(device, ())

    def check(self, placement: Placement) -> None:
        self._lookup(placement.primary)
        self._lookup(placement.standby)

    def standbys(self, placement: Placement) -> list[Device]:
        return self._lookup(placement.standby)

    @asynccontextmanager
    async def lease(
        self, placement: Placement, model_id: str, avoid: Device | None = None
    ) -> AsyncIterator[Device]:
        """A healthy device to oneself. `avoid` is taken only if no other is healthy."""
        while True:
            device = await self._choose(placement, model_id, avoid)
            async with self.turn_on(device):
                # It may have died or been drained while this run stood in its queue.
                if device.is_healthy:
                    yield device
                    return

    @asynccontextmanager
    async def turn_on(self, device: Device) -> AsyncIterator[None]:
        device.queue += 1
        try:
            async with device.turn:
                yield
        finally:
            device.queue -= 1
            device.idle_since = next(self._clock)

    async def _choose(self, placement: Placement, model_id: str, avoid: Device | None) -> Device:
        wait_s = self._settings.device_wait
        try:
            async with asyncio.timeout(wait_s):
                while (device := self._best(placement, model_id, avoid)) is None:
                    await self._changed.wait()
        except TimeoutError:
            among = f" among {', '.join(filter(None, placement))}" if placement.primary else ""
            message = f"No device{among} became healthy in {wait_s:g} seconds. See /devices."
            raise Unavailable.of("no_healthy_device", message) from None
        return device

    def _best(self, placement: Placement, model_id: str, avoid: Device | None) -> Device | None:
        standbys = self.standbys(placement)
        primaries = self._lookup(placement.primary) or [
            device for device in self._devices.values() if device not in standbys
        ]

        def rank(device: Device) -> tuple[int, bool, int]:
            # A model that may run anywhere stays where it is loaded, unless that means waiting.
            must_load = placement.primary is None and model_id not in device.models
            return device.queue, must_load, device.idle_since

        for group in primaries, standbys:
            if healthy := [device for device in group if device.is_healthy and device is not avoid]:
                return min(healthy, key=rank)
        return avoid if avoid and avoid.is_healthy else None

    def _lookup(self, device_list: str | None) -> list[Device]:
        try:
            # A simulated device has one NUMA node, so a fourth field changes nothing.
            return [self._devices[":".join(id.split(":")[:3])] for id in _ids(device_list)]
        except KeyError as error:
            known = ", ".join(device.id for device in self.describe()[:16]) or "none"
            message = f"The model is built for device {error}, and the devices here are: {known}."
            raise InvalidRequest.of("unknown_device", message) from None


def _describe(device: Device, visible_models: Collection[str]) -> farm.Device:
    process = device.process
    state = "dead" if process is None or process.state == "refused" else process.state
    return farm.Device.model_validate(
        {
            "id": device.id,
            "state": "draining" if device.drained else state,
            "pid": process and process.pid,
            "machine": process and process.machine,
            "queue": device.queue,
            "models": [id for id in device.models if id in visible_models],
        }
    )
