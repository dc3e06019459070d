"""The unoptimised graph's tensors for one sample."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from engines.diagnosis.errors import is_numeric
from engines.diagnosis.samples import Sample, make_sample
from engines.diagnosis.subject import Subject, top_level
from engines.ir.dtypes import FLOAT_TYPES, Array, dtype_of
from engines.ir.types import Shape
from engines.model.program import Program, Step, Task, decode_program
from engines.simulator.loaded import LoadedModel
from schemas.problems import Fault, RunFailed


def load(program: Program, subject: Subject) -> LoadedModel:
    """A random op with no seed gets one, so that two builds draw the same numbers."""
    for record in program.ops:
        if record.attrs.get("seed", 0) is None:
            record.attrs["seed"] = 0
    return LoadedModel(program, subject.blobs, subject.toolchain.catalog)


def load_unoptimised(subject: Subject) -> LoadedModel:
    nodes = subject.model.graph.nodes
    plain = {
        "disable_passes": ["all"],
        "precision": "origin",
        "node_precision": {},
        "op_precision": {},
        "mixed_precision_list": None,
        "exclude_engines": [],
        "memory_budget": None,
        # A pin may hold only at the precision that the model was built with.
        "pins": {node.name: "host_cpu" for node in nodes if node.hints.engine},
    }
    return load(decode_program(subject.build(plain).program), subject)


class _Stored(NamedTuple):
    offset: int
    dtype: np.dtype[np.generic]
    shape: Shape


class Reference:
    """They lie in a file, since together they are many times the size of the arena."""

    def __init__(self, unoptimised: LoadedModel, sample: Sample) -> None:
        self.sample = sample
        self.writer: dict[str, str] = {}
        """The user's node for each tensor that is held."""
        self._stored: dict[str, _Stored] = {}
        self._nodes = set(unoptimised.program.node_names)
        # A source that was cut at the model's outputs has lost the inputs that nothing reads.
        taken = {port.name for port in unoptimised.program.gears[0].inputs}
        inputs = {name: array for name, array in sample.inputs.items() if name in taken}
        with tempfile.TemporaryFile() as self._file:
            self.outputs = unoptimised.run(inputs, observe=self._keep).outputs
            self._file.write(b"\0")  # An empty file cannot be mapped.
            self._file.flush()
            self._bytes = np.memmap(self._file, mode="r")

    def __getitem__(self, name: str) -> Array:
        offset, dtype, shape = self._stored[name]
        return np.ndarray(shape, dtype, self._bytes, offset)

    def _keep(
        self, task: Task, step: Step, inputs: Sequence[Array], results: Sequence[Array]
    ) -> None:
        for name, array in zip(step.names, results, strict=False):
            if name and is_numeric(array):
                self.writer.setdefault(name, top_level(step.node, self._nodes))
                self._stored[name] = _Stored(self._file.tell(), array.dtype, array.shape)
                self._file.write(array.tobytes())


def reference_for(
    model: LoadedModel, unoptimised: LoadedModel, given: Mapping[str, Array], seed: int
) -> Reference:
    """Seeded inputs that only fail, or give NaN, would prove nothing, so they are drawn again."""
    sample = make_sample(model.program, given, seed)
    model.select_gear(sample.inputs)
    if not sample.seeded:
        return Reference(unoptimised, sample)
    with suppress(RunFailed):
        reference = Reference(unoptimised, sample)
        floats = (each for each in reference.outputs.values() if dtype_of(each) in FLOAT_TYPES)
        if not any(np.isnan(each).any() for each in floats):
            return reference
    try:
        return Reference(unoptimised, make_sample(model.program, given, seed, positive=True))
    except RunFailed as failure:
        if failure.faults[0].code != "kernel_failed":
            raise
        drawn = ", ".join(f"'{name}'" for name in sample.seeded)
        message = f"Random values for {drawn} may not suit the graph. Give real ones."
        raise RunFailed(*failure.faults, Fault(code="seeded_inputs", message=message)) from None
