"""What a report says of the custom ops that a build used."""

from collections.abc import Collection, Mapping, Sequence

from engines.catalog.snapshot import OpDefinition
from schemas.report import Assignment


def note_custom_ops(
    rows: Sequence[Assignment], used: Mapping[int, Collection[OpDefinition]]
) -> None:
    """`used` holds, by a row's position, the custom ops at any depth of that node."""
    for index, definitions in used.items():
        row, by_name = rows[index], {each.prototype.name: each for each in definitions}
        names = sorted(by_name)
        if inner := {name: by_name[name].version for name in names if name != row["op"]}:
            row["uses"] = inner
        if replaced := [name for name in names if by_name[name].replaces_builtin]:
            row["replaces_builtin"] = replaced
