"""The layers of language models that carry a fixed-size state, and their expert products."""

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, same_dim
from engines.ops.matmul import (
    CubeOp,
    Inputs,
    Outputs,
    Products,
    product_shape,
    shape_at,
    swapped,
    transposed,
)
from engines.ops.operands import require_choice, require_rank
from engines.ops.rules import all_inputs, divided, require_indices, require_positive, require_shape
from engines.ops.special import sigmoid
from engines.ops.unfolding import convolve
from engines.ops.windows import Slide


@op
class CausalConvWithState(Op):
    """Convolve each channel with its own past, which goes from call to call as a state."""

    activation: str = "none"
    dilation: int = 1
    library = "transformer"

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        data, weights, bias, past = all_inputs(inputs, 4)
        require_choice("activation", self.activation, ("none", "silu", "swish"))
        require_positive("dilation", self.dilation)
        require_rank(data, "the input", 3, 3)
        require_shape(weights, "the weights", (data.shape[1], 1, UNKNOWN))
        require_positive("the kernel's size", weights.shape[2])
        require_shape(bias, "the bias", data.shape[1:2])
        state = *data.shape[:2], (weights.shape[2] - 1) * self.dilation
        require_shape(past, "past_state", state)
        return [data.shape, state]

    def compute(self, *inputs: Array | None) -> tuple[Array, Array]:
        data, weights, bias, past = all_inputs(inputs, 4)
        length, kernel = data.shape[2], weights.shape[2]
        if past is None:
            past = np.zeros((*data.shape[:2], (kernel - 1) * self.dilation), data.dtype)
        whole = np.concatenate([past, data], axis=2)
        slide = Slide(whole.shape[2], kernel, 1, self.dilation, 0, 0, length)
        result = convolve(whole, weights, [slide], len(weights))
        if bias is not None:
            result += bias[:, None]
        if self.activation != "none":
            result = sigmoid(result, times=result)
        return result, whole[..., length:]

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return outputs[0].size * (shape_at(inputs, 1)[2] + (1 if self.activation == "none" else 8))


@op
class LinearAttention(Op):
    """Attention as a recurrence over a matrix for each head, with decay and the delta rule."""

    kv_num_heads: int
    q_num_heads: int
    scale: float = 0.0
    update_rule: str = "gated_delta"
    v_num_heads: int = 0
    output_count: int = 2
    ignored_attributes = ("chunk_size",)
    library = "transformer"
    unit = "cube"
    cube_inputs = (0, 1, 2)

    def infer_dtype(self, *inputs: Value | None) -> list[str]:
        query, _, _, past = all_inputs(inputs[:4], 4)
        return [query.dtype, *[(past or query).dtype] * 2]

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        query, key, value, past, decay, beta = all_inputs(inputs, 6)
        rule = self.update_rule
        require_choice("update_rule", rule, ("linear", "gated", "delta", "gated_delta"))
        for name, given, word in ("decay", decay, "gated"), ("beta", beta, "delta"):
            if (given is None) == (word in rule):
                raise ShapeError(f"the rule {rule} {'takes no' if given else 'needs'} {name}")
        require_rank(query, "the query", 3, 3)
        tokens, heads = query.shape[:2], self.v_num_heads or self.kv_num_heads
        require_positive("v_num_heads", heads)
        if self.v_num_heads:
            same_dim(self.q_num_heads, self.kv_num_heads, "with v_num_heads, the other head counts")
        readers = self.v_num_heads or self.q_num_heads
        divided(readers, "the number of heads", self.kv_num_heads)
        depth = divided(query.shape[2], "the query's last axis", self.q_num_heads)
        require_positive("the size of a head", depth)
        require_shape(key, "the key", (*tokens, self.kv_num_heads * depth))
        require_shape(value, "the value", (*tokens, UNKNOWN))
        width = divided(value.shape[2], "the value's last axis", heads)
        state = heads, depth, width
        require_shape(past, "past_state", (tokens[0], *state))
        require_shape(decay, "decay", (*tokens, heads), (*tokens, heads * depth))
        require_shape(beta, "beta", (*tokens, heads), (*tokens, 1))
        return [(*tokens, readers * width), (tokens[0], *state), (*tokens, *state)]

    def compute(self, *inputs: Array | None) -> tuple[Array, ...]:
        query, key, value, past, decay, beta = all_inputs(inputs, 6)
        tokens, heads = query.shape[:2], self.v_num_heads or self.kv_num_heads
        depth, width = query.shape[2] // self.q_num_heads, value.shape[2] // heads
        repeats, readers = heads // self.kv_num_heads, self.q_num_heads // self.kv_num_heads
        query = query.reshape(*tokens, self.kv_num_heads, readers, depth).repeat(repeats, axis=2)
        key = key.reshape(*tokens, self.kv_num_heads, 1, depth).repeat(repeats, axis=2)
        value = value.reshape(*tokens, heads, 1, width)
        if decay is not None:
            decay = np.exp(decay).reshape(*tokens, heads, decay.shape[2] // heads, 1)
        shape = tokens[0], heads, depth, width
        state = np.zeros(shape, query.dtype) if past is None else past.copy()
        result = np.empty((*tokens, heads, readers, width), query.dtype)
        states = np.empty((*tokens, *shape[1:]) if self.output_count > 2 else 0, query.dtype)
        for time in range(tokens[1]):
            update = value[:, time]
            if decay is not None:
                state *= decay[:, time]
            if beta is not None:
                update = beta[:, time, :, None, None] * (update - key[:, time] @ state)
            state += key[:, time].mT * update
            result[:, time] = query[:, time] @ state
            if states.size:
                states[:, time] = state
        result *= self.scale or depth**-0.5
        return result.reshape(*tokens, heads * readers * width), state, states

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        """In chunks of tokens: one product to write the state, and one for each read of it."""
        (batch, length, features), heads = (
            shape_at(inputs, 0),
            self.v_num_heads or self.kv_num_heads,
        )
        depth, width = features // self.q_num_heads, shape_at(inputs, 2)[2] // heads
        reads = self.q_num_heads // self.kv_num_heads + ("delta" in self.update_rule)
        return [
            (batch * heads, depth, length, width),
            (batch * heads, reads * length, depth, width),
        ]


@op
class GroupedMatMul(CubeOp):
    """Multiply each row by the matrices of the experts that it selects."""

    transB: int = 0
    library = "transformer"

    def infer_shape(self, *inputs: Value | None) -> Shape:
        rows, weights, chosen, bias = all_inputs(inputs, 4)
        require_rank(rows, "the input", 2, 2)
        require_rank(weights, "the weights", 3, 3)
        count, columns = product_shape(rows.shape, swapped(weights.shape[1:], self.transB))
        require_shape(chosen, "group_indices", (count, UNKNOWN))
        require_shape(bias, "the bias", (weights.shape[0], columns))
        return count, chosen.shape[1], columns

    def compute(self, *inputs: Array | None) -> Array:
        rows, weights, chosen, bias = all_inputs(inputs, 4)
        require_indices(chosen, "group_indices", len(weights))
        weights = transposed(weights, self.transB)
        result = np.empty((*chosen.shape, weights.shape[2]), rows.dtype)
        for group in np.unique(chosen):
            places = np.nonzero(chosen == group)
            result[places] = rows[places[0]] @ weights[group]
        return result if bias is None else result + bias[chosen]

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        """As if the rows were spread evenly over the experts."""
        rows, selections, columns = outputs[0].shape
        used = max(min(shape_at(inputs, 1)[0], rows * selections), 1)
        return [(used, -(-rows * selections // used), shape_at(inputs, 0)[1], columns)]
