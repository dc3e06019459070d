"""The base of every op, and the one way to run its kernel."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeVar, dataclass_transform

import msgspec
import numpy as np

from engines.ir.copies import converted
from engines.ir.dtypes import HALF_TYPES, NUMPY_TYPES, Array, dtype_of, pack, unpack
from engines.ir.prototype import Prototype
from engines.ir.types import UNKNOWN_RANK, Shape, TensorType

Unit = Literal["view", "move", "vector", "cube", "scalar", "host", "python"]
"""The kind of work that an op is, which decides the engines that have a kernel for it.

view    its first input's bytes under another shape
move    copies, gathers or fills elements of any type, with no arithmetic
vector  arithmetic over lanes: elementwise ops, reductions, norms, pools
cube    matrix products and convolutions
scalar  irregular work, such as sorting, that only an AI CPU can do
host    work that no part of the chip can do
python  a custom op's own kernel
"""


class TensorAttribute(msgspec.Struct, frozen=True):
    """A tensor as the value of an attribute; unlike an array, it can be hashed and compared."""

    dtype: str
    shape: Shape
    data: bytes
    """Packed numbers, or a JSON list of strings."""

    @classmethod
    def of(cls, array: Array) -> "TensorAttribute":
        dtype = dtype_of(array)
        data = msgspec.json.encode(array.ravel().tolist()) if dtype == "string" else pack(array)
        return cls(dtype, array.shape, bytes(data))

    @property
    def array(self) -> Array:
        if self.dtype == "string":
            texts = msgspec.json.decode(self.data, type=list[str])
            return np.array(texts, object).reshape(self.shape)
        return unpack(self.data, self.dtype, self.shape)


@dataclass_transform(frozen_default=True)
class Op(msgspec.Struct, frozen=True, cache_hash=True):
    """An op with its attributes, which are the fields of the subclass, under their ONNX names.

    Lists are tuples, and a data type is its name. A field `output_count` receives the number of
    the node's outputs. Rules and kernels take the inputs in order: an absent one is None, or is
    left off at the end. They may give more outputs than the node has.
    """

    op_name: ClassVar[str]
    """The name in graphs: by default the class's. Another domain's is `domain::Name`."""
    opsets: ClassVar[range] = range(1, 1000)
    """Where an op's meaning changed, each meaning is a class with the same `op_name`."""
    prototype: ClassVar[Prototype | None] = None
    """Only for an op that ONNX does not define."""
    became_inputs: ClassVar[Mapping[str, tuple[int, str | None]]] = {}
    """Old opsets' attributes that are inputs now: position and type (None for input 0's)."""
    ignored_attributes: ClassVar[tuple[str, ...]] = ()
    """Attributes that cannot change the result."""
    library: ClassVar[str] = "basic"

    unit: ClassVar[Unit] = "vector"
    elementwise: ClassVar[bool] = False
    """It has one output, and each element of it depends only on the same element of each input,
    after numpy's broadcasting."""
    any_type: ClassVar[bool] = False
    """It only compares, selects or casts, which a vector unit does for any type."""
    exact_types: ClassVar[bool] = False
    """The kernel must see 16-bit floats as they are. Views and moves always do."""
    foldable: ClassVar[bool] = True
    random: ClassVar[bool] = False
    sized_by_values: ClassVar[bool] = False
    """The output's size depends on the data, as NonZero's does."""
    type_only_inputs: ClassVar[tuple[int, ...]] = ()
    """Inputs whose type and shape are read, and whose values are not."""
    copied_inputs: ClassVar[slice] = slice(0)
    """Inputs whose elements it only copies, to places that the other inputs decide."""
    cube_inputs: ClassVar[tuple[int, ...]] = (0, 1)
    """The inputs of a cube op that are matrices, and so must have a type that the cube takes."""
    lane_cycles: ClassVar[float] = 1
    """Vector instructions for each element."""

    def specialized(self) -> "Op | None":
        """The op to use for these attributes, or None where this class has no kernel for them."""
        return self

    def infer_dtype(self, *inputs: Any, **_: Any) -> str | Sequence[str]:
        """The type of all outputs, or of each. It may not look at shapes or values."""
        dtype: str = inputs[0].dtype
        return dtype

    def infer_shape(self, *inputs: Any, **_: Any) -> Shape | list[Shape]:
        """The shape of all outputs, or a list with that of each. Inputs are Values."""
        shape: Shape = inputs[0].shape
        return shape

    def infer_unranked(self, *inputs: Any, **_: Any) -> Shape:
        """Takes the place of `infer_shape` where the rank of an input comes at run time."""
        return UNKNOWN_RANK

    def listed_sizes(self, shape: Shape) -> Shape:
        """The sizes of its first input that the result lists, if that is what the op does."""
        return ()

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """An array, or a tuple or list of them, which the caller casts to the inferred types.

        16-bit floats arrive as float32. Inputs are never written to; a view of one may be returned.
        """
        raise TypeError(f"{self.op_name} has no kernel of its own")

    def work(self, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> float:
        """Vector instructions times elements, over the largest tensor unless an op knows better."""
        return self.lane_cycles * max(t.size for t in (*inputs[:1], *outputs) if t is not None)

    def products(
        self, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]
    ) -> list[tuple[int, int, int, int]]:
        """The matrix products that a cube op amounts to, each as (count, m, k, n)."""
        return []

    def __str__(self) -> str:
        return self.op_name


AnyOp = TypeVar("AnyOp", bound=Op)


def op(kind: type[AnyOp]) -> type[AnyOp]:
    """Mark a class as an op that graphs can name, rather than a base of several."""
    if "op_name" not in vars(kind):
        kind.op_name = kind.__name__
    return kind


_HALVES = frozenset(NUMPY_TYPES[name] for name in HALF_TYPES)


def widens(operation: Op) -> bool:
    """Whether the op's kernel takes 16-bit floats as float32."""
    return not operation.exact_types and operation.unit not in ("view", "move", "host")


def widen(array: Array) -> Array:
    return converted(array, NUMPY_TYPES["float32"]) if array.dtype in _HALVES else array


def run_kernel(
    operation: Op, inputs: Sequence[Array | None], dtypes: Sequence[str], *, rounded: bool = True
) -> list[Array]:
    """Compute an op's outputs. Unless `rounded`, 16-bit floats may stay float32."""
    if widens(operation):
        inputs = [None if array is None else widen(array) for array in inputs]
    results = operation.compute(*inputs)
    if not isinstance(results, tuple | list):
        results = (results,)
    outputs = []
    for result, dtype in zip(results, dtypes, strict=False):
        array = np.asarray(result)
        if rounded or dtype not in HALF_TYPES or dtype_of(array) != "float32":
            array = converted(array, NUMPY_TYPES.get(dtype, NUMPY_TYPES["string"]))
        outputs.append(array)
    return outputs
