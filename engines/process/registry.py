"""Process engines by id. Each builds its submodels through a replaceable implementation."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from engines.ir.graph import Value
from engines.model.program import Submodel
from engines.planning.fusion import KernelGraph
from engines.planning.planner import Planner


@dataclass(slots=True)
class Part:
    """The kernels that one process engine runs in one place."""

    process_engine: str
    logic_device_id: str | None
    redundant_logic_device_id: str | None
    kernels: KernelGraph
    inputs: dict[str, Value]
    outputs: dict[str, Value]


Implementation = Callable[[Part, Planner], Submodel]


def plan_submodel(part: Part, planner: Planner) -> Submodel:
    """Plan the part's kernels, and stamp the result with its devices."""
    plan = planner.plan(part.kernels, list(part.inputs.values()), list(part.outputs.values()))
    return Submodel(
        part.process_engine,
        part.logic_device_id,
        part.redundant_logic_device_id,
        list(part.inputs),
        list(part.outputs),
        plan,
    )


class ProcessEngine:
    def __init__(self, id: str, implementation: Implementation = plan_submodel) -> None:
        self.id = id
        self.implementation = implementation
        self._initialized = False

    def initialize(self) -> None:
        self._initialized = True

    def finalize(self) -> None:
        self._initialized = False

    def build_graph(self, part: Part, planner: Planner) -> Submodel:
        if not self._initialized:
            raise RuntimeError(f"The process engine {self.id} is not initialized")
        return self.implementation(part, planner)


class ProcessEngines(Mapping[str, ProcessEngine]):
    """NPU runs on a device, HOST_CPU on its host, and UDF runs Python custom ops."""

    def __init__(self) -> None:
        self._engines: dict[str, ProcessEngine] = {}
        for id in ("NPU", "HOST_CPU", "UDF"):
            self.register(ProcessEngine(id))

    def register(self, engine: ProcessEngine) -> None:
        if engine.id in self._engines:
            raise ValueError(f"There is already a process engine {engine.id}")
        engine.initialize()
        self._engines[engine.id] = engine

    def __getitem__(self, id: str) -> ProcessEngine:
        return self._engines[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._engines)

    def __len__(self) -> int:
        return len(self._engines)
