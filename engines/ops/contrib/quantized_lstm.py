"""The LSTM that dynamic quantisation writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.types import Shape
from engines.ops.contrib.declaration import BYTES, declared
from engines.ops.integer_products import real_matmul
from engines.ops.matmul import swapped
from engines.ops.quantization import quantize_dynamically
from engines.ops.recurrent import LSTM
from engines.ops.rules import require_shape


@dataclass
class _QuantizedMatrix:
    """The right side of a product, whose left side is quantised by its own range."""

    data: Array
    scale: Array
    zero_point: Array

    __array_ufunc__ = None  # So that numpy leaves the product to this class.

    def __rmatmul__(self, left: Array) -> Array:
        return real_matmul(
            *quantize_dynamically(left), self.data, self.scale, self.zero_point, None
        )


@declared(
    "DynamicQuantizeLSTM",
    "X W:Q R:Q B? sequence_lens:int32? initial_h? initial_c? P? "
    "W_scale W_zero_point:Q R_scale R_zero_point:Q -> Y? Y_h? Y_c?",
    T=("float32",),
    Q=BYTES,
)
class DynamicQuantizeLSTM(LSTM):
    """An LSTM with quantised, transposed weights, which quantises what it multiplies by them."""

    cube_inputs = (1, 2)

    def infer_shape(self, *inputs: Any) -> list[Shape]:
        weights = [Value(w.name, w.type._replace(shape=swapped(w.shape, 1))) for w in inputs[1:3]]
        shapes = super().infer_shape(inputs[0], *weights, *inputs[3:8])
        by_column = weights[0].shape[:2]
        for parameter in inputs[8:]:
            require_shape(parameter, "a scale or zero point", by_column[:1], by_column)
        return shapes

    def matrices(self, inputs: Sequence[Any], way: int) -> tuple[Any, Any]:
        weights, echo = ([inputs[at][way] for at in side] for side in ((1, 8, 9), (2, 10, 11)))
        return _QuantizedMatrix(*weights), _QuantizedMatrix(*echo)
