"""Does each real model's ONNX export pass the checker, and match in ONNX Runtime?

python -m benchmarks.export CORPUS [NAME ...]

The differences are the largest of any output, as a share of that output's largest value.
"""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from benchmarks.harness import corpus_parser, print_head, print_row, real_models, seconds
from npuforge.local import LocalCompiler


def difference(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> float | str:
    if any((actual[n].dtype, actual[n].shape) != (a.dtype, a.shape) for n, a in expected.items()):
        return "another shape"
    return max(float(np.abs(actual[n] - a).max() / np.abs(a).max()) for n, a in expected.items())


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--precision", action="append", help="by default, origin and fp16")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--rounding", default="kernel")
    arguments = parser.parse_args()
    print_head(
        "model", "precision", "opset", "nodes", "MB", "seconds", "from the simulator",
        "from the original",
    )  # fmt: skip
    plain = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for model in real_models(arguments):
        for precision in arguments.precision or ["origin", "fp16"]:
            built = LocalCompiler().compile(model.path, shapes=model.shapes, precision=precision)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "export.onnx"
                how = {"opset": arguments.opset, "rounding": arguments.rounding}
                took = seconds(partial(built.export, path, **how))
                onnx.checker.check_model(path, full_check=True)
                session = model.session(path, graph_optimization_level=plain)
                names = [port.name for port in session.get_outputs()]
                outputs = dict(zip(names, session.run(names, model.inputs), strict=True))
                del session
                proto, megabytes = onnx.load(path), round(path.stat().st_size / 1e6)
            sizes = proto.opset_import[0].version, len(proto.graph.node), megabytes
            references = built.run(model.inputs), model.expected
            print_row(
                model.name, precision, *sizes, took, *(difference(outputs, r) for r in references)
            )


if __name__ == "__main__":
    main()
