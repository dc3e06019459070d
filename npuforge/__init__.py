"""Compile models for NPUs, and run them, without the hardware."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npuforge.errors import NpuforgeError, Refused, Unreachable

if TYPE_CHECKING:
    from npuforge.client import Client, Job
    from npuforge.model import Model

__version__ = "0.1.0"
__all__ = ["Client", "Job", "Model", "NpuforgeError", "Refused", "Unreachable"]

_HOMES = {"Client": "client", "Job": "client", "Model": "model"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command that needs no HTTP does not pay for it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'npuforge' has no attribute '{name}'")
    return getattr(import_module(f"npuforge.{_HOMES[name]}"), name)
