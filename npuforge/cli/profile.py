"""`npuforge profile`."""

from pathlib import Path
from typing import Any

import click

from npuforge.cli.flags import NEW_FILE, gear_index_flag, service_flags
from npuforge.cli.opening import backend_for, open_model
from npuforge.cli.options import compile_flags
from npuforge.cli.output import in_time, print_json, print_table, say, wants_json
from npuforge.cli.report import describe_estimate


@click.command()
@click.argument("model")
@click.option("--trace", type=NEW_FILE, help="Write the timeline as a file that Perfetto opens.")
@click.option("--top", type=click.IntRange(1), default=15, help="How many kernels to list.")
@gear_index_flag
@compile_flags
@service_flags
def profile(
    model: str, trace: Path | None, top: int, gear: int | None, options: dict[str, Any]
) -> None:
    """Show where the estimated time of MODEL goes, the slowest kernels first.

    MODEL is an ONNX or .json file, a built .npuf file, or the id of a model on the service.

    \b
    npuforge profile bert.onnx --dim batch=8,sequence=128 --precision fp16 --trace trace.json
    """
    with backend_for(model) as backend:
        built = open_model(backend, model, options)
        answer = built.profile(gear)
        if trace:
            built.save_trace(trace, gear)
    if wants_json():
        print_json(answer)
        return
    say(f"{built.summary['name']} for {answer['target']}: {describe_estimate(answer)}")
    for label in "engine", "bound":
        times = sorted(answer[f"time_by_{label}_us"].items(), key=lambda item: -item[1])
        say(f"by {label}: {', '.join(f'{name} {in_time(time)}' for name, time in times) or '-'}")
    if transfers := answer["transfers"]:
        say(f"on the link: {in_time(sum(t['end_us'] - t['start_us'] for t in transfers))}")
    say()
    slowest = sorted(answer["kernels"], key=lambda row: -row["time_us"])
    print_table(
        ["time", "engine", "bound", "use", "kernel"],
        (
            [in_time(r["time_us"]), r["engine"], r["bound"], f"{r['utilization']:.0%}", r["kernel"]]
            for r in slowest[:top]
        ),
    )
    if rest := slowest[top:]:
        say(f"and {len(rest):,} more, {in_time(sum(row['time_us'] for row in rest))} in all")
    if trace:
        say(f"Wrote {trace}")
