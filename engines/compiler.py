"""The whole compile: a function of a graph, its options and a toolchain."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
from blake3 import blake3

from engines.catalog.reporting import note_custom_ops
from engines.front_end import FrontEnd, distinct
from engines.importers.importer import read_source
from engines.ir.constants import Blobs
from engines.ir.graph import Node
from engines.model.program import FORMAT, Program, encode_program, referenced_blobs
from engines.model.tables import Tables
from engines.model.verifier import verify
from engines.model.views import summarize
from engines.planning.placement import Placement
from engines.planning.planner import Planner
from engines.process.gears import build_gear
from engines.process.report import assignments
from engines.toolchain import PASS_DESCRIPTIONS, Toolchain
from schemas.graph import Source
from schemas.problems import Fault, InvalidGraph, InvalidModel
from schemas.report import ModelSummary

__all__ = ["Build", "Toolchain", "compile_model"]


@dataclass(frozen=True)
class Build:
    model_id: str
    program: bytes
    assignments: bytes
    """The report's rows, as JSON."""
    gear_assignments: Sequence[bytes]
    """The same for each gear, of which `assignments` has the largest."""
    summary: ModelSummary
    blobs: frozenset[str]
    """The blobs that the program's weights lie in."""
    blobs_read: frozenset[str]
    resolved: dict[str, str]
    """The version of the target, of the engines and of each op that the build depended on."""
    front: FrontEnd
    placements: Sequence[Mapping[Node, Placement]]
    """For each gear, as planning left them."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """A compile makes many objects and no garbage, so collecting would triple its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def compile_model(
    source: Source,
    options: Mapping[str, Any],
    blobs: Blobs,
    toolchain: Toolchain,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Build:
    """`options` override those in a graph JSON file. Raises a Refusal for the user's mistakes."""
    catalog, limits = toolchain.catalog, toolchain.limits
    faults: list[Fault] = []
    opened: dict[str, memoryview] = {}

    def read_blob(digest: str) -> memoryview:
        return opened[digest] if digest in opened else opened.setdefault(digest, blobs(digest))

    on_stage("import")
    model = read_source(source, read_blob, faults)
    front = FrontEnd(model, options, toolchain, faults)
    if faults:
        raise InvalidGraph(*distinct(faults))

    chosen, target, tables = front.options, front.target, Tables()
    names, versions = [node.name for node in model.graph.nodes], front.importer.signatures.versions
    gears, rows, placed = [], [], []
    for binding, graph in zip(front.bindings, front.graphs, strict=True):
        on_stage("simplify")
        context = front.simplify(graph)
        on_stage("place")
        placements = front.place(graph)
        on_stage("plan")
        passes = {name for name in PASS_DESCRIPTIONS if context.enabled(name)}
        blank = Planner(target, chosen, tables, names, placements, passes)
        gear, planner = build_gear(graph, binding, blank, toolchain.process_engines, limits)
        gears.append(gear)
        placed.append(planner.placements)
        rows.append(assignments(model.graph.nodes, graph, planner, context, versions))
        note_custom_ops(rows[-1], front.importer.custom_ops)

    on_stage("verify")
    name = chosen.name or model.graph.name
    program = Program(FORMAT, name, target.model_dump(), names, tables.ops, tables.constants, gears)
    try:
        verify(program)
    except InvalidModel as error:
        raise RuntimeError(f"The planners made an unsound model: {error}") from error
    encoded = encode_program(program)
    model_id = blake3(encoded).hexdigest()
    reports = [msgspec.json.encode(each) for each in rows]
    return Build(
        model_id,
        encoded,
        reports[program.largest_gear],
        reports,
        summarize(program, model_id),
        referenced_blobs(program),
        frozenset(opened),
        {f"target:{target.name}": target.digest, "engines": catalog.engines_version}
        | {f"op:{name}": version for name, version in versions.items()},
        front,
        placed,
    )
