"""From the tasks of a built model back to one graph of values."""

from collections.abc import Sequence

import onnx
from msgspec.structs import replace

from engines.exporters.memory import Memory
from engines.exporters.sketch import Inputs, Notes, Sketch
from engines.exporters.spellings import spell
from engines.ir.constants import Constant
from engines.ir.dtypes import HALF_TYPES
from engines.ir.graph import Graph, Node, Value
from engines.ir.inference import Inference
from engines.ir.op import Op, widens
from engines.ir.types import UNKNOWN_RANK, TensorType
from engines.model.program import Gear, Plan, Program, Task
from engines.ops.casts import Cast
from engines.ops.control import BatchedScan, Case, Control, If, Loop, Scan
from engines.ops.logic import Equal
from engines.ops.python import PythonOp
from engines.ops.reference import Reference
from schemas.exports import ExportOptions
from schemas.limits import Limits

_BFLOAT16_MOVES = ("Concat", "Gather", "Shape", "Size", "Slice", "Split", "Transpose")
"""ONNX Runtime lacks many other moves in that type, and float32 holds each of its values."""


class Lifting:
    """Every node that it makes has its task's engine and kernel in `notes`."""

    def __init__(
        self,
        program: Program,
        ops: Sequence[Op],
        constants: Sequence[Constant],
        options: ExportOptions,
    ) -> None:
        self.notes: dict[Node, Notes] = {}
        self._program = program
        self._ops = ops
        self._constants = constants
        self._as_kernels = options.rounding == "kernel"
        self._opset = options.opset

    def graph(self, gear: Gear) -> Graph:
        add = Sketch(self._program.name, Inference(Limits()), self.notes, self._opset)
        graph = add.graph
        graph.inputs = [Value(port.name, port.type) for port in gear.inputs]
        graph.defaults = {
            port.name: self._constants[port.default]
            for port in gear.inputs
            if port.default is not None
        }
        named = {value.name: value for value in graph.inputs}
        for submodel in gear.submodels:
            devices = {
                "logic_device_id": submodel.logic_device_id,
                "redundant_logic_device_id": submodel.redundant_logic_device_id,
            }
            fed = [named[name] for name in submodel.inputs]
            results = self._plan(submodel.plan, fed, add, {k: v for k, v in devices.items() if v})
            named.update(zip(submodel.outputs, results, strict=True))
        graph.output_names = [port.name for port in gear.outputs]
        graph.outputs = [named[name] for name in graph.output_names]
        return graph

    def _plan(self, plan: Plan, fed: Sequence[Value], add: Sketch, devices: Notes) -> list[Value]:
        memory = Memory(plan, self._constants, add)
        for index, value in zip(plan.inputs, fed, strict=True):
            memory.write(index, value)
        for task in plan.tasks:
            registers = [memory.read(index) for index in task.reads]
            origins = ", ".join(self._program.node_names[origin] for origin in task.origins)
            notes = {"engine": task.engine, "kernel": task.kernel, "stream": str(task.stream)}
            add.notes = {**notes, **devices, **({"nodes": origins} if origins else {})}
            self._task(task, plan, registers, add, devices)
            for index, register in zip(task.writes, task.results, strict=True):
                tensor, result = plan.tensors[index], registers[register]
                if result.dtype != tensor.dtype:
                    result.name = f"{tensor.name}:{result.dtype}"
                stored = add.cast(result, tensor.dtype)
                if stored.producer and self.notes[stored.producer] is add.notes:
                    stored.name, stored.type = tensor.name, tensor.type
                memory.write(index, stored)
        return [memory.read(index) for index in plan.outputs]

    def _task(
        self, task: Task, plan: Plan, registers: list[Value], add: Sketch, devices: Notes
    ) -> None:
        """Add each step's results to the registers."""
        stored = dict(zip(task.results, task.writes, strict=True))
        declared = [value.dtype for value in registers]
        for step in task.steps:
            op, add.name = self._ops[step.op], step.node
            inputs = [None if register is None else registers[register] for register in step.inputs]
            made = range(len(registers), len(registers) + len(step.dtypes))
            if isinstance(op, Control | PythonOp | Reference):
                types = [
                    plan.tensors[stored[r]].type if r in stored else TensorType(dtype, UNKNOWN_RANK)
                    for r, dtype in zip(made, step.dtypes, strict=True)
                ]
                registers += self._opaque(op, inputs, types, task.bodies, add, devices)
            else:
                dtypes = [
                    "" if register is None else declared[register] for register in step.inputs
                ]
                typed = self._typed(op, inputs, dtypes, add)
                registers += spell(op, typed, len(made), add)
            declared += step.dtypes

    def _typed(self, op: Op, inputs: Inputs, dtypes: Sequence[str], add: Sketch) -> Inputs:
        """A step's inputs in the types that its kernel computes in, given the declared ones."""
        if not self._as_kernels or HALF_TYPES.isdisjoint(dtypes) or isinstance(op, Cast):
            return inputs
        pairs = list(zip(inputs, dtypes, strict=True))
        rare = "bfloat16" in dtypes and op.unit == "move" and op.op_name not in _BFLOAT16_MOVES
        mixed = any(v and v.dtype != t for v, t in pairs)
        wide = widens(op) or (not op.exact_types and (rare or mixed))
        return [v and add.cast(v, "float32" if wide and t in HALF_TYPES else t) for v, t in pairs]

    def _opaque(
        self,
        op: Op,
        inputs: Inputs,
        types: Sequence[TensorType],
        plans: Sequence[Plan],
        add: Sketch,
        devices: Notes,
    ) -> list[Value]:
        """An op whose types are the plan's to tell."""
        if not isinstance(op, Control):
            return add.add_typed(op, inputs, types)
        own = inputs[: len(inputs) - op.captured]
        shared = [value for value in inputs[1 if isinstance(op, Case) else len(own) :] if value]

        def body(plan: Plan, outer: Sketch) -> Graph:
            inner = outer.inner(f"{add.name}:body")
            ports = [plan.tensors[index] for index in plan.inputs[: len(plan.inputs) - len(shared)]]
            inner.graph.inputs = [Value(port.name, port.type) for port in ports]
            inner.graph.outputs = self._plan(plan, inner.graph.inputs + shared, inner, devices)
            return inner.graph

        bodies = [body(plan, add) for plan in plans]
        if isinstance(op, Case):
            return _case(own[0], bodies, types, add)
        if isinstance(op, BatchedScan):
            return _batched_scan(op, own, bodies[0], types, add)
        for each in bodies:
            carried = [value.type for value in each.inputs[1:]]
            _wrap_optionals(each, carried if isinstance(op, Loop) else types, add)
        return add.add_typed(replace(op, captured=0), own, types, bodies)


def _case(
    index: Value | None, branches: Sequence[Graph], types: Sequence[TensorType], add: Sketch
) -> list[Value]:
    """An If for each branch but the last."""
    assert index

    def choose(sketch: Sketch, first: int, last: int) -> list[Value]:
        """The last branch stands for all other indices."""
        rest = branches[last]
        if first + 1 < last:
            inner = sketch.inner(f"{sketch.name}:rest")
            inner.graph.outputs = choose(inner, first + 1, last)
            rest = inner.graph
        picked = sketch(Equal(), index, sketch.constant(first, index.dtype))
        return sketch.add_typed(If(), [picked], types, [rest, branches[first]])

    if len(branches) == 1:
        add.graph.nodes += branches[0].nodes
        return branches[0].outputs
    return choose(add, 0, len(branches) - 1)


def _batched_scan(
    op: BatchedScan, inputs: Inputs, body: Graph, types: Sequence[TensorType], add: Sketch
) -> list[Value]:
    """A Scan over the batch, of a Scan over each entry."""
    if inputs[0]:
        raise add.refusal("Scan lost its sequence_lens with opset 9. Use a later opset.")

    def entry(type: TensorType) -> TensorType:
        return type if type.shape == UNKNOWN_RANK else type._replace(shape=type.shape[1:])

    inner = add.inner(f"{add.name}:entry")
    entries = inner.graph.inputs = [Value(v.name, entry(v.type)) for v in inputs[1:] if v]
    scan = Scan(num_scan_inputs=op.num_scan_inputs, scan_input_directions=op.directions)
    inner.graph.outputs = inner.add_typed(scan, entries, list(map(entry, types)), [body])
    return add.add_typed(Scan(num_scan_inputs=len(entries)), inputs[1:], types, [inner.graph])


def _wrap_optionals(body: Graph, types: Sequence[TensorType], add: Sketch) -> None:
    """Our bodies may give a plain value where an optional is expected; ONNX's must wrap it."""
    inner = add.inner(body.name)
    inner.graph = body
    for index, (value, type) in enumerate(zip(body.outputs, types, strict=False)):
        if type.dtype == f"optional({value.dtype})":
            node = onnx.helper.make_node("Optional", ["in0"], ["out0"])
            wrap = Reference(node.SerializeToString(), (), ((type.dtype, ()),))
            (body.outputs[index],) = inner.add_typed(wrap, [value], [type])
