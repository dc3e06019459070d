"""A model on a simulated device."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from engines.catalog.snapshot import Catalog
from engines.ir.constants import Blobs
from engines.ir.dtypes import NAME_OF_NUMPY_TYPE, Array, dtype_of
from engines.ir.types import TensorType
from engines.model.program import Gear, Program
from engines.model.tables import restore_tables
from engines.simulator.kernels import Observer
from engines.simulator.memory import aligned_bytes
from engines.simulator.runner import PlanRunner
from engines.simulator.weights import Weight, load_weights, tables_of, weights_of
from schemas.problems import Fault, InvalidInputs, RunFailed, strangers

_BUFFER_ELEMENTS = 1024
"""To broadcast, numpy copies rows that are much shorter than its buffer, which halves its speed."""


class RunResult(NamedTuple):
    outputs: dict[str, Array]
    latency_us: float


class LoadedModel:
    """Weights are evaluated once, when a submodel first needs them. It runs one run at a time."""

    def __init__(self, program: Program, blobs: Blobs, catalog: Catalog) -> None:
        self.program = program
        self._ops, self._constants = restore_tables(program, blobs, catalog.restore)
        self._weights: dict[Weight, Array] = {}
        self._runners: dict[tuple[int, int], PlanRunner] = {}
        plans = [submodel.plan for gear in program.gears for submodel in gear.submodels]
        self._arena_bytes = max((plan.arena_bytes for plan in plans), default=0)
        self._arena: Array | None = None
        self._tables = tables_of((p for gear in program.gears for p in gear.plans()), self._ops)
        held = {weight for plan in plans for weight in weights_of(plan, self._ops)}
        sizes = (self._constants[index].type.nbytes * (1 + wide) for index, wide in held)
        self.nbytes = self._arena_bytes + sum(sizes)
        """What it holds once all of it is prepared."""

    def run(
        self,
        inputs: Mapping[str, Array],
        time_limit_s: float | None = None,
        observe: Observer | None = None,
    ) -> RunResult:
        """`observe` sees the steps of the top-level tasks, and not those of their bodies."""
        index = self.select_gear(inputs)
        gear, tensors = self.program.gears[index], dict(inputs)
        for submodel in range(len(gear.submodels)):
            self.prepare(index, submodel)
        deadline = _deadline(time_limit_s)
        for submodel in range(len(gear.submodels)):
            tensors |= self.run_submodel(
                index, submodel, tensors, deadline - time.monotonic(), observe
            )
        return RunResult({port.name: tensors[port.name] for port in gear.outputs}, gear.latency_us)

    def select_gear(self, inputs: Mapping[str, Array]) -> int:
        """The gear whose inputs these are exactly. Nothing is padded or converted."""
        gears = self.program.gears
        misfits = []
        for index, gear in enumerate(gears):
            misfits.append(list(_input_faults(gear, inputs)))
            if not misfits[-1]:
                return index
        nearest = min(misfits, key=len)
        if len(gears) == 1 or any(fault.code != "shape_mismatch" for fault in nearest):
            raise InvalidInputs(*nearest)
        given = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
        listed = "; ".join(
            f"{gear.binding} takes " + ", ".join(f"{p.name} {list(p.shape)}" for p in gear.inputs)
            for gear in gears
        )
        raise InvalidInputs.of("no_gear", f"No gear takes {given}. The gears are: {listed}.")

    def prepare(self, gear: int, submodel: int) -> PlanRunner:
        if (gear, submodel) not in self._runners:
            plan = self.program.gears[gear].submodels[submodel].plan
            try:
                self._load(weights_of(plan, self._ops))
                if self._arena is None:
                    self._arena = aligned_bytes(self._arena_bytes)
            except MemoryError as error:
                self.reset()
                message = f"The model needs {self.nbytes} bytes, more than the simulator has."
                raise RunFailed.of("out_of_memory", message) from error
            runner = PlanRunner(plan, self._ops, self._weights.__getitem__, self._arena)
            self._runners[gear, submodel] = runner
        return self._runners[gear, submodel]

    def run_submodel(
        self,
        gear: int,
        index: int,
        tensors: Mapping[str, Array],
        time_limit_s: float | None = None,
        observe: Observer | None = None,
    ) -> dict[str, Array]:
        """`tensors` may leave out the inputs that have defaults."""
        chosen = self.program.gears[gear]
        submodel, runner = chosen.submodels[index], self.prepare(gear, index)
        defaults = {
            port.name: Weight(port.default)
            for port in chosen.inputs
            if port.default is not None and port.name not in tensors
        }
        try:
            self._load(defaults.values())
            inputs = [
                self._weights[defaults[name]] if name in defaults else _aligned(tensors[name])
                for name in submodel.inputs
            ]
            with np.errstate(all="ignore"):
                np.setbufsize(_BUFFER_ELEMENTS)  # Until the end of this block.
                outputs = runner.run(inputs, _deadline(time_limit_s), observe)
        except MemoryError as error:
            message = "The model's inputs and outputs need more memory than the simulator has."
            raise RunFailed.of("out_of_memory", message) from error
        return dict(zip(submodel.outputs, outputs, strict=True))

    def reset(self) -> None:
        """Give up the weights, the arena and every task's bindings. The next run sets up anew."""
        self._weights, self._runners, self._arena = {}, {}, None

    def _load(self, weights: Iterable[Weight]) -> None:
        wanted = {w: self._constants[w.constant] for w in weights if w not in self._weights}
        if wanted:
            self._weights |= load_weights(wanted, self._tables)


def _deadline(time_limit_s: float | None) -> float:
    return math.inf if time_limit_s is None else time.monotonic() + time_limit_s


def _aligned(array: Array) -> Array:
    """An input may lie at any offset of a request, and BLAS takes only aligned rows."""
    text = array.dtype.kind in "US"
    return np.require(array, object if text else None, ["C_CONTIGUOUS", "ALIGNED"])


def _input_faults(gear: Gear, inputs: Mapping[str, Array]) -> Iterator[Fault]:
    names = [port.name for port in gear.inputs]
    for name, nearest in strangers(inputs, names):
        way_out = nearest or f" It has {', '.join(names) or 'none'}."
        yield Fault(code="unknown_input", message=f"The model has no input '{name}'.{way_out}")
    for port in gear.inputs:
        array = inputs.get(port.name)
        if array is None:
            if port.default is None:
                message = f"The input '{port.name}', a {port.type}, is missing."
                yield Fault(code="missing_input", message=message)
            continue
        known = array.dtype in NAME_OF_NUMPY_TYPE or array.dtype.kind in "US"
        given = TensorType(dtype_of(array) if known else str(array.dtype), array.shape)
        if given != port.type:
            code = "shape_mismatch" if given.dtype == port.dtype else "type_mismatch"
            message = f"The input '{port.name}' must be {port.type}, but is {given}."
            yield Fault(code=code, message=message)
