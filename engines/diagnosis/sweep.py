"""The combinations of a sweep, and its rows. Whoever calls this does the building.

The API process imports it, so it imports nothing of the compiler.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple, get_args

from schemas.comparison import Sweep, SweepRow
from schemas.options import Options
from schemas.problems import Refusal, suggest
from schemas.report import ModelSummary

MAX_COMBINATIONS = 256
_PRECISIONS = get_args(Options.model_fields["precision"].annotation)


class Combination(NamedTuple):
    values: dict[str, Any]
    options: dict[str, Any]


def combinations(
    options: Mapping[str, Any], vary: Mapping[str, Sequence[Any]], targets: Collection[str]
) -> list[Combination]:
    if not vary:
        vary = {"precision": _PRECISIONS} if "target" in options else {"target": list(targets)}
    for name in (key.partition(".")[0] for key in vary):
        if name not in Options.model_fields:
            message = f"There is no option '{name}' to vary.{suggest(name, Options.model_fields)}"
            raise Refusal.of("unknown_option", message)
    if not 0 < (count := prod(map(len, vary.values()))) <= MAX_COMBINATIONS:
        message = f"The sweep has {count:,} combinations, and may have 1 to {MAX_COMBINATIONS}."
        raise Refusal.of("sweep_size", message)
    each = (dict(zip(vary, values, strict=True)) for values in product(*vary.values()))
    return [Combination(values, _with_values(options, values)) for values in each]


def _with_values(options: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    changed = dict(options)
    for key, value in values.items():
        name, is_entry, entry = key.partition(".")
        if not is_entry:
            changed[name] = value
        elif isinstance(entries := changed.get(name, {}), dict):
            changed[name] = entries | {entry: value}
    return changed


def row_of(
    combination: Combination, model_id: str, model: ModelSummary, fallback_nodes: int
) -> SweepRow:
    return SweepRow(
        values=combination.values,
        model_id=model_id,
        latency_us=model.estimated_latency_us,
        arena_bytes=model.arena_bytes,
        weight_bytes=model.weight_bytes,
        kernels=model.kernels,
        fallback_nodes=fallback_nodes,
    )


def tabulate(tried: Sequence[Combination], outcomes: Sequence[SweepRow | Refusal]) -> Sweep:
    """A fault that every combination has is the request's own, and is raised."""
    refusals = [outcome for outcome in outcomes if isinstance(outcome, Refusal)]
    if len(refusals) == len(outcomes):
        first, *others = refusals
        if shared := [f for f in first.faults if all(f in other.faults for other in others)]:
            raise type(first)(*shared)
    rows = [
        SweepRow(values=each.values, error=outcome.problem())
        if isinstance(outcome, Refusal)
        else outcome
        for each, outcome in zip(tried, outcomes, strict=True)
    ]
    return Sweep(rows=rows)
