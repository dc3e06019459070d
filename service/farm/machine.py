"""The compile workers and devices of one machine: child processes that are replaced on death.

Each child has a socket of its own. So its death shows at once, as the end of that stream, and a
child that is killed halfway through a message or a lock cannot stall another.
"""

import asyncio
import logging
import multiprocessing
import signal
import socket
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from service.errors import CannotStart
from service.farm.executor import (
    Interrupted,
    OnStage,
    Overdue,
    Process,
    ProcessDied,
    ProcessState,
    ignore_stage,
)
from service.farm.fork_server import start_fork_server
from service.farm.messages import PIECE_BYTES, Message, size_of
from service.logs import log
from service.settings import MachineSettings
from service.work.child import HEADER, Frame, Kind, Sign, serve

_START_TIMEOUT_S = 120
_RESTART_DELAY_S = 1.0
"""Keeps a device that dies again and again, or a child that cannot start, from spinning."""


class _Child:
    def __init__(self, kind: Kind, settings: MachineSettings, notify: Callable[[], None]) -> None:
        self.kind = kind
        self.state: ProcessState = "starting"
        self.pid: int | None = None
        self.ready = asyncio.Event()
        self._settings = settings
        self._notify = notify
        self._sign = Sign()
        self._writer: asyncio.StreamWriter | None = None
        self._reply: asyncio.Future[Message] | None = None
        self._on_stage: OnStage = ignore_stage

    @property
    def is_busy(self) -> bool:
        return self._reply is not None

    async def supervise(self) -> None:
        while True:
            self.ready.clear()
            was_ready = False
            try:
                was_ready = await self._live_once()
            except Exception as error:
                log("a process could not be started", logging.ERROR, cause=repr(error))
            if self.kind == "device" or not was_ready:
                await asyncio.sleep(_RESTART_DELAY_S)
            self._enter("starting")

    async def call(self, order: Message, time_limit_s: float, on_stage: OnStage) -> Message:
        writer = self._writer
        if writer is None or self.state != "ready" or self.is_busy:
            raise Interrupted
        self._reply = reply = asyncio.Future[Message]()
        self._on_stage = on_stage
        try:
            writer.writelines([HEADER.pack(Frame.ORDER, size_of(order)), *order])
            async with asyncio.timeout(time_limit_s):
                return await reply
        except TimeoutError:
            raise Overdue("the time limit passed", self._sign.read()) from None
        finally:
            self._reply, self._on_stage = None, ignore_stage
            if reply.cancelled():
                self._enter("dead")
                writer.transport.abort()

    async def _live_once(self) -> bool:
        ours, theirs = socket.socketpair()
        reader, self._writer = await asyncio.open_connection(sock=ours, limit=4 << 20)
        context = multiprocessing.get_context("forkserver")
        self._sign.write("")
        process = context.Process(
            target=serve, args=(theirs, self._sign, self.kind, self._settings)
        )
        try:
            with theirs:
                await asyncio.to_thread(process.start)
            self.pid = process.pid
            await self._listen(reader)
        finally:
            self._writer.transport.abort()
            self._enter("dead")
            cause = await asyncio.to_thread(_end, process)
            self.pid = None
        if self._reply and not self._reply.done():
            self._reply.set_exception(ProcessDied(cause, self._sign.read()))
        log(f"a {self.kind} ended", logging.WARNING, cause=cause)
        return self.ready.is_set()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        while True:
            try:
                kind, size = HEADER.unpack(await reader.readexactly(HEADER.size))
                content = [
                    await reader.readexactly(min(PIECE_BYTES, size - start))
                    for start in range(0, size, PIECE_BYTES)
                ]
            except (asyncio.IncompleteReadError, ConnectionError):
                return
            if kind == Frame.READY:
                self.ready.set()
                self._enter("ready")
            elif kind == Frame.STAGE:
                self._on_stage(b"".join(content).decode())
            elif self._reply and not self._reply.done():
                self._reply.set_result(content)

    def _enter(self, state: ProcessState) -> None:
        self.state = state
        self._notify()


def _end(process: BaseProcess) -> str:
    """Make sure that the process is gone, and say how it went."""
    if process.pid is None:
        return "it never started"
    process.kill()
    process.join()
    code = process.exitcode or 0
    process.close()
    return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


class Machine:
    """The executor of a service on one machine, and the inside of each `npuforge worker`."""

    def __init__(self, settings: MachineSettings) -> None:
        self.processes: dict[str, Process] = {}
        self._name = socket.gethostname()
        self._on_change: Callable[[], None] = lambda: None
        kinds: dict[str, Kind] = {f"worker-{n}": "worker" for n in range(settings.workers)}
        kinds |= {f"0:0:{n}": "device" for n in range(settings.devices)}
        self._children = {id: _Child(kind, settings, self._publish) for id, kind in kinds.items()}
        self._supervisors: list[asyncio.Task[None]] = []

    @property
    def is_busy(self) -> bool:
        return any(child.is_busy for child in self._children.values())

    async def start(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        start_fork_server()
        self._supervisors = [asyncio.create_task(c.supervise()) for c in self._children.values()]
        try:
            async with asyncio.timeout(_START_TIMEOUT_S):
                for child in self._children.values():
                    await child.ready.wait()
        except TimeoutError:
            raise CannotStart("The workers and devices did not start; see the log.") from None

    async def call(
        self, process_id: str, order: Message, time_limit_s: float, on_stage: OnStage
    ) -> Message:
        return await self._children[process_id].call(order, time_limit_s, on_stage)

    async def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        await asyncio.gather(*self._supervisors, return_exceptions=True)

    def _publish(self) -> None:
        self.processes = {
            id: Process(id, child.kind, self._name, child.state, child.pid)
            for id, child in self._children.items()
        }
        self._on_change()
