"""Runs a built model beside the unoptimised graph, and finds where they part."""

from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np

from engines.diagnosis.errors import HIDING, LOWEST_FLOAT, as_reals, distance, is_numeric, magnitude
from engines.diagnosis.reference import Reference, load, load_unoptimised, reference_for
from engines.diagnosis.samples import decode_inputs
from engines.diagnosis.subject import Subject, top_level
from engines.ir.dtypes import FLOAT_TYPES, HALF_TYPES, Array, dtype_of
from engines.ir.source import SourceGraph
from engines.model.program import Program, Step, Task
from schemas.accuracy import Overflow, TensorError, Verification, VerifyRequest
from schemas.problems import Refusal

_TOLERANCES = {"bfloat16": 1e-1, "float16": 2e-2}
_FLOAT32_TOLERANCE = 1e-4
_QUANTISING = ("Quantize", "DynamicQuantize", "QLinear", "QGemm", "QAttention")
_QUANTISED_TOLERANCE = 1e-1
"""The last bit of a float can tip a rounding to 8 bits, which later layers amplify."""


def verify(program: Program, subject: Subject, request: VerifyRequest) -> Verification:
    """`subject` is what the model should equal. The model itself is run as it was built."""
    model, given = load(program, subject), decode_inputs(request.inputs, subject.blobs)
    reference = reference_for(model, load_unoptimised(subject), given, request.seed)
    sample = reference.sample
    if (names := [port.name for port in program.gears[0].outputs]) != list(reference.outputs):
        message = f"The model gives {names}, and the source {list(reference.outputs)}."
        raise Refusal.of("different_graph", message)
    tolerance = _default_tolerance(program) if request.tolerance is None else request.tolerance
    comparison = Comparison(program, reference, tolerance)
    outputs = comparison.outputs(model.run(sample.inputs, observe=comparison.observe).outputs)
    tensors = list(comparison.tensors.values())
    drifts = (each for each in tensors + outputs if not each.within_tolerance)
    return Verification(
        passed=all(each.within_tolerance for each in outputs),
        tolerance=tolerance,
        seeded=sample.seeded,
        compared=len(comparison.tensors.keys() | set(names)),
        outputs=outputs,
        first_drift=next(drifts, None),
        first_overflow=comparison.first_overflow(subject.model.graph),
        tensors=tensors if request.all_tensors else [],
    )


def _default_tolerance(program: Program) -> float:
    tasks = [task for plan in program.gears[0].plans() for task in plan.tasks]
    steps = [step for task in tasks for step in task.steps]
    if any(program.ops[step.op].kind.startswith(_QUANTISING) for step in steps):
        return _QUANTISED_TOLERANCE
    dtypes = {dtype for step in steps for dtype in step.dtypes}
    return max((_TOLERANCES[t] for t in dtypes & _TOLERANCES.keys()), default=_FLOAT32_TOLERANCE)


def _count_beyond(array: Array, dtype: str) -> int:
    """The finite elements, masks aside, that a type cannot hold."""
    values = as_reals(array)
    beyond = np.abs(values) > float(ml_dtypes.finfo(dtype).max)
    return int((beyond & np.isfinite(values) & (values > HIDING)).sum())


class Comparison:
    """Watches one run of a built model."""

    def __init__(self, program: Program, reference: Reference, tolerance: float) -> None:
        self.tensors: dict[str, TensorError] = {}
        """In the order in which they were computed."""
        self._overflow: Overflow | None = None
        self._shared_overflow: Overflow | None = None
        """The first that the unoptimised graph has too."""
        self._program = program
        self._nodes = set(program.node_names)
        self._reference = reference
        self._tolerance = tolerance

    def observe(
        self, task: Task, step: Step, inputs: Sequence[Array], results: Sequence[Array]
    ) -> None:
        for name, dtype, array in zip(step.names, step.dtypes, results, strict=False):
            # A lowered tensor is `y:float16` where a cast is `y`, and the other way round.
            tensor = name if name in self._reference.writer else name.removesuffix(f":{dtype}")
            if self._program.ops[step.op].kind == "SaturatingCast":
                self._note_clipping(task, name, inputs[0], dtype)
            if tensor in self._reference.writer and tensor not in self.tensors:
                expected = self._reference[tensor]
                self.tensors[tensor] = self._measure(tensor, task.kernel, dtype, array, expected)
                if not self._overflow and dtype in FLOAT_TYPES and array.shape == expected.shape:
                    self._note_overflow(self.tensors[tensor], inputs, array, expected)

    def outputs(self, outputs: Mapping[str, Array]) -> list[TensorError]:
        errors = []
        for name, array in outputs.items():
            kernel = self.tensors[name].kernel if name in self.tensors else None
            expected = self._reference.outputs[name]
            errors.append(self._measure(name, kernel, dtype_of(array), array, expected, final=True))
        return errors

    def first_overflow(self, graph: SourceGraph) -> Overflow | None:
        """A fused kernel overflows only as it stores. Go back to where the values outgrew it."""
        overflow = self._overflow
        if overflow is None or overflow.dtype not in HALF_TYPES:
            return overflow or self._shared_overflow
        if overflow.node != self._reference.writer.get(overflow.tensor):
            return overflow
        largest = float(ml_dtypes.finfo(overflow.dtype).max)
        producers = {name: node for node in graph.nodes for name in node.outputs if name}
        pending, seen = [overflow.tensor], {overflow.tensor}
        while pending:
            name = pending.pop()
            if name in self._reference.writer:
                compared = self.tensors.get(name)
                if compared and compared.dtype != overflow.dtype:
                    continue
                if (reached := magnitude(self._reference[name])) <= largest:
                    continue
                pending.clear()
                overflow.tensor, overflow.node = name, self._reference.writer[name]
                overflow.reference_magnitude = reached
                overflow.elements = _count_beyond(self._reference[name], overflow.dtype)
            if name in producers:
                pending += (each for each in producers[name].inputs if each not in seen)
                seen.update(pending)
        return overflow

    def _measure(
        self,
        tensor: str,
        kernel: str | None,
        dtype: str,
        actual: Array,
        expected: Array,
        *,
        final: bool = False,
    ) -> TensorError:
        found = distance(actual, expected, LOWEST_FLOAT if final else HIDING)
        # Labels and indices are right or wrong. Inside a graph, int32 is a quantised sum.
        exact = dtype == "int64" or (final and dtype == "int32")
        limit = 0 if exact else self._tolerance
        return TensorError(
            tensor=tensor,
            node=self._reference.writer.get(tensor),
            kernel=kernel,
            dtype=dtype,
            within_tolerance=found.relative_error is not None and found.relative_error <= limit,
            **found._asdict(),
        )

    def _note_overflow(
        self, at: TensorError, inputs: Sequence[Array], actual: Array, expected: Array
    ) -> None:
        lost = ~np.isfinite(actual)
        if not lost.any():
            return
        own = lost & np.isfinite(expected) & ~((actual < 0) & (expected <= HIDING))
        overflow = Overflow(
            tensor=at.tensor,
            node=at.node,
            kernel=at.kernel,
            dtype=at.dtype,
            elements=int((own if own.any() else lost).sum()),
            reference_magnitude=magnitude(expected, masks=False),
            in_reference=not own.any(),
        )
        if own.any():
            self._overflow = overflow
        elif not self._shared_overflow and not np.isfinite(expected).all():
            starts_here = all(np.isfinite(each).all() for each in inputs if is_numeric(each))
            self._shared_overflow = overflow if starts_here else None

    def _note_clipping(self, task: Task, name: str, source: Array, dtype: str) -> None:
        """A cast clips what its type cannot hold. The node to blame is the one that wanted it."""
        if not self._overflow and (clipped := _count_beyond(source, dtype)):
            self._overflow = Overflow(
                tensor=name.removesuffix(f":{dtype}"),
                node=self._first_reader(name),
                kernel=task.kernel,
                dtype=dtype,
                elements=clipped,
                reference_magnitude=magnitude(source),
                in_reference=False,
            )

    def _first_reader(self, name: str) -> str | None:
        for plan in (plan for gear in self._program.gears for plan in gear.plans()):
            for task in plan.tasks:
                registers = [plan.tensors[index].name for index in task.reads]
                for step in task.steps:
                    if name in (registers[index] for index in step.inputs if index is not None):
                        return top_level(step.node, self._nodes)
                    registers += step.names
        return None
