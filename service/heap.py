"""Keeps freed memory in the process, for the buffers of uploads and the temporaries of kernels."""

_LARGEST_REUSED_BYTES = 30 << 20


def reuse_large_buffers() -> None:
    """glibc returns each large buffer to the system, and then faults in new pages for the next.

    Freeing one block raises its threshold to that block's size. Elsewhere this does nothing.
    """
    bytes(_LARGEST_REUSED_BYTES)
