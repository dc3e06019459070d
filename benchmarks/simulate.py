"""Runs on the simulator over HTTP: how close to ONNX Runtime's results, and how fast beside it.

python -m benchmarks.simulate CORPUS [NAME ...]

Both sides use one thread. Our time is a whole `Model.run`, with its tensors' trip over HTTP.
"""

import statistics
from collections import Counter
from functools import partial

from benchmarks.harness import (
    corpus_parser,
    geometric_means,
    median_seconds,
    print_head,
    print_row,
    real_models,
    warm_service,
)

PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "MatMulInteger")


def main() -> None:
    arguments = corpus_parser(__doc__).parse_args()
    print_head(
        *("model", "error", "cosine", "products off aicore", "on aicpu", "on host_cpu"),
        *("run, ms", "peer, ms", "times as long", "fp16 over fp32"),
    )
    ratios = []
    with warm_service("--devices", 1) as service, service.client() as client:
        for model in real_models(arguments):
            built, half = (
                client.compile(model.path, shapes=model.shapes, precision=precision)
                for precision in ("origin", "fp16")
            )
            error, cosine = model.closeness(built.run(model.inputs))
            engines = Counter(row["engine"] for row in built.assignments)
            off = sum(
                r["op"] in PRODUCTS and r["engine"] not in ("aicore", None)
                for r in built.assignments
            )
            session = model.session(intra_op_num_threads=1)
            runs = built.run, partial(session.run, None), half.run
            # In turns, so that all three see the same machine. Each turn's first run is not timed.
            turns = [
                [median_seconds(partial(run, model.inputs), 3, after_one=True) for run in runs]
                for _ in range(arguments.rounds)
            ]
            ours, peer, narrow = map(statistics.median, zip(*turns, strict=True))
            ratios.append([ours / peer, narrow / ours])
            figures = f"{error:.1e}", f"{cosine:.6f}", off, engines["aicpu"], engines["host_cpu"]
            print_row(model.name, *figures, 1e3 * ours, 1e3 * peer, *ratios[-1])
    print_row("geometric mean", *[""] * 7, *geometric_means(ratios))


if __name__ == "__main__":
    main()
