"""Joins streams by as few events as keep the order."""

from collections.abc import Sequence
from dataclasses import dataclass

Clock = tuple[int, ...]
"""For each stream, the last task that is sure to have finished, or -1."""


@dataclass(slots=True)
class Schedule:
    streams: list[int]
    after: list[list[int]]
    clocks: list[Clock]
    """What has finished on the other streams when each task starts."""

    def precedes(self, earlier: int, later: int) -> bool:
        stream = self.streams[earlier]
        if stream == self.streams[later]:
            return earlier < later
        return self.clocks[later][stream] >= earlier


def schedule(streams: list[int], predecessors: Sequence[Sequence[int]]) -> Schedule:
    """An edge between streams gets an event, unless one that is already there implies it."""
    count = max(streams, default=0) + 1
    latest: list[Clock] = [(-1,) * count] * count
    result = Schedule(streams, [], [])
    for stream, sources in zip(streams, predecessors, strict=True):
        clock, waits = latest[stream], []
        # Only a later task can imply an earlier one, so the latest go first.
        for source in sorted(sources, reverse=True):
            other = streams[source]
            if other != stream and clock[other] < source:
                merged = list(map(max, clock, result.clocks[source]))
                merged[other] = source
                clock = tuple(merged)
                waits.append(source)
        latest[stream] = clock
        result.after.append(waits[::-1])
        result.clocks.append(clock)
    return result
