"""The description of a chip."""

from typing import Annotated

from blake3 import blake3
from pydantic import ConfigDict, Field

from schemas.base import Schema
from schemas.tensors import DTypeName

# Far beyond any chip, and such that no estimate overflows or divides by zero.
Count = Annotated[int, Field(gt=0, le=2**60)]
Rate = Annotated[float, Field(ge=1e-6, le=1e15)]
Delay = Annotated[float, Field(ge=0, le=1e15)]
Fraction = Annotated[float, Field(ge=1e-6, le=1)]


class Target(Schema):
    model_config = ConfigDict(frozen=True)

    name: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    description: str = ""
    calibrated: bool = False
    """Whether the timing constants were fitted to measurements of the real chip."""

    cube_cores: Count
    vector_cores: Annotated[int, Field(ge=0)]
    """Separate vector cores. With none, vector work runs on the cube cores' own vector units."""
    ai_cpus: Count
    clock_mhz: Rate

    l0a_kib: Count
    l0b_kib: Count
    l0c_kib: Count
    l1_kib: Count
    unified_buffer_kib: Count
    l2_mib: Count
    memory_bytes: Count
    memory_gb_per_s: Rate

    cube_macs: dict[DTypeName, Count]
    """The cube's input types, each with its multiply-adds a cycle a core."""
    vector_types: list[DTypeName]
    """The types of vector arithmetic."""
    vector_bytes: Count
    """The width of a vector unit."""

    cube_efficiency: Fraction = 0.8
    """The part of its peak that the cube keeps up, once padding and idle cores are counted."""
    vector_efficiency: Fraction = 0.5
    memory_efficiency: Fraction = 0.85
    l2_bytes_per_cycle: Rate = 64
    """What one core loads from or stores to the L2 cache."""
    overlap: Annotated[float, Field(ge=0, le=1)] = 0.7
    """How much of the shorter of a kernel's cube, vector and DMA work hides behind the longest."""
    launch_us: Delay
    event_us: Delay
    ai_cpu_launch_us: Delay
    ai_cpu_gops: Rate
    """Billions of operations a second, for one AI CPU."""
    host_gops: Rate
    link_gb_per_s: Rate
    """The link to the host, and to other devices."""
    link_latency_us: Delay

    @property
    def digest(self) -> str:
        return blake3(self.model_dump_json().encode()).hexdigest()
