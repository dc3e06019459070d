"""Recurrent layers."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, ShapeError
from engines.ops import activations as functions
from engines.ops.matmul import Inputs, Outputs, Products, shape_at
from engines.ops.normalization import as_rows
from engines.ops.operands import require_choice, require_rank
from engines.ops.rules import all_inputs, require_indices, require_shape
from engines.ops.special import sigmoid, softplus

Activation = Callable[[Array], Array]
State = tuple[Array, ...]

_ACTIVATIONS: dict[str, tuple[Callable[..., Activation], tuple[float, ...]]] = {
    "relu": (lambda: functions.Relu().compute, ()),
    "tanh": (lambda: np.tanh, ()),
    "sigmoid": (lambda: sigmoid, ()),
    "softsign": (lambda: functions.Softsign().compute, ()),
    "softplus": (lambda: softplus, ()),
    "leakyrelu": (lambda alpha: functions.LeakyRelu(alpha).compute, (0.01,)),
    "thresholdedrelu": (lambda alpha: functions.ThresholdedRelu(alpha).compute, (1.0,)),
    "elu": (lambda alpha: functions.Elu(alpha).compute, (1.0,)),
    "hardsigmoid": (lambda alpha, beta: functions.HardSigmoid(alpha, beta).compute, (0.2, 0.5)),
    "affine": (lambda alpha, beta: lambda x: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda alpha, beta: lambda x: alpha * np.tanh(beta * x), (1.0, 1.0)),
}
"""What makes each function from its alpha and beta, and the defaults of those that it takes."""


def activations_named(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each function that takes an alpha or a beta uses up the next one."""
    supplies = iter(alphas), iter(betas)
    made = []
    for name in names:
        require_choice("an activation", name.lower(), _ACTIVATIONS)
        make, defaults = _ACTIVATIONS[name.lower()]
        made.append(make(*map(next, supplies, defaults)))
    return made


class Cell(NamedTuple):
    """One direction of a layer."""

    recurrence: Any
    """The right side of a product, [hidden, gates * hidden]."""
    bias: Array
    """That of the recurrence, for a step that does not find it in the input's share."""
    peepholes: Array | None
    activations: Sequence[Activation]


class Recurrent(Op):
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    activations: tuple[str, ...] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0
    unit = "cube"
    cube_inputs: ClassVar[tuple[int, ...]] = (0, 1, 2)
    gates: ClassVar[int]
    states: ClassVar[int] = 1
    usual_activations: ClassVar[tuple[str, ...]]
    joins_biases: ClassVar[bool] = True
    """The recurrence's bias is added to the input's share, once for all steps."""

    def step(self, cell: Cell, fed: Array, state: State) -> State:
        """The next state, from the input's share of the gates, which has its bias."""
        return (cell.activations[0](self.clipped(fed + state[0] @ cell.recurrence)),)

    def matrices(self, inputs: Sequence[Any], way: int) -> tuple[Any, Any]:
        """What one direction multiplies the input by, and what the last output."""
        return inputs[1][way].T, np.ascontiguousarray(inputs[2][way].T)

    def clipped(self, gates: Array) -> Array:
        return gates if self.clip is None else gates.clip(-self.clip, self.clip)

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def functions(self) -> list[Activation]:
        names = self.activations or self.usual_activations * self.directions
        needed = len(self.usual_activations) * self.directions
        # RNN's default names two functions, whatever the direction.
        if len(names) != needed and (self.gates, len(names)) != (1, 2):
            raise ShapeError(f"activations needs {needed} entries here, but has {len(names)}")
        return activations_named(names, self.activation_alpha, self.activation_beta)

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        data, weights, recurrence, bias, lengths, *initial, peepholes = all_inputs(inputs, 8)
        require_choice("direction", self.direction, ("forward", "reverse", "bidirectional"))
        require_choice("layout", self.layout, (0, 1))
        self.functions()
        require_rank(data, "X", 3, 3)
        require_rank(recurrence, "R", 3, 3)
        steps, batch = data.shape[self.layout], data.shape[1 - self.layout]
        ways, hidden = self.directions, self.hidden_size or recurrence.shape[2]
        require_shape(weights, "W", (ways, self.gates * hidden, data.shape[2]))
        require_shape(recurrence, "R", (ways, self.gates * hidden, hidden))
        require_shape(bias, "B", (ways, 2 * self.gates * hidden))
        require_shape(lengths, "sequence_lens", (batch,))
        require_shape(peepholes, "P", (ways, 3 * hidden))
        state = (batch, ways, hidden) if self.layout else (ways, batch, hidden)
        for each in initial:
            require_shape(each, "an initial state", state)
        history = (batch, steps, ways, hidden) if self.layout else (steps, *state)
        return [history, *[state] * self.states]

    def compute(self, *inputs: Array | None) -> list[Array]:
        data, _, recurrence, bias, lengths, *initial, peepholes = all_inputs(inputs[:8], 8)
        data = data.swapaxes(0, self.layout)
        (steps, batch, _), ways, hidden = data.shape, len(recurrence), min(recurrence.shape[1:])
        width = self.gates * hidden
        if lengths is not None:
            require_indices(lengths, "sequence_lens", steps + 1)
        bias = np.zeros((ways, 2 * width), data.dtype) if bias is None else bias
        history = np.zeros((steps, ways, batch, hidden), data.dtype)
        states = np.zeros((self.states, ways, batch, hidden), data.dtype)
        for state, given in zip(states, initial, strict=False):
            if given is not None:
                state[...] = given.swapaxes(0, self.layout)
        functions, count = self.functions(), len(self.usual_activations)
        for way in range(ways):
            weights, echo = self.matrices(inputs, way)
            cell = Cell(
                echo,
                bias[way, width:],
                None if peepholes is None else peepholes[way].reshape(3, hidden),
                functions[way * count :],
            )
            fed = (as_rows(data, 2) @ weights).reshape(steps, batch, width)
            fed += bias[way, :width] + cell.bias if self.joins_biases else bias[way, :width]
            order = range(steps)[:: -1 if way or self.direction == "reverse" else 1]
            states[:, way] = self._run(cell, fed, states[:, way], order, lengths, history[:, way])
        if self.layout:
            return [history.transpose(2, 0, 1, 3), *states.swapaxes(1, 2)]
        return [history, *states]

    def _run(
        self, cell: Cell, fed: Array, first: Array, order: range, lengths: Array | None, out: Array
    ) -> Array:
        state = tuple(first)
        shortest = len(fed) if lengths is None else lengths.min(initial=len(fed))
        for time in order:
            new = self.step(cell, fed[time], state)
            if lengths is None or time < shortest:
                state, out[time] = new, new[0]
            else:
                running = (time < lengths)[:, None]
                state = tuple(np.where(running, *pair) for pair in zip(new, state, strict=True))
                np.copyto(out[time], new[0], where=running)
        return np.stack(state) if lengths is None else np.where(lengths[:, None] > 0, state, 0)

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        data, ways, hidden = shape_at(inputs, 0), self.directions, outputs[0].shape[3]
        width = self.gates * hidden
        steps, batch = data[self.layout], data[1 - self.layout]
        return [(ways, steps * batch, data[2], width), (ways * steps, batch, hidden, width)]

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return 10 * self.gates * outputs[0].size


@op
class RNN(Recurrent):
    """A simple recurrent layer."""

    gates = 1
    usual_activations = ("Tanh",)


@op
class GRU(Recurrent):
    """A layer of gated recurrent units."""

    linear_before_reset: int = 0
    gates = 3
    joins_biases = False
    usual_activations = ("Sigmoid", "Tanh")

    def step(self, cell: Cell, fed: Array, state: State) -> State:
        (last,), (gate, squash, *_) = state, cell.activations
        hidden = last.shape[1]
        two, third = slice(2 * hidden), slice(2 * hidden, None)
        used = slice(None) if self.linear_before_reset else two
        echo = last @ cell.recurrence[:, used] + cell.bias[used]
        opened = gate(self.clipped(fed[:, two] + echo[:, two]))
        update, reset = opened[:, :hidden], opened[:, hidden:]
        if self.linear_before_reset:
            recalled = reset * echo[:, third]
        else:
            recalled = (reset * last) @ cell.recurrence[:, third] + cell.bias[third]
        return ((1 - update) * squash(self.clipped(fed[:, third] + recalled)) + update * last,)


@op
class LSTM(Recurrent):
    """A layer of long short-term memory."""

    input_forget: int = 0
    gates = 4
    states = 2
    usual_activations = ("Sigmoid", "Tanh", "Tanh")

    def step(self, cell: Cell, fed: Array, state: State) -> State:
        (last, memory), (gate, squash, emit, *_) = state, cell.activations
        sums = last @ cell.recurrence
        sums += fed
        by_gate = sums.reshape(len(last), 4, last.shape[1]).swapaxes(0, 1)
        if cell.peepholes is not None:
            by_gate[::2] += cell.peepholes[::2, None] * memory
        # One call for the three gates: with a small batch, the calls are what a step costs.
        opened = gate(self.clipped(by_gate[:3]))
        write, show = opened[0], opened[1]
        memory = (1 - write if self.input_forget else opened[2]) * memory
        memory += write * squash(self.clipped(by_gate[3]))
        if cell.peepholes is not None:
            show = gate(self.clipped(by_gate[1] + cell.peepholes[1] * memory))
        return show * emit(memory), memory
