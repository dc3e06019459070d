"""Ops that run subgraphs."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from engines.ir.containers import box, is_container, unbox
from engines.ir.dtypes import NUMPY_TYPES, Array
from engines.ir.graph import Graph, Value
from engines.ir.op import Op, op
from engines.ir.prototype import Port, Prototype, SubgraphSlot
from engines.ir.types import RUN_TIME, UNKNOWN_RANK, ShapeError, TensorType, normalize_axis
from engines.ops.sampling import continuing_draws
from schemas.tensors import DTYPE_NAMES

Inputs = Sequence[Value | None]
Arrays = Sequence[Array | None]


class Body:
    """A planned subgraph, ready to be called with its own inputs."""

    def __init__(
        self, call: Callable[[Sequence[Array]], list[Array]], outputs: Sequence[TensorType]
    ) -> None:
        self.call = call
        self.outputs = outputs


class Control(Op):
    """Its rules and its kernel see the node's own inputs, without the captured outer values."""

    unit = "scalar"
    foldable = False
    captured: int = 0
    """How many outer values follow the node's own inputs, and each body's."""

    def taken_branch(self, inputs: Inputs, bodies: int) -> int | None:
        """The one body that can run, where the compile can tell."""
        return None

    def body_inputs(self, inputs: Inputs) -> list[TensorType]:
        """The types with which a body is first called."""
        return []

    def fed_back(self, given: Sequence[TensorType], body: Graph) -> list[TensorType]:
        """Input types that also admit what the body hands to its next call."""
        return list(given)

    def result_types(self, inputs: Inputs, bodies: Sequence[Graph]) -> list[TensorType]:
        """For a choice of branches: types that admit the results of each."""
        if len({len(body.outputs) for body in bodies}) != 1:
            raise ShapeError("its branches must give the same number of outputs")
        columns = zip(*(body.outputs for body in bodies), strict=True)
        return [common_type([value.type for value in column]) for column in columns]

    def calls(self, inputs: Inputs, bodies: Sequence[Graph]) -> int | None:
        """How often a body runs, where the compile can tell."""
        return 1

    def run(self, inputs: Arrays, bodies: Sequence[Body]) -> list[Array]:
        raise TypeError(f"{self.op_name} has no kernel")


def common_type(types: Sequence[TensorType]) -> TensorType:
    # An optional admits its element.
    dtype = max((type.dtype for type in types), key=len)
    if any(dtype not in (type.dtype, f"optional({type.dtype})") for type in types):
        raise ShapeError(f"one result is given as {' and as '.join(map(str, types))}")
    if is_container(dtype):
        return TensorType(dtype, ())
    shapes = [type.shape for type in types]
    if UNKNOWN_RANK in shapes or len(set(map(len, shapes))) > 1:
        return TensorType(dtype, UNKNOWN_RANK)
    dims = zip(*shapes, strict=True)
    return TensorType(dtype, tuple(d[0] if len(set(d)) == 1 else RUN_TIME for d in dims))


def _single(value: Value | None, what: str) -> int | None:
    if value and value.type.static and value.type.size != 1:
        raise ShapeError(f"{what} must be one value, but is {value}")
    return value.ints()[0] if value and value.known else None


def _present(arrays: Arrays) -> list[Array]:
    return [array for array in arrays if array is not None]


def _stacked_type(element: TensorType, length: int, axis: int) -> TensorType:
    if element.shape == UNKNOWN_RANK:
        return element
    axis = normalize_axis(axis, len(element.shape) + 1)
    return TensorType(element.dtype, (*element.shape[:axis], length, *element.shape[axis:]))


def _stack(rows: Sequence[Array], element: TensorType, axis: int) -> Array:
    if rows:
        return np.stack(rows, axis)
    shape = [max(dim, 0) for dim in _stacked_type(element, 0, axis).shape]
    return np.empty(shape, NUMPY_TYPES[element.dtype])


@op
class If(Control):
    """Run one of two branches."""

    def taken_branch(self, inputs: Inputs, bodies: int) -> int | None:
        condition = _single(inputs[0], "the condition")
        return None if condition is None else self._branch(bool(condition))

    def run(self, inputs: Arrays, bodies: Sequence[Body]) -> list[Array]:
        return bodies[self._branch(_present(inputs)[0].item())].call([])

    @staticmethod
    def _branch(condition: bool) -> int:
        # Slots are in the order of their names: else_branch, then_branch.
        return int(condition)


@op
class Case(Control):
    """Run the branch that an index picks, on the other inputs. Out of range picks the last."""

    prototype = Prototype(
        "Case",
        inputs=(Port("index", "I"), Port("inputs", "V", "variadic", False, at_least=0)),
        outputs=(Port("outputs", "V", "variadic", False),),
        subgraphs=(SubgraphSlot("branches", dynamic=True),),
        types={"I": ("int32", "int64"), "V": DTYPE_NAMES},
    )

    def taken_branch(self, inputs: Inputs, bodies: int) -> int | None:
        index = _single(inputs[0], "the index")
        return None if index is None else self._branch(index, bodies)

    def body_inputs(self, inputs: Inputs) -> list[TensorType]:
        return [value.type for value in inputs[1:] if value]

    def run(self, inputs: Arrays, bodies: Sequence[Body]) -> list[Array]:
        index, *arguments = _present(inputs)
        return bodies[self._branch(index.item(), len(bodies))].call(arguments)

    @staticmethod
    def _branch(index: int, count: int) -> int:
        return index if 0 <= index < count else count - 1


@op
class Loop(Control):
    """Run a body up to a number of times, while a condition holds."""

    def body_inputs(self, inputs: Inputs) -> list[TensorType]:
        condition = inputs[1] if len(inputs) > 1 else None
        going = condition.type if condition else TensorType("bool", ())
        return [TensorType("int64", ()), going, *(value.type for value in inputs[2:] if value)]

    def fed_back(self, given: Sequence[TensorType], body: Graph) -> list[TensorType]:
        if len(body.outputs) < len(given) - 1:
            raise ShapeError(f"its body must give a condition and {len(given) - 2} carried values")
        pairs = zip(given[1:], body.outputs, strict=False)
        return [given[0], *(common_type([type, value.type]) for type, value in pairs)]

    def result_types(self, inputs: Inputs, bodies: Sequence[Graph]) -> list[TensorType]:
        body, carried = bodies[0], len(inputs[2:])
        trips = self.calls(inputs, bodies)
        scans = body.outputs[1 + carried :]
        return [value.type for value in body.inputs[2 : 2 + carried]] + [
            _stacked_type(value.type, RUN_TIME if trips is None else trips, 0) for value in scans
        ]

    def calls(self, inputs: Inputs, bodies: Sequence[Graph]) -> int | None:
        """The trip count, where the condition cannot end the loop before it."""
        body, trips = bodies[0], _single(inputs[0], "the trip count") if inputs else None
        again = body.outputs[0]
        while again.producer and again.producer.op.op_name == "Identity":
            again = again.producer.operands[0]
        starts = len(inputs) < 2 or not inputs[1] or _single(inputs[1], "the condition") == 1
        goes_on = again is body.inputs[1] or _single(again, "the body's condition") == 1
        return max(trips, 0) if trips is not None and starts and goes_on else None

    @continuing_draws()
    def run(self, inputs: Arrays, bodies: Sequence[Body]) -> list[Array]:
        limit, condition = [*inputs, None, None][:2]
        going, carried = np.array(True) if condition is None else condition, _present(inputs[2:])
        elements = bodies[0].outputs[1 + len(carried) :]
        scans: list[list[Array]] = [[] for _ in elements]
        for trip in count() if limit is None else range(limit.item()):
            if not going.item():
                break
            going, *results = bodies[0].call([np.array(trip, np.int64), going, *carried])
            carried, rows = results[: len(carried)], results[len(carried) :]
            for scan, row in zip(scans, rows, strict=True):
                scan.append(row)
        return carried + [_stack(s, e, 0) for s, e in zip(scans, elements, strict=True)]


@op
class Scan(Control, kw_only=True):
    """Run a body over the slices of some inputs, carrying state from each to the next."""

    opsets = range(9, 1000)
    num_scan_inputs: int
    scan_input_axes: tuple[int, ...] = ()
    scan_input_directions: tuple[int, ...] = ()
    scan_output_axes: tuple[int, ...] = ()
    scan_output_directions: tuple[int, ...] = ()

    def body_inputs(self, inputs: Inputs) -> list[TensorType]:
        types = [value.type for value in inputs if value]
        if not 0 < self.num_scan_inputs <= len(types):
            raise ShapeError(f"num_scan_inputs must lie in 1..{len(types)}")
        self._each(self.scan_input_directions, self.num_scan_inputs)
        return types[: -self.num_scan_inputs] + [element for element, _ in self._sliced(inputs)]

    def fed_back(self, given: Sequence[TensorType], body: Graph) -> list[TensorType]:
        states = len(given) - self.num_scan_inputs
        if len(body.outputs) < states:
            raise ShapeError(f"its body must give {states} states")
        pairs = zip(given[:states], body.outputs, strict=False)
        return [*(common_type([type, value.type]) for type, value in pairs), *given[states:]]

    def result_types(self, inputs: Inputs, bodies: Sequence[Graph]) -> list[TensorType]:
        states, length = len(inputs) - self.num_scan_inputs, self.calls(inputs, bodies)
        scans = bodies[0].outputs[states:]
        self._each(self.scan_output_directions, len(scans))
        return [value.type for value in bodies[0].inputs[:states]] + [
            _stacked_type(value.type, RUN_TIME if length is None else length, axis)
            for value, axis in zip(
                scans, self._each(self.scan_output_axes, len(scans)), strict=True
            )
        ]

    def calls(self, inputs: Inputs, bodies: Sequence[Graph]) -> int | None:
        lengths = {length for _, length in self._sliced(inputs)} - {RUN_TIME}
        if len(lengths) > 1:
            raise ShapeError(f"the scanned inputs have the different lengths {sorted(lengths)}")
        return lengths.pop() if lengths else None

    @continuing_draws()
    def run(self, inputs: Arrays, bodies: Sequence[Body]) -> list[Array]:
        arrays, scanned = _present(inputs), self.num_scan_inputs
        states = arrays[:-scanned]
        axes = self._each(self.scan_input_axes, scanned)
        backwards = self._each(self.scan_input_directions, scanned)
        sequences = [
            np.moveaxis(array, axis, 0)[:: -1 if back else 1]
            for array, axis, back in zip(arrays[-scanned:], axes, backwards, strict=True)
        ]
        elements = bodies[0].outputs[len(states) :]
        scans: list[list[Array]] = [[] for _ in elements]
        for slices in zip(*sequences, strict=True):
            results = bodies[0].call([*states, *map(np.asarray, slices)])
            states = results[: len(states)]
            for scan, row in zip(scans, results[len(states) :], strict=True):
                scan.append(row)
        axes = self._each(self.scan_output_axes, len(scans))
        backwards = self._each(self.scan_output_directions, len(scans))
        return states + [
            _stack(scan[:: -1 if back else 1], element, axis)
            for scan, element, axis, back in zip(scans, elements, axes, backwards, strict=True)
        ]

    def _sliced(self, inputs: Inputs) -> list[tuple[TensorType, int]]:
        """The type of one slice of each scanned input, and how many there are."""
        types = [value.type for value in inputs[-self.num_scan_inputs :] if value]
        sliced = []
        for type, axis in zip(types, self._each(self.scan_input_axes, len(types)), strict=True):
            shape, length = type.shape, RUN_TIME
            if shape != UNKNOWN_RANK:
                axis = normalize_axis(axis, len(shape))
                shape, length = shape[:axis] + shape[axis + 1 :], shape[axis]
            sliced.append((TensorType(type.dtype, shape), length))
        return sliced

    @staticmethod
    def _each(listed: tuple[int, ...], length: int) -> tuple[int, ...]:
        if listed and len(listed) != length:
            raise ShapeError(f"{list(listed)} must have one entry for each of {length} tensors")
        return listed or (0,) * length


@op
class BatchedScan(Control, kw_only=True):
    """Opset 8's Scan: a Scan of axis 1 for each entry of a batch, up to that entry's length."""

    op_name = "Scan"
    opsets = range(8, 9)
    num_scan_inputs: int
    directions: tuple[int, ...] = ()

    @property
    def _scan(self) -> Scan:
        return Scan(num_scan_inputs=self.num_scan_inputs, scan_input_directions=self.directions)

    def body_inputs(self, inputs: Inputs) -> list[TensorType]:
        return self._scan.body_inputs(self._one_entry(inputs))

    def result_types(self, inputs: Inputs, bodies: Sequence[Graph]) -> list[TensorType]:
        batch = max(value.shape[0] for value in inputs[1:] if value)
        types = self._scan.result_types(self._one_entry(inputs), bodies)
        return [_stacked_type(type, batch, 0) for type in types]

    def calls(self, inputs: Inputs, bodies: Sequence[Graph]) -> int | None:
        return None

    @continuing_draws()
    def run(self, inputs: Arrays, bodies: Sequence[Body]) -> list[Array]:
        arrays, scanned = _present(inputs[1:]), self.num_scan_inputs
        states, full = len(arrays) - scanned, arrays[-1].shape[1]
        entries = []
        for entry in range(len(arrays[0])):
            length = full if inputs[0] is None else inputs[0][entry]
            given = [a[entry, ...] for a in arrays[:states]]
            given += [a[entry, :length] for a in arrays[states:]]
            results = self._scan.run(given, bodies)
            padded = [
                np.pad(scan, [(0, full - length)] + [(0, 0)] * (scan.ndim - 1))
                for scan in results[states:]
            ]
            entries.append(results[:states] + padded)
        return [np.stack(column) for column in zip(*entries, strict=True)]

    @staticmethod
    def _one_entry(inputs: Inputs) -> list[Value]:
        values = [value for value in inputs[1:] if value]
        if any(value.shape in ((), UNKNOWN_RANK) for value in values):
            raise ShapeError("each input needs a batch axis")
        return [Value(v.name, TensorType(v.dtype, v.shape[1:])) for v in values]


@op
class SequenceMap(Control):
    """Run a body on each tensor of some sequences. Inputs that are tensors go to every call."""

    def body_inputs(self, inputs: Inputs) -> list[TensorType]:
        return [
            TensorType(type.dtype[len("seq(") : -1], UNKNOWN_RANK)
            if is_container(type.dtype)
            else type
            for type in (value.type for value in inputs if value)
        ]

    def result_types(self, inputs: Inputs, bodies: Sequence[Graph]) -> list[TensorType]:
        return [TensorType(f"seq({value.dtype})", ()) for value in bodies[0].outputs]

    def calls(self, inputs: Inputs, bodies: Sequence[Graph]) -> int | None:
        return None

    @continuing_draws()
    def run(self, inputs: Arrays, bodies: Sequence[Body]) -> list[Array]:
        given = [unbox(array) for array in _present(inputs)]
        length = len(given[0])
        columns = [entry if isinstance(entry, list) else [entry] * length for entry in given]
        if any(len(column) != length for column in columns):
            raise ShapeError("its sequences differ in length")
        rows = [bodies[0].call(arguments) for arguments in zip(*columns, strict=True)]
        return [
            box([row[index] for row in rows], f"seq({element.dtype})")
            for index, element in enumerate(bodies[0].outputs)
        ]


def conform(array: Array, dtype: str) -> Array:
    """Wrap a plain value where an optional of it is expected."""
    return box(unbox(array), dtype) if is_container(dtype) else array
