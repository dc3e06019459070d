"""One sweep from a source graph to the IR: check, expand, infer types, propagate constants."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from engines.catalog.snapshot import OpDefinition
from engines.importers import standard
from engines.importers.attributes import CONVERTERS
from engines.importers.expansion import too_many_nodes
from engines.importers.graph_ops import check_results, closed_over, without_custom_pin
from engines.importers.ordering import order_nodes
from engines.importers.scopes import Broken, Scope
from engines.importers.sequences import KnownSequences
from engines.importers.signatures import Signature, Signatures
from engines.ir.constants import SMALL_BYTES, Constant, Literal
from engines.ir.graph import NO_HINTS, Graph, Hints, Node, Value
from engines.ir.inference import Inference
from engines.ir.op import Op
from engines.ir.source import AttributeRef, SourceFunction, SourceGraph, SourceNode
from engines.ir.types import ShapeError, TensorType
from engines.ops.control import Control, Loop, Scan
from engines.ops.unfit import Unfit
from schemas.limits import Limits
from schemas.problems import Fault, InvalidGraph, suggest

_MAX_SUGGESTIONS = 20
_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}

Operands = list[Value | None]


class Lowering:
    """Faults are collected. A node whose inputs are at fault is checked only as it is written."""

    def __init__(
        self, signatures: Signatures, inference: Inference, limits: Limits, faults: list[Fault]
    ) -> None:
        self._signatures = signatures
        self._inference = inference
        self._limits = limits
        self._faults = faults
        self._orders: dict[SourceGraph, list[int]] = {}
        self._sequences = KnownSequences(inference)
        self._nodes_left = limits.max_nodes
        self.custom_ops: dict[int, set[OpDefinition]] = {}
        """Those that each top-level node uses, at any depth."""
        self.skips_bodies = False
        """Set where sizes are missing: a branch that they would rule out may well be invalid."""
        self.sizes_are_chosen = False
        """Set where the options give sizes, which a sound model's other branch need not fit."""

    def order(self, source: SourceGraph) -> list[int]:
        if source not in self._orders:
            self._orders[source] = order_nodes(source, self._faults)
        return self._orders[source]

    def lower(self, source: SourceGraph, scope: Scope, order: Sequence[int]) -> None:
        """Add these nodes to the scope's graph. Its inputs are in the scope already."""
        self._nodes_left -= len(order)
        if self._nodes_left < 0 or scope.depth > self._limits.max_depth:
            raise InvalidGraph(self._limit_fault(scope))
        for name, constant in source.constants.items():
            if constant is None:
                scope.broken.add(name)
            elif name not in scope.values:
                scope.values[name] = self._constant(scope.prefix + name, constant)
        # A name that is read before it is written lies on a cycle, which has been reported.
        scope.broken.update(name for node in source.nodes for name in node.outputs)
        for index in order:
            node = source.nodes[index]
            try:
                outputs = self._lower_node(
                    node, scope, index if scope.origin is None else scope.origin
                )
            except ShapeError as error:
                self._fault("shape_mismatch", scope, node, f"{node.op} is refused: {error}.")
            except Broken:
                pass
            else:
                for name, value in zip(node.outputs, outputs, strict=False):
                    if name:
                        scope.values.setdefault(name, value)

    def results(self, names: Sequence[str], scope: Scope) -> list[Value]:
        """The outputs of a graph. Raises Broken."""
        values = self._operands(names, scope, None)
        if None in values:
            message = f"An output of '{scope.graph.name}' is absent. Name a tensor for each."
            self._faults.append(Fault(code="missing_tensor", message=message))
            raise Broken
        return [value for value in values if value]

    def _lower_node(self, node: SourceNode, scope: Scope, origin: int) -> Sequence[Value | None]:
        attrs = _bind_references(node.attrs, scope.arguments) if scope.depth else node.attrs
        if attrs and None in attrs.values():
            raise Broken
        if node.op == "Constant" and (constant := _constant_in(attrs)) and len(node.outputs) == 1:
            return [self._constant(scope.prefix + node.outputs[0], constant)]
        signature = self._signatures.of(node, attrs, scope.opsets)
        for code, message in signature.faults:
            self._fault(code, scope, node, message)
        inputs = self._operands(node.inputs, scope, node)
        if signature.faults or not self._types_fit(signature, inputs, scope, node):
            raise Broken
        while inputs and inputs[-1] is None:
            inputs.pop()
        op, definition = signature.op, signature.definition
        if definition and definition.version:
            self.custom_ops.setdefault(origin, set()).add(definition)
            if definition.body:
                function, arguments, outer = closed_over(definition.body, attrs)
                given = inputs + [None] * (len(definition.body.body.inputs) - len(inputs))
                given += self._operands(outer, scope, node)
                call = without_custom_pin(node)
                results = self._expand(function, arguments, call, given, scope, origin)
                check_results(definition.prototype, signature.attrs, inputs, results)
                return results
        if op is None:
            return self._lower_without_class(signature, node, attrs, inputs, scope, origin)
        if isinstance(op, Control):
            return self._lower_control(op, signature, node, attrs, inputs, scope, origin)
        if op.became_inputs:
            for position, array in signature.former_attributes(
                inputs[0].dtype if inputs[0] else ""
            ):
                inputs += [None] * (position + 1 - len(inputs))
                inputs[position] = self._inference.constant(f"{node.name}:{position}", array)
        return self._emit(op, node, inputs, scope, origin)

    def _emit(
        self, op: Op, node: SourceNode, inputs: Operands, scope: Scope, origin: int
    ) -> list[Value]:
        made = Node(scope.prefix + node.name, op, inputs, (origin,), _hints(node, scope))
        names = [scope.prefix + name for name in node.outputs] if scope.prefix else node.outputs
        self._inference.add_outputs(made, names)
        scope.graph.nodes.append(made)
        return made.outputs

    def _operands(self, names: Sequence[str], scope: Scope, node: SourceNode | None) -> Operands:
        try:
            return [scope.values[name] if name else None for name in names]
        except KeyError:
            pass
        values: Operands = []
        for name in names:
            try:
                values.append(scope.lookup(name) if name else None)
            except KeyError:
                self._report_missing(name, scope, node)
            except Broken:
                pass
        if len(values) < len(names):
            raise Broken
        return values

    def _types_fit(
        self, signature: Signature, inputs: Operands, scope: Scope, node: SourceNode
    ) -> bool:
        dtypes = tuple([value.type.dtype if value else None for value in inputs])
        messages = signature.type_faults.get(dtypes)
        if messages is None:
            assert signature.definition
            prototype = signature.definition.prototype
            messages = signature.type_faults[dtypes] = list(prototype.check_types(dtypes))
            if scope.depth:  # A function's caller may have left out what this node needs.
                messages += prototype.check_ports([dtype or "" for dtype in dtypes], node.outputs)
        for message in messages:
            self._fault("type_mismatch", scope, node, message)
        return not messages

    def _lower_without_class(
        self,
        signature: Signature,
        node: SourceNode,
        attrs: Mapping[str, Any],
        inputs: Operands,
        scope: Scope,
        origin: int,
    ) -> Sequence[Value | None]:
        definition = signature.definition
        assert definition
        if definition.body:
            return self._expand(definition.body, signature.attrs, node, inputs, scope, origin)
        if node.op == "Constant" or not definition.schema:
            raise ShapeError("no kernel takes these attributes")
        schema = definition.schema
        subgraphs = {name: value for name, value in attrs.items() if isinstance(value, SourceGraph)}
        proto = standard.node_proto(schema, definition.prototype, node, signature.attrs, subgraphs)
        opset = scope.opsets.get(schema.domain, schema.since_version)
        padded = inputs + [None] * (len(node.inputs) - len(inputs))
        if function := standard.function_body(schema, proto, padded, opset):
            arguments: Mapping[str, Any] = {}
            if subgraphs:
                outer = sorted({name for graph in subgraphs.values() for name in graph.free_names})
                function = standard.with_subgraphs(function, subgraphs, outer)
                inputs = padded + self._operands(outer, scope, node)
                arguments = {k: v for k, v in scope.arguments.items() if k not in subgraphs}
            return self._expand(function, arguments, node, inputs, scope, origin)
        op = standard.reference_op(schema, proto, inputs, scope.opsets)
        if _hints(node, scope).engine:
            return self._emit(op, node, inputs, scope, origin)

        def emit(part: Op, operands: Sequence[Value], count: int) -> list[Value]:
            names = [node.outputs[0] + f":{index}" * (count > 1) for index in range(count)]
            return self._emit(part, replace(node, outputs=names), [*operands], scope, origin)

        if results := self._sequences.read(node.op, signature.attrs, inputs, emit):
            return results
        results = self._emit(op, node, inputs, scope, origin)
        self._sequences.note(results[0], node.op, signature.attrs, inputs, emit)
        return results

    def _expand(
        self,
        function: SourceFunction,
        attrs: Mapping[str, Any],
        node: SourceNode,
        inputs: Operands,
        scope: Scope,
        origin: int,
    ) -> Sequence[Value | None]:
        inner = _inner_scope(scope, scope.graph, node, origin)
        inner.outer, inner.opsets = None, {**scope.opsets, **function.opsets}
        inner.arguments = {**function.defaults, **attrs}
        body = function.body
        given = inputs + [None] * (len(body.inputs) - len(inputs))
        inner.values.update(zip((port.name for port in body.inputs), given, strict=False))
        self.lower(body, inner, self.order(body))
        wanted = [
            formal if name else "" for formal, name in zip(body.outputs, node.outputs, strict=False)
        ]
        if len(wanted) < len(node.outputs) and any(node.outputs[len(wanted) :]):
            raise ShapeError(f"its body gives only {len(wanted)} outputs")
        return self._operands(wanted, inner, node)

    def _lower_control(
        self,
        op: Control,
        signature: Signature,
        node: SourceNode,
        attrs: Mapping[str, Any],
        inputs: Operands,
        scope: Scope,
        origin: int,
    ) -> list[Value]:
        assert signature.definition
        if self.skips_bodies:
            raise Broken
        sources: list[SourceGraph] = []
        for slot in signature.definition.prototype.subgraphs:
            sources += attrs[slot.name] if slot.dynamic else [attrs[slot.name]]
        taken = op.taken_branch(inputs, len(sources))
        if taken is not None and _hints(node, scope).engine is None:
            inner = _inner_scope(scope, scope.graph, node, origin)
            results = self._lower_body(sources[taken], inner, [v for v in inputs[1:] if v])
        else:
            made = Node(scope.prefix + node.name, op, inputs, (origin,), _hints(node, scope))
            self._attach(made, op, self._plan_bodies(op, sources, node, inputs, scope, origin))
            types = op.result_types(inputs, made.bodies)
            names = [*node.outputs, *[""] * (len(types) - len(node.outputs))]
            made.outputs = [
                Value(scope.prefix + n, t, made) for n, t in zip(names, types, strict=False)
            ]
            scope.graph.nodes.append(made)
            results = made.outputs
        if len(results) < len(node.outputs):
            raise ShapeError(f"its subgraph gives {len(results)} results, not {len(node.outputs)}")
        return results

    def _plan_bodies(
        self,
        op: Control,
        sources: Sequence[SourceGraph],
        node: SourceNode,
        inputs: Operands,
        scope: Scope,
        origin: int,
    ) -> list[Scope]:
        """A branch that only the chosen sizes rule out fails the runs that take it.

        In a loop, sizes may be those of the first trip alone, and the branch for the later ones.
        """
        start = len(self._faults)
        bodies: dict[int, Scope] = {}
        reasons: dict[int, Fault] = {}
        for index, source in enumerate(sources):
            before = len(self._faults)
            with suppress(Broken):
                bodies[index] = self._plan_body(op, source, node, inputs, scope, origin)
            if index not in bodies and len(self._faults) > before:
                reasons[index] = self._faults[before]
        if len(bodies) == len(sources):
            return list(bodies.values())
        only_sizes = all(fault.code == "shape_mismatch" for fault in self._faults[start:])
        explained = len(bodies) + len(reasons) == len(sources)
        if not ((self.sizes_are_chosen or scope.repeats) and bodies and only_sizes and explained):
            raise Broken
        del self._faults[start:]
        outputs = tuple(value.type[:2] for value in next(iter(bodies.values())).graph.outputs)
        for index, fault in reasons.items():
            bodies[index] = inner = _body_scope(
                scope, sources[index], node, origin, op.body_inputs(inputs)
            )
            unfit = Unfit(f"At '{fault.node}', {fault.message}", outputs)
            names = [f"unfit{position}" for position in range(len(outputs))]
            stand_in = SourceNode("unfit", unfit.op_name, (), names, {})
            inner.graph.outputs = list(self._emit(unfit, stand_in, [], inner, origin))
        return [bodies[index] for index in range(len(sources))]

    def _plan_body(
        self,
        op: Control,
        source: SourceGraph,
        node: SourceNode,
        inputs: Operands,
        scope: Scope,
        origin: int,
    ) -> Scope:
        """Lower a body, again with looser input types for as long as it changes what it carries."""
        types: Sequence[TensorType] = op.body_inputs(inputs)
        while True:
            inner = _body_scope(scope, source, node, origin, types)
            inner.repeats |= isinstance(op, Loop | Scan)
            graph = inner.graph
            graph.outputs = self._lower_body(source, inner, graph.inputs)
            loosened = op.fed_back(types, graph)
            if loosened == types:
                return inner
            types = loosened

    def _lower_body(
        self, source: SourceGraph, inner: Scope, inputs: Sequence[Value]
    ) -> list[Value]:
        ports = [port for port in source.inputs if port.name not in source.constants]
        if len(ports) != len(inputs):
            raise ShapeError(f"its subgraph has {len(ports)} inputs, but is given {len(inputs)}")
        inner.values.update(zip((port.name for port in ports), inputs, strict=True))
        self.lower(source, inner, self.order(source))
        return self.results(source.outputs, inner)

    @staticmethod
    def _attach(node: Node, op: Control, bodies: Sequence[Scope]) -> None:
        """Turn the outer values that any body reads into inputs of the node and of every body."""
        captured = list(
            dict.fromkeys(v for body in bodies for v in body.captures if not v.constant)
        )
        for body in bodies:
            body.graph.inputs += [body.captures.get(v) or Value(v.name, v.type) for v in captured]
        node.op = msgspec.structs.replace(op, captured=len(captured))
        node.inputs = [*node.inputs, *captured]
        node.bodies = [body.graph for body in bodies]

    def _constant(self, name: str, constant: Constant) -> Value:
        if isinstance(constant, Literal) and constant.array.nbytes <= SMALL_BYTES:
            return self._inference.constant(name, constant.array)
        return Value(name, constant.type, None, constant)

    def _fault(self, code: str, scope: Scope, node: SourceNode | None, message: str) -> None:
        name = scope.prefix + node.name if node else scope.prefix.rstrip("/") or None
        self._faults.append(Fault(code=code, node=name, message=message))

    def _report_missing(self, name: str, scope: Scope, node: SourceNode | None) -> None:
        nearest = suggest(name, scope.names()) if len(self._faults) < _MAX_SUGGESTIONS else ""
        way_out = nearest or " Add it as an input or a constant, or have a node write it."
        role = "tensor" if node else "output"
        self._fault("missing_tensor", scope, node, f"Nothing gives the {role} '{name}'.{way_out}")

    def _limit_fault(self, scope: Scope) -> Fault:
        if self._nodes_left < 0:
            return too_many_nodes(self._limits)
        message = (
            f"Subgraphs and functions are nested more than {self._limits.max_depth} deep, which is "
            "the limit. Does a function call itself?"
        )
        return Fault(code="too_deep", node=scope.prefix.partition("/")[0], message=message)


def _inner_scope(scope: Scope, graph: Graph, node: SourceNode, origin: int) -> Scope:
    return Scope(
        graph,
        scope.opsets,
        outer=scope,
        arguments=scope.arguments,
        origin=origin,
        prefix=f"{scope.prefix}{node.name}/",
        hints=_hints(node, scope),
        depth=scope.depth + 1,
        repeats=scope.repeats,
    )


def _body_scope(
    scope: Scope, source: SourceGraph, node: SourceNode, origin: int, types: Sequence[TensorType]
) -> Scope:
    inner = _inner_scope(scope, Graph(source.name), node, origin)
    # A body runs where its node does, on streams of its own.
    inner.hints = NO_HINTS
    inner.graph.inputs = [Value(inner.prefix + f"input{i}", type) for i, type in enumerate(types)]
    return inner


def _hints(node: SourceNode, scope: Scope) -> Hints:
    if scope.hints is NO_HINTS:
        return node.hints
    return Hints(*(own or outer for own, outer in zip(node.hints, scope.hints, strict=True)))


def _bind_references(attrs: Mapping[str, Any], arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """An attribute that refers to an argument that was not given is left out."""
    return {
        name: arguments[value.name] if isinstance(value, AttributeRef) else value
        for name, value in attrs.items()
        if not isinstance(value, AttributeRef) or arguments.get(value.name) is not None
    }


def _constant_in(attrs: Mapping[str, Any]) -> Constant | None:
    """The value of a Constant node, if it is well formed."""
    if len(attrs) != 1:
        return None
    ((name, value),) = attrs.items()
    if name in ("value", "sparse_value"):
        return value if isinstance(value, Constant) else None
    kind = name.removeprefix("value_")
    try:
        converted = CONVERTERS[kind](value)
        with np.errstate(over="ignore"):
            return Literal(np.array(converted, _CONSTANT_TYPES[kind.removesuffix("s")]))
    except (KeyError, ValueError):
        return None
