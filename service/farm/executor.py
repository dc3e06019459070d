"""What the farm needs of the machines under it, be they this one or a Dask cluster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from service.farm.messages import Message, pack, unpack
from service.work.child import Kind
from service.work.workshop import Order, Reply

OnStage = Callable[[str], None]
ProcessState = Literal["starting", "ready", "dead", "refused"]


@dataclass(frozen=True, slots=True)
class Process:
    """A compile slot or a device. The id stays when its process is replaced."""

    id: str
    kind: Kind
    machine: str
    state: ProcessState
    pid: int | None


class Casualty(Exception):
    """A process was lost at work. `op` is the custom op whose code was running, or empty."""

    def __init__(self, cause: str, op: str = "") -> None:
        super().__init__(cause, op)
        self.cause = cause
        self.op = op

    @property
    def place(self) -> str:
        return f" in the custom op {self.op}" if self.op else ""


class ProcessDied(Casualty):
    """It died, perhaps of that work."""


class Overdue(Casualty):
    """It was killed at the time limit."""


class Interrupted(Exception):
    """The order was lost through no fault of its own."""


class Executor(Protocol):
    @property
    def processes(self) -> Mapping[str, Process]: ...

    async def start(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever `processes` has changed."""

    async def call(
        self, process_id: str, order: Message, time_limit_s: float, on_stage: OnStage
    ) -> Message:
        """Have an idle process fulfil an order. Cancelling the call kills the process.

        Raises ProcessDied, Overdue or Interrupted.
        """

    async def close(self) -> None: ...


def ignore_stage(name: str) -> None:
    pass


async def send_order(
    executor: Executor,
    process_id: str,
    order: Order,
    time_limit_s: float,
    on_stage: OnStage = ignore_stage,
) -> Reply:
    message = await executor.call(process_id, pack(order), time_limit_s, on_stage)
    reply: Reply = await unpack(message)
    return reply
