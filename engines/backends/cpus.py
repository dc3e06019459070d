"""The engines of last resort: the chip's AI CPUs, and the host."""

from engines.backends.engine import Engine, KernelBuilder
from engines.timing.costs import ai_cpu_cost, host_cost

aicpu = Engine(
    "aicpu",
    rank=3,
    has_kernel=lambda kind: kind.unit not in ("host", "python"),
    builder=KernelBuilder("aicpu", ai_cpu_cost),
)

host_cpu = Engine(
    "host_cpu",
    rank=10,
    has_kernel=lambda kind: kind.unit != "python",
    builder=KernelBuilder("host_cpu", host_cost),
    process_engine="HOST_CPU",
)
