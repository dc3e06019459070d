"""A compile's report, for people."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from npuforge.cli.output import in_bytes, in_time, print_table, say

Row = dict[str, Any]

_FALLBACKS = ("aicpu", "host_cpu")
_MOST_SHOWN = 5


def print_report(report: dict[str, Any]) -> None:
    model = report["model"]
    say(f"{model['name']} for {model['target']}{' (cached)' if report.get('cached') else ''}")
    say()
    for label, text in _facts(report["model_id"], model):
        say(f"{label:<9}{text}")
    if rows := report.get("assignments"):
        say()
        _print_engines(rows)
        _print_fallbacks([row for row in rows if row["engine"] in _FALLBACKS])
        print_ruled_out([reason for row in rows for reason in row.get("ruled_out", [])])


def print_ruled_out(reasons: list[str]) -> None:
    if reasons:
        say()
        say("Branches that do not fit the sizes; a run that takes one fails:")
    for reason in reasons:
        say(f"  {reason}")


def print_assignments(rows: list[Row]) -> None:
    print_table(
        ["node", "op", "engine", "kernel, or removed by"],
        (
            [
                row["node"],
                row["op"],
                row["engine"] or "-",
                row.get("kernel") or row.get("removed_by"),
            ]
            for row in rows
        ),
    )


def describe_type(dtype: object, shape: Iterable[int | None] | None) -> str:
    sizes = "..." if shape is None else ", ".join("?" if n is None else str(n) for n in shape)
    return f"{dtype}[{sizes}]"


def describe_estimate(figures: dict[str, Any]) -> str:
    state = "calibrated" if figures["calibrated"] else "not calibrated"
    return f"{in_time(figures['estimated_latency_us'])} (estimated; the target is {state})"


def _facts(model_id: str, model: dict[str, Any]) -> Iterable[tuple[str, str]]:
    yield "model", model_id
    for side in "inputs", "outputs":
        ports = [f"{p['name']}: {describe_type(p['dtype'], p['shape'])}" for p in model[side]]
        yield side, some_of(ports)
    yield "latency", describe_estimate(model)
    arena, bound = in_bytes(model["arena_bytes"]), in_bytes(model["arena_lower_bound_bytes"])
    yield (
        "memory",
        f"weights {in_bytes(model['weight_bytes'])}, arena {arena} (lower bound {bound})",
    )
    yield "plan", ", ".join(f"{name} {model[name]:,}" for name in ("kernels", "streams", "events"))
    if len(model["gears"]) > 1:
        yield "gears", f"{len(model['gears'])}; these figures are of the largest"
    if devices := [s["logic_device_id"] for s in model["submodels"] if s["logic_device_id"]]:
        yield "devices", some_of(devices)
    if model.get("dynamic"):
        yield "dynamic", model["dynamic"]["note"]


def _print_engines(rows: list[Row]) -> None:
    by_engine: defaultdict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_engine[row["engine"] or "(removed)"].append(row)
    table = []
    for engine, placed in sorted(by_engine.items(), key=lambda item: (item[0][0] == "(", item[0])):
        ops = [f"{op} {n}" for op, n in Counter(row["op"] for row in placed).most_common()]
        table.append([engine, len(placed), some_of(ops)])
    print_table(["engine", "nodes", "ops"], table)


def _print_fallbacks(rows: list[Row]) -> None:
    groups: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["op"], row["engine"]].append(row)
    if groups:
        say()
        say("Off the cube and vector units:")
    for (op, engine), group in sorted(groups.items(), key=lambda item: -len(item[1])):
        first = group[0]
        others = f" and {len(group) - 1} more" if len(group) > 1 else ""
        say(f"  {op} on {engine}: {first['node']}{others}")
        for rejection in first["rejected"]:
            say(f"    not {rejection['engine']}: {rejection['reason']}")


def some_of(items: list[str]) -> str:
    more = [f"and {len(items) - _MOST_SHOWN} more"] if len(items) > _MOST_SHOWN else []
    return ", ".join(items[:_MOST_SHOWN] + more)
