"""Fit the six timing constants of ascend310p3 to published measurements, and check the fit.

python -m benchmarks.calibrate CORPUS [--write]

Without --write it only reports. With it, the target's file, the plot and the table in
docs/timing.md are brought up to date. Every error shown is that of a whole compile.
"""

import argparse
import csv
import mmap
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from msgspec.structs import astuple
from scipy.optimize import least_squares

from engines.compiler import Toolchain, compile_model
from engines.model.program import Cost, Gear, decode_program
from engines.timing.costs import duration_us
from schemas.graph import Source
from schemas.targets import Target

ROOT = Path(__file__).parent.parent
CHIP = "ascend310p3"
MEASUREMENTS = ROOT / "benchmarks" / "data" / f"{CHIP}-throughput.csv"
CONSTANTS = {
    "cube_efficiency": (0.4, 0.8, 0.95),
    "vector_efficiency": (0.1, 0.5, 0.95),
    "memory_efficiency": (0.4, 0.85, 0.95),
    "l2_bytes_per_cycle": (16, 64, 256),
    "overlap": (0.0, 0.7, 1.0),
    "launch_us": (1.0, 3.0, 20.0),
}
"""The least, the assumed and the most that is physically plausible."""
PULL = 0.1
"""Holds a constant near its assumed value where the measurements say little about it."""
NOISE = 0.05
"""Larger errors count in proportion, and not squared."""


@dataclass(frozen=True)
class Row:
    model: str
    sequence: int | None
    batch: int
    measured_us: float

    @property
    def options(self) -> dict[str, object]:
        sizes = {"batch": self.batch} | ({"sequence": self.sequence} if self.sequence else {})
        return {"target": CHIP, "precision": "fp16", "dims": sizes}


def read_rows() -> list[Row]:
    with MEASUREMENTS.open() as file:
        return [
            Row(
                model,
                int(sequence) if sequence else None,
                int(batch),
                1e6 * int(batch) / float(rate),
            )
            for model, sequence, batch, rate in list(csv.reader(file))[1:]
        ]


class Compiler:
    def __init__(self, corpus: Path) -> None:
        self.corpus, self.tools = corpus, Toolchain.builtin()

    def gear(self, row: Row, target: Target) -> Gear:
        with (self.corpus / row.model / "model.onnx").open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        tools = replace(self.tools, targets={CHIP: target})
        source = Source(format="onnx", digest="0" * 64)
        build = compile_model(source, row.options, lambda digest: data, tools)
        return decode_program(build.program).gears[0]

    def errors(self, rows: Sequence[Row], target: Target) -> dict[Row, float]:
        return {row: self.gear(row, target).latency_us / row.measured_us - 1 for row in rows}


def retimer(gear: Gear, built_for: Target) -> Callable[[Target], float]:
    """The gear's latency under other constants, if its tiles, slices and streams were kept."""
    tasks = Counter((t.engine, astuple(t.cost)[:5]) for p in gear.plans() for t in p.tasks)

    def serial_us(target: Target) -> float:
        cube, vector, memory, l2 = (
            getattr(built_for, name) / getattr(target, name) for name in list(CONSTANTS)[:4]
        )
        total = 0.0
        for (engine, (launch_us, compute_us, memory_us, vector_us, l2_us)), count in tasks.items():
            if engine in ("aicore", "vector"):
                launch_us *= target.launch_us / built_for.launch_us
                compute_us *= cube
            cost = Cost(launch_us, compute_us, memory_us * memory, vector_us * vector, l2_us * l2)
            total += count * duration_us(cost, target)
        return total

    concurrency = gear.latency_us / serial_us(built_for)
    return lambda target: concurrency * serial_us(target)


def with_constants(target: Target, values: Sequence[float]) -> Target:
    return target.model_copy(update=dict(zip(CONSTANTS, map(float, values), strict=True)))


def fit(latencies: dict[Row, Callable[[Target], float]], chip: Target) -> Target:
    """Each curve, which is a network at one sequence length, weighs the same."""
    least, assumed, most = np.array(list(CONSTANTS.values())).T
    curves = Counter((row.model, row.sequence) for row in latencies)
    weights = np.array([6 / curves[row.model, row.sequence] for row in latencies])

    def residuals(values: Sequence[float]) -> list[float]:
        target = with_constants(chip, values)
        errors = np.log([latency(target) / row.measured_us for row, latency in latencies.items()])
        damped = errors * np.sqrt(weights / np.hypot(1, errors / NOISE))
        return [*damped, *PULL * (values - assumed) / (most - least)]

    found = least_squares(residuals, assumed, bounds=(least, most), x_scale=most - least).x
    return with_constants(chip, [float(f"{value:.3g}") for value in found])


def plot(fitted: dict[Row, float], left_out: dict[Row, float], path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    curves, errors = figure.subplots(1, 2)
    for model, sequence in dict.fromkeys((row.model, row.sequence) for row in fitted):
        rows = [row for row in fitted if (row.model, row.sequence) == (model, sequence)]
        batches = [row.batch for row in rows]
        rates = np.array([1e6 * row.batch / row.measured_us for row in rows])
        label = f"{model}, {sequence} tokens" if sequence else model
        (line,) = curves.plot(batches, rates / [1 + fitted[r] for r in rows], "_-", label=label)
        curves.plot(batches, rates, "o", color=line.get_color(), markersize=4)
        times = [row.measured_us / 1e3 for row in rows]
        errors.plot(times, [100 * left_out[row] for row in rows], "o", color=line.get_color())
    curves.set(xscale="log", yscale="log", xlabel="batch", ylabel="samples a second")
    curves.set_title("Estimated (lines) and measured (dots)")
    curves.set_xticks(sizes := sorted({row.batch for row in fitted}), map(str, sizes))
    errors.axhspan(-10, 10, color="0.92")
    errors.set(xscale="log", xlabel="measured latency, ms", ylabel="error of the estimate, %")
    errors.set_title("Each curve, when left out of the fit")
    figure.legend(loc="outside right center", frameon=False, fontsize="small")
    with matplotlib.rc_context({"svg.hashsalt": CHIP, "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def table(target: Target, groups: dict[str, list[float]]) -> str:
    lines = ["| rows | count | mean absolute error | largest |", "|---|---|---|---|"]
    for name, errors in groups.items():
        mean, worst = fmean(map(abs, errors)), max(errors, key=abs)
        lines.append(f"| {name} | {len(errors)} | {mean:.1%} | {worst:+.1%} |")
    lines += ["", "| constant | fitted | assumed on other targets |", "|---|---|---|"]
    lines += [f"| `{n}` | {getattr(target, n):g} | {v[1]:g} |" for n, v in CONSTANTS.items()]
    return "\n".join(lines)


def rewrite(path: Path, replacements: dict[str, str]) -> None:
    text = path.read_text()
    for pattern, new in replacements.items():
        text, count = re.subn(pattern, new, text, flags=re.MULTILINE)
        assert count == 1, f"{path} should match {pattern} once"
    path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that export_models.py wrote")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    compiler, rows = Compiler(arguments.corpus), read_rows()
    assumed = with_constants(compiler.tools.targets[CHIP], [v[1] for v in CONSTANTS.values()])

    unfitted = {row: retimer(compiler.gear(row, assumed), assumed) for row in rows}

    def calibrate(seen: Sequence[Row]) -> Target:
        """Other constants lead to other plans, so fit once more to those."""
        first = fit({row: unfitted[row] for row in seen}, assumed)
        return fit({row: retimer(compiler.gear(row, first), first) for row in seen}, assumed)

    def left_out_by(key: Callable[[Row], object]) -> dict[Row, float]:
        errors: dict[Row, float] = {}
        for fold in dict.fromkeys(map(key, rows)):
            rest = calibrate([row for row in rows if key(row) != fold])
            errors |= compiler.errors([row for row in rows if key(row) == fold], rest)
        return errors

    target = calibrate(rows)
    fitted = compiler.errors(rows, target)
    by_curve = left_out_by(lambda row: (row.model, row.sequence))
    by_batch = left_out_by(lambda row: row.batch)
    groups = {}
    for model in dict.fromkeys(row.model for row in rows):
        groups[f"{model}, in the fit"] = [e for r, e in fitted.items() if r.model == model]
        groups[f"{model}, its curve left out"] = [
            e for r, e in by_curve.items() if r.model == model
        ]
    groups["all, their batch size left out"] = list(by_batch.values())
    for row in rows:
        print(f"{row.model} {row.sequence or ''} x{row.batch}: {fitted[row]:+.1%}")
    print(figures := table(target, groups))
    if arguments.write:
        values = {f"^{name} = .*": f"{name} = {getattr(target, name)}" for name in CONSTANTS}
        rewrite(ROOT / "engines" / "targets" / f"{CHIP}.toml", values)
        start, end = "<!-- written by benchmarks/calibrate.py -->", "<!-- end -->"
        rewrite(ROOT / "docs" / "timing.md", {f"(?s){start}.*{end}": f"{start}\n{figures}\n{end}"})
        plot(fitted, by_curve, ROOT / "docs" / "calibration.svg")


if __name__ == "__main__":
    main()
