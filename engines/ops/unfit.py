"""What stands for a branch that the model's bound sizes rule out."""

from engines.ir.dtypes import Array
from engines.ir.op import Op, op
from engines.ir.types import Shape, ShapeError, guarded


@op
class Unfit(Op):
    """Fail the run. A decoder that holds both its first and its later steps has such a branch."""

    op_name = "npuforge::Unfit"
    unit = "scalar"
    foldable = False

    reason: str
    outputs: tuple[tuple[str, Shape], ...]
    """The types that a branch which fits gives."""

    def infer_dtype(self) -> list[str]:
        return [dtype for dtype, _ in self.outputs]

    def infer_shape(self) -> list[Shape]:
        return [guarded(shape) for _, shape in self.outputs]

    def compute(self) -> Array:
        raise ShapeError(f"it does not fit the sizes that the model was built for. {self.reason}")

    def __str__(self) -> str:
        return "The chosen branch"
