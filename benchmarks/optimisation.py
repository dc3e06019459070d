"""Kernels beside ONNX Runtime's optimised nodes, and the accuracy of fp16.

python -m benchmarks.optimisation CORPUS [NAME ...]

An error is the largest difference from ONNX Runtime over the largest value, in the worst output.
"""

import mmap
import statistics
import tempfile
from pathlib import Path
from typing import Any

import onnx

from benchmarks.harness import RealModel, corpus_parser, print_head, print_row, real_models
from engines.compiler import Toolchain, compile_model
from engines.model.program import decode_program
from engines.simulator.loaded import LoadedModel
from schemas.graph import Source


def peer_nodes(model: RealModel) -> int:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "optimised.onnx")
        model.session(optimized_model_filepath=str(saved))
        return len(onnx.load(saved).graph.node)


def measure(model: RealModel, tools: Toolchain, **options: Any) -> tuple[int, str, str]:
    """The number of kernels, the error and the cosine."""
    with model.path.open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    source = Source(format="onnx", digest="0" * 64)
    build = compile_model(source, options | {"shapes": model.shapes}, lambda _: data, tools)
    loaded = LoadedModel(decode_program(build.program), lambda _: data, tools.catalog)
    error, cosine = model.closeness(loaded.run(model.inputs).outputs)
    return build.summary.kernels, f"{error:.1e}", f"{cosine:.6f}"


def main() -> None:
    models, tools = real_models(corpus_parser(__doc__).parse_args()), Toolchain.builtin()
    print_head("model", "peer's nodes", "kernels", "ratio", "error", "cosine")
    ratios = []
    for model in models:
        nodes, (kernels, *accuracy) = peer_nodes(model), measure(model, tools)
        ratios.append(nodes / kernels)
        print_row(model.name, nodes, kernels, ratios[-1], *accuracy)
    print_row("geometric mean", "", "", statistics.geometric_mean(ratios), "", "")
    print()
    print_head("model", "fp16 error", "cosine", "with every pass off", "cosine")
    for model in models:
        fused = measure(model, tools, precision="fp16")
        plain = measure(model, tools, precision="fp16", disable_passes=["all"])
        print_row(model.name, *fused[1:], *plain[1:])


if __name__ == "__main__":
    main()
