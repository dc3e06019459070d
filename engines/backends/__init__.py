"""The engines: what each accepts, and how it builds a kernel."""

from engines.backends.aicore import aicore
from engines.backends.cpus import aicpu, host_cpu
from engines.backends.custom import custom
from engines.backends.engine import Engine
from engines.backends.local import local
from engines.backends.vector import vector


def builtin_engines() -> tuple[Engine, ...]:
    return local, custom, aicore, vector, aicpu, host_cpu
