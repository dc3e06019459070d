"""The far tail of ONNX, which `onnx.reference` runs on the host."""

from functools import lru_cache
from io import BytesIO
from typing import Any

import onnx

from engines.ir.containers import box, unbox
from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, ShapeError, guarded

_IMAGE_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@op
class Reference(Op):
    """One ONNX node for which we have neither a kernel nor a function body."""

    op_name = "npuforge::Reference"
    unit = "host"
    foldable = False
    random = True
    """We cannot tell, so it is never merged with its twin."""

    node: bytes
    """A NodeProto, whose inputs and outputs are named after their positions."""
    imports: tuple[tuple[str, int], ...]
    """The opset of each domain."""
    outputs: tuple[tuple[str, Shape], ...]
    """The types that ONNX's own inference gives."""

    def infer_dtype(self, *inputs: Value | None) -> list[str]:
        return [dtype for dtype, _ in self.outputs]

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        return [guarded(shape) for _, shape in self.outputs]

    def compute(self, *inputs: Array | None) -> list[Array]:
        feeds = {f"in{i}": unbox(array) for i, array in enumerate(inputs) if array is not None}
        if (dtype := self.outputs[0][0]).startswith("optional("):
            # Only Optional gives one, and onnx.reference wraps its input in a list.
            return [box(feeds.get("in0"), dtype)]
        if str(self) == "ImageDecoder":
            _require_image(feeds["in0"])
        results = _evaluator(self.node, self.imports).run(None, feeds)
        pairs = zip(results, self.outputs, strict=False)
        return [box(result, dtype) for result, (dtype, _) in pairs]

    def require_kernel(self) -> None:
        """So that a model which could never run is refused when it is compiled."""
        try:
            _evaluator(self.node, self.imports)
        except Exception as error:  # It has no one way to say that it cannot take a node.
            cause = str(error).partition("\n")[0][:200]
            raise ShapeError(
                f"neither we nor onnx.reference have a kernel for it ({cause})"
            ) from error

    def __str__(self) -> str:
        return str(onnx.NodeProto.FromString(self.node).op_type)


def _require_image(encoded: Array) -> None:
    """Pillow knows more formats than ONNX names, and for PostScript it would start a program."""
    from PIL import Image, UnidentifiedImageError

    try:
        Image.open(BytesIO(encoded.tobytes()), formats=_IMAGE_FORMATS).close()
    except UnidentifiedImageError as error:
        raise ValueError(f"the image is none of {', '.join(_IMAGE_FORMATS)}") from error


@lru_cache(maxsize=256)
def _evaluator(node: bytes, opsets: tuple[tuple[str, int], ...]) -> Any:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    from engines.ops._mended import MENDED

    proto = onnx.NodeProto.FromString(node)
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in names if name]
        for names in (proto.input, proto.output)
    )
    graph = onnx.helper.make_graph([proto], "reference", inputs, outputs)
    return ReferenceEvaluator(graph, opsets=dict(opsets), new_ops=MENDED)
