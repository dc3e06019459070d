"""The arena of each real model over its lower bound, and what more streams cost and gain.

python -m benchmarks.arena CORPUS [NAME...]
"""

from benchmarks.harness import corpus_parser, print_head, print_row, real_models
from npuforge.local import LocalCompiler


def main() -> None:
    arguments = corpus_parser(__doc__).parse_args()
    compiler = LocalCompiler()
    print_head(
        *("model", "one stream, KiB", "over the bound", "for memory, KiB"),
        *("by default, KiB", "streams", "time over one stream's"),
    )
    for model in real_models(arguments):
        single, lean, default = (
            compiler.compile(model.path, shapes=model.shapes, **options).summary
            for options in ({"max_streams": 1}, {"optimize_for": "memory"}, {})
        )
        print_row(
            model.name,
            single["arena_bytes"] >> 10,
            f"{single['arena_bytes'] / single['arena_lower_bound_bytes']:.3f}",
            lean["arena_bytes"] >> 10,
            default["arena_bytes"] >> 10,
            default["streams"],
            f"{default['estimated_latency_us'] / single['estimated_latency_us']:.3f}",
        )


if __name__ == "__main__":
    main()
