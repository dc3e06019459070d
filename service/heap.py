"""Settings of the allocator and of the garbage collector."""

import gc

_LARGEST_REUSED_BYTES = 30 << 20
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def reuse_large_buffers() -> None:
    """glibc returns each large buffer to the system, and then faults in new pages for the next.

    Freeing one block raises its threshold to that block's size. Elsewhere this does nothing.
    """
    bytes(_LARGEST_REUSED_BYTES)


def collect_rarely() -> None:
    """A graph is many objects that live long. By default the collector walks them over and over."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
