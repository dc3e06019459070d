"""The last node of most classifiers that scikit-learn exports. `onnx.reference` lacks it."""

from engines.ir.containers import box
from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, ShapeError, same_dim


@op
class ZipMap(Op):
    """Make each row of scores a map from the class labels."""

    op_name = "ai.onnx.ml::ZipMap"
    unit = "host"
    foldable = False
    classlabels_int64s: tuple[int, ...] = ()
    classlabels_strings: tuple[str, ...] = ()

    def infer_dtype(self, scores: Value | None = None) -> str:
        return f"seq(map({'string' if self.classlabels_strings else 'int64'},float32))"

    def infer_shape(self, scores: Value) -> Shape:
        if scores.rank not in (1, 2):
            raise ShapeError(f"the scores must be a row or a matrix, but are {scores}")
        labels = self.classlabels_strings or self.classlabels_int64s
        same_dim(scores.shape[-1], len(labels), "the scores of a row and the labels")
        return ()

    def compute(self, scores: Array) -> Array:
        labels = self.classlabels_strings or self.classlabels_int64s
        rows = scores.reshape(-1, len(labels)).tolist()
        return box([dict(zip(labels, row, strict=True)) for row in rows], self.infer_dtype())
