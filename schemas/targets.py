"""The description of a chip."""

from typing import Annotated

from blake3 import blake3
from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from schemas.base import Schema
from schemas.tensors import DTypeName

Fraction = Annotated[float, Field(gt=0, le=1)]


class Target(Schema):
    model_config = ConfigDict(frozen=True)

    name: str
    description: str = ""
    calibrated: bool = False
    """Whether the timing constants were fitted to measurements of the real chip."""

    cube_cores: PositiveInt
    vector_cores: Annotated[int, Field(ge=0)]
    """Separate vector cores. With none, vector work runs on the cube cores' own vector units."""
    ai_cpus: PositiveInt
    clock_mhz: PositiveFloat

    l0a_kib: PositiveInt
    l0b_kib: PositiveInt
    l0c_kib: PositiveInt
    l1_kib: PositiveInt
    unified_buffer_kib: PositiveInt
    l2_mib: PositiveInt
    memory_bytes: PositiveInt
    memory_gb_per_s: PositiveFloat

    cube_macs: dict[DTypeName, PositiveInt]
    """The cube's input types, each with its multiply-adds a cycle a core."""
    vector_types: list[DTypeName]
    """The types of vector arithmetic."""
    vector_bytes: PositiveInt
    """The width of a vector unit."""

    cube_efficiency: Fraction = 0.8
    """The part of its peak that the cube keeps up, once padding and idle cores are counted."""
    vector_efficiency: Fraction = 0.5
    memory_efficiency: Fraction = 0.85
    l2_bytes_per_cycle: PositiveFloat = 64
    """What one core loads from or stores to the L2 cache."""
    overlap: Annotated[float, Field(ge=0, le=1)] = 0.7
    """How much of the shorter of a kernel's cube, vector and DMA work hides behind the longest."""
    launch_us: NonNegativeFloat
    event_us: NonNegativeFloat
    ai_cpu_launch_us: NonNegativeFloat
    ai_cpu_gops: PositiveFloat
    """Billions of operations a second, for one AI CPU."""
    host_gops: PositiveFloat
    link_gb_per_s: PositiveFloat
    """The link to the host, and to other devices."""
    link_latency_us: NonNegativeFloat

    @property
    def digest(self) -> str:
        return blake3(self.model_dump_json().encode()).hexdigest()
