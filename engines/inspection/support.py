"""Whether one node is supported, decided by the code that a compile would decide it with."""

import json

from engines.backends.engine import Engine
from engines.importers.importer import Importer, read_source
from engines.ir.graph import Node, Value
from engines.ir.types import UNKNOWN_RANK
from engines.toolchain import Toolchain
from schemas.graph import Source
from schemas.ops import CheckAnswer, CheckOutput, CheckRequest, Verdict
from schemas.problems import Fault, InvalidGraph, UnknownBlob
from schemas.targets import Target

_REQUEST = "0" * 64


def check_support(request: CheckRequest, toolchain: Toolchain) -> CheckAnswer:
    """Raises a Refusal only for an unknown target or engine."""
    catalog = toolchain.catalog
    faults: list[Fault] = []
    asked = {"target": request.target, "exclude_engines": [request.engine] * bool(request.engine)}
    options = toolchain.read_options(asked, faults)
    if faults:
        raise InvalidGraph(*faults)
    definition = catalog.resolve(request.op, request.opset if "::" not in request.op else None)
    ports = definition.prototype.outputs if definition else ()
    count = request.outputs or max(1, sum(port.arity != "optional" for port in ports))
    document = memoryview(_as_graph(request, count))

    def blobs(digest: str) -> memoryview:
        if digest != _REQUEST:
            raise UnknownBlob.of("unknown_blob", "A check reads no blobs. Give the values as data.")
        return document

    try:
        model = read_source(Source(format="json", digest=_REQUEST), blobs, faults)
        graph = Importer(model, options, catalog, toolchain.limits, faults).graph({})
    except InvalidGraph as refusal:
        faults = list(refusal.faults)
    version = (definition and definition.version) or None
    if faults:
        reasons = [fault.message for fault in faults]
        return CheckAnswer(supported=False, op_version=version, reasons=reasons, errors=faults)

    target = toolchain.targets[options.target]
    nodes = [node for each in graph.with_bodies() for node in each.nodes]
    engines = sorted(catalog.engines.values(), key=lambda engine: engine.rank)
    is_expanded = [node.name for node in graph.nodes] != [request.op]
    reasons_of = [[_reasons(engine, node, target) for engine in engines] for node in nodes]
    firsts = [each.index([]) if [] in each else None for each in reasons_of]
    placed = None not in firsts
    verdicts = []
    for index, engine in enumerate(engines):
        if engine.name == "custom" and definition and definition.body and placed:
            reasons = []
        else:
            reasons = [
                f"{node.name}: {reason}" if is_expanded else reason
                for node, each, first in zip(nodes, reasons_of, firsts, strict=True)
                if not (is_expanded and first is not None and not engines[first].builder)
                for reason in each[index]
            ]
        if request.engine in (None, engine.name):
            verdicts.append(Verdict(engine=engine.name, supported=not reasons, reasons=reasons))

    supported = verdicts[0].supported if request.engine else placed
    chosen = request.engine or engines[max((first or 0 for first in firsts), default=0)].name
    if not request.engine and all(value.constant for value in graph.outputs):
        chosen = "local"  # A compile folds it.
    able = {e.name for e in engines if any(e.has_kernel(type(node.op)) for node in nodes)}
    telling = [v for v in verdicts if request.engine or v.engine in able]
    return CheckAnswer(
        supported=supported,
        engine=chosen if supported else None,
        op_version=version,
        reasons=[] if supported else [f"{v.engine}: {r}" for v in telling for r in v.reasons],
        engines=verdicts,
        outputs=list(map(_output, graph.outputs)),
    )


def _as_graph(request: CheckRequest, count: int) -> bytes:
    names = [f"in{index}" if given else "" for index, given in enumerate(request.inputs)]
    tensors = [
        given.model_dump(exclude_none=True) | {"name": name}
        for name, given in zip(names, request.inputs, strict=True)
        if given
    ]
    outputs = [f"out{index}" for index in range(count)]
    node = {"name": request.op, "op": request.op, "inputs": names, "outputs": outputs}
    graph = {
        "opset": request.opset,
        "inputs": [tensor for tensor in tensors if "data" not in tensor],
        "constants": [tensor for tensor in tensors if "data" in tensor],
        "nodes": [node | {"attrs": request.attrs}],
        "outputs": outputs,
    }
    return json.dumps(graph).encode()


def _reasons(engine: Engine, node: Node, target: Target) -> list[str]:
    if not engine.has_kernel(type(node.op)):
        return [f"it has no kernel for {node.op.op_name}"]
    return [refused.reason for refused in engine.refusals(node, target)]


def _output(value: Value) -> CheckOutput:
    shape = None if value.shape == UNKNOWN_RANK else [d if d >= 0 else None for d in value.shape]
    return CheckOutput(dtype=value.dtype, shape=shape)
