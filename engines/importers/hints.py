"""Puts the options' pins and devices on the nodes, and checks all that nodes ask for."""

from collections.abc import Collection, Iterator

from engines.ir.graph import NO_HINTS, Hints
from engines.ir.source import SourceGraph, SourceNode
from schemas.devices import expand_device_ids
from schemas.options import Options
from schemas.problems import Fault, strangers, suggest


def apply_hints(
    graph: SourceGraph, options: Options, engines: Collection[str], faults: list[Fault]
) -> None:
    devices = dict(_deployed(options))
    if options.pins or devices:
        names = {node.name for node in graph.nodes}
        for name, nearest in strangers([*options.pins, *devices], names):
            message = f"The options name a node '{name}', and there is none.{nearest}"
            faults.append(Fault(code="unknown_node", message=message))
    default = Hints(None, None, options.logic_device_id, options.redundant_logic_device_id)
    checked = {NO_HINTS: NO_HINTS}
    asks_nothing = not (options.pins or devices) and default == NO_HINTS
    for node in graph.nodes:
        hints = node.hints
        if asks_nothing and hints is NO_HINTS and not (node.attrs and node.subgraphs()):
            continue
        if node.name in devices:
            hints = Hints(*hints[:2], *devices[node.name])
        if node.name in options.pins:
            hints = hints._replace(engine=options.pins[node.name])
        if hints.logic_device_id is None and default != NO_HINTS:
            hints = Hints(*hints[:2], default[2], hints.redundant_logic_device_id or default[3])
        if hints not in checked:
            checked[hints] = hints
            faults += _check_devices(node, hints)
        node.hints = checked[hints]
        faults += _check_pins(node, engines)


def _deployed(options: Options) -> Iterator[tuple[str, tuple[str, str | None]]]:
    if options.deployment:
        for single in options.deployment.deploy_info:
            yield single.flow_node_name, (single.logic_device_id, None)
        for batch in options.deployment.batch_deploy_info:
            for name in batch.flow_node_list:
                yield name, (batch.logic_device_list, batch.redundant_logic_device_list or None)


def _check_pins(node: SourceNode, engines: Collection[str]) -> Iterator[Fault]:
    pin = node.hints.engine
    if pin is not None and pin not in engines:
        way_out = suggest(pin, engines) or f" There are {', '.join(engines)}."
        message = f"There is no engine '{pin}'.{way_out}"
        yield Fault(code="unknown_engine", node=node.name, message=message)
    for body in node.subgraphs():
        for inner in body.nodes:
            yield from _check_pins(inner, engines)
            if inner.hints.logic_device_id or inner.hints.redundant_logic_device_id:
                message = f"A subgraph runs on the devices of its node. Give them to '{node.name}'."
                yield Fault(code="invalid_device_id", node=inner.name, message=message)


def _check_devices(node: SourceNode, hints: Hints) -> Iterator[Fault]:
    try:
        primary, standby = (
            set() if ids is None else set(expand_device_ids(ids))
            for ids in (hints.logic_device_id, hints.redundant_logic_device_id)
        )
        if standby and not primary:
            raise ValueError("a redundant_logic_device_id needs a logic_device_id to stand in for")
        if both := primary & standby:
            raise ValueError(f"{min(both)} cannot be its own standby")
    except ValueError as error:
        message = f"The devices are wrong: {error}."
        yield Fault(code="invalid_device_id", node=node.name, message=message)
