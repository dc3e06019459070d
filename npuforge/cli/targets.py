"""`npuforge targets`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from npuforge.cli.flags import connect, local_targets, service_flags, service_url, targets_flag
from npuforge.cli.output import in_bytes, plain, print_json, print_table, wants_json
from schemas.problems import suggest
from schemas.targets import Target


@click.command()
@click.argument("name", required=False)
@targets_flag
@service_flags
def targets(name: str | None) -> None:
    """List the chips that a model can be built for, or print one as a TOML file.

    That file, with its comments, is the start for describing a chip of your own.

    \b
    npuforge targets
    npuforge targets ascend310p3 > chips/mychip.toml
    npuforge compile model.onnx --targets chips --target mychip
    """
    if service_url():
        with connect() as client:
            found = {target["name"]: target for target in client.targets()}
    else:
        found = {key: target.model_dump(mode="json") for key, target in local_targets().items()}
    chosen = found.get(name.lower()) if name else None
    if name and chosen is None:
        way_out = f"{suggest(name, found)} There are {', '.join(found)}."
        raise click.UsageError(plain(f"There is no target '{name}'.{way_out}"))
    if wants_json():
        print_json(chosen or {"targets": list(found.values())})
    elif chosen:
        click.echo("\n".join(_as_toml(chosen)))
    else:
        headings = "name", "cube cores", "cube types", "fp16 TFLOPS", "memory", "GB/s", "timing"
        print_table(headings, map(_row, found.values()))


def _row(target: dict[str, Any]) -> list[object]:
    macs = target["cube_macs"].get("float16", 0) * target["cube_cores"]
    return [
        target["name"],
        target["cube_cores"],
        ", ".join(target["cube_macs"]),
        round(2 * macs * target["clock_mhz"] / 1e6, 1),
        in_bytes(target["memory_bytes"]),
        round(target["memory_gb_per_s"]),
        "calibrated" if target["calibrated"] else "assumed",
    ]


def _as_toml(target: dict[str, Any]) -> Iterator[str]:
    yield f"# Copied from {plain(target['name'])}. A target takes the name of its file."
    for key, field in Target.model_fields.items():
        # A copy that is then changed has been fitted to nothing.
        if key not in ("name", "calibrated") and target.get(key) is not None:
            yield from (f"# {line}" for line in (field.description or "").splitlines())
            yield f"{key} = {_toml(target[key])}"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(entry)}" for key, entry in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
