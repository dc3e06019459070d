"""All that a compile depends on beside its request, and the options that select from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from engines.catalog.definitions import Entry
from engines.catalog.snapshot import Catalog
from engines.importers.graph_ops import open_packages
from engines.passes.pipeline import PASSES
from engines.planning.fusion import FUSIONS
from engines.planning.planner import OPTIMIZATIONS
from engines.process.registry import ProcessEngines
from engines.targets import load_targets
from schemas.limits import Limits
from schemas.options import Options
from schemas.problems import Fault, describe_error, suggest
from schemas.targets import Target

PASS_DESCRIPTIONS = {step.name: step.description for step in PASSES} | FUSIONS | OPTIMIZATIONS
"""Every name that `disable_passes` takes, beside `all`."""


@dataclass(frozen=True)
class Toolchain:
    catalog: Catalog
    targets: Mapping[str, Target]
    limits: Limits
    process_engines: ProcessEngines = field(default_factory=ProcessEngines)

    @classmethod
    def builtin(cls, limits: Limits | None = None) -> "Toolchain":
        return cls(Catalog(), load_targets(), limits or Limits())

    def with_custom(self, entries: Mapping[str, Entry]) -> "Toolchain":
        """With the custom ops and engines of a store's snapshot."""
        index = {name: entry.package for name, entry in entries.items()}
        contents = {entry.package: entry.content for entry in entries.values()}

        def read(digest: str) -> bytes:
            if digest not in contents:
                raise ValueError("no plug-in that is loaded has the version of this model")
            return contents[digest]

        return replace(self, catalog=self.catalog.with_custom(index.copy, open_packages(read)))

    def read_options(self, given: Mapping[str, Any], faults: list[Fault]) -> Options:
        """An option that is at fault keeps its default, so that the graph is still checked."""
        try:
            options = Options.model_validate(given)
        except ValidationError as error:
            faults += map(_option_fault, error.errors())
            wrong = {entry["loc"][0] for entry in error.errors()}
            options = Options.model_validate({k: v for k, v in given.items() if k not in wrong})
        options.target = options.target.strip().lower()
        faults += _unknown("target", [options.target], list(self.targets))
        faults += _unknown("engine", options.exclude_engines, list(self.catalog.engines))
        faults += _unknown("pass", options.disable_passes, ["all", *PASS_DESCRIPTIONS])
        return options


def _option_fault(error: Any) -> Fault:
    if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
        name, known = error["loc"][0], Options.model_fields
        way_out = suggest(name, known) or f" There are {', '.join(known)}."
        return Fault(code="unknown_option", message=f"There is no option '{name}'.{way_out}")
    return Fault(code="invalid_option", message=describe_error(error, ["options"]))


def _unknown(what: str, names: list[str], known: list[str]) -> Iterator[Fault]:
    for name in names:
        if name not in known:
            message = (
                f"There is no {what} '{name}'.{suggest(name, known)} There are {', '.join(known)}."
            )
            yield Fault(code=f"unknown_{what}", message=message)
