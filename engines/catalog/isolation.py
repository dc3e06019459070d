"""Runs foreign code in a child process, which may hang, exit or crash at no cost to the caller."""

import faulthandler
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any, NamedTuple

_START_S = 120
_GRACE_S = 2


class Death(NamedTuple):
    """Stands for the result of an item that the child did not survive."""

    cause: str
    hung: bool
    stack: str
    """As faulthandler wrote it, innermost call first."""


class Isolation:
    def __init__(
        self,
        time_limit_s: float = 10,
        start_method: str = "forkserver",
        before_start: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_start = before_start
        self._time_limit_s = time_limit_s
        self._context: Any = get_context(start_method)

    def map(self, work: str, items: Sequence[Any], at_least_s: float = 0) -> list[Any]:
        """`work` names a generator, as "module:function", that yields a result for each item.

        It goes by name so that the caller need not import it. Each item has the time limit.
        """
        results: list[Any] = []
        while len(results) < len(items):
            results += self._run(work, items[len(results) :], max(self._time_limit_s, at_least_s))
        return results

    def _run(self, work: str, items: Sequence[Any], limit_s: float) -> Iterator[Any]:
        self._before_start()
        ours, theirs = self._context.Pipe(duplex=False)
        with ours, tempfile.NamedTemporaryFile("r", errors="replace") as stack:
            child = self._context.Process(
                target=_serve, args=(theirs, work, items, limit_s, stack.name)
            )
            with theirs:
                child.start()
            try:
                if not ours.poll(_START_S) or not ours.recv():
                    raise RuntimeError(f"The process for {work} did not start")
                for _ in items:
                    try:
                        if not ours.poll(limit_s + _GRACE_S):
                            raise EOFError
                        yield ours.recv()
                    except EOFError:
                        child.join(_GRACE_S)
                        yield _death(child.exitcode, stack.read(), limit_s)
                        return
            finally:
                child.kill()
                child.join()
                child.close()


def _death(status: int | None, stack: str, limit_s: float) -> Death:
    if status is None or stack.startswith("Timeout"):
        return Death(f"it hangs: the time limit of {limit_s:g} seconds passed", True, stack)
    if status < 0:
        return Death(f"it crashed with signal {-status}, {signal.strsignal(-status)}", False, stack)
    return Death(f"it ended its process, with exit status {status}", False, stack)


def _serve(
    results: Connection, work: str, items: Sequence[Any], limit_s: float, stack_path: str
) -> None:
    os.dup2(2, 1)  # What a plug-in prints belongs in the log.
    produce = resolve_name(work)
    with open(stack_path, "w") as stack:
        faulthandler.enable(stack)
        results.send(True)
        # The watchdog is a C thread, so it also ends a loop that holds the interpreter's lock.
        faulthandler.dump_traceback_later(limit_s, file=stack, exit=True)
        for result in produce(items):
            results.send(result)
            faulthandler.dump_traceback_later(limit_s, file=stack, exit=True)
    os._exit(0)
