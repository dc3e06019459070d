"""An `onnx.backend` that compiles a model and runs it on the simulator, in this process.

    outputs = npuforge.onnx_backend.prepare(model, target="ascend310p3").run([x])

Keywords are the options of a compile. Errors are the `schemas.problems.Refusal`s that the service
would answer with.
"""

import json
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from blake3 import blake3
from onnx.backend.base import Backend, BackendRep, namedtupledict

from engines.catalog.snapshot import NEWEST_OPSET
from engines.compiler import Toolchain, compile_model
from engines.importers.onnx_types import read_dtype, read_type, write_type
from engines.ir.containers import box, unbox
from engines.ir.dtypes import Array, dtype_of
from engines.ir.types import Shape, TensorType
from engines.model.program import decode_program
from engines.simulator.loaded import LoadedModel
from schemas.graph import Source
from schemas.problems import InvalidInputs
from schemas.report import Assignment

_BUILDS_KEPT = 4
_TEST_RUNNER_KEYWORDS = ("rtol", "atol")

_toolchain = cache(Toolchain.builtin)


class _Built(NamedTuple):
    loaded: LoadedModel
    assignments: bytes


class PreparedModel(BackendRep):
    """It is compiled at once if its input shapes are fixed, and otherwise for each that it meets.

    Inputs are always fed to the built model: their values never reach the compile.
    """

    def __init__(self, model: onnx.ModelProto, options: dict[str, Any]) -> None:
        data, graph = model.SerializeToString(), model.graph
        self._source = Source(format="onnx", digest=blake3(data).hexdigest())
        self._blobs = {self._source.digest: memoryview(data)}.__getitem__
        self._options = options
        self._dtypes = {port.name: read_dtype(port.type) or "" for port in graph.input}
        defaults = {tensor.name for tensor in graph.initializer}
        self._positional = sorted(self._dtypes, key=lambda name: name in defaults)
        self._outputs = options.get("outputs") or [port.name for port in graph.output]
        self._results = namedtupledict("Outputs", self._outputs)
        types = {port.name: read_type(port.type) for port in graph.input}
        bound = any(options.get(name) for name in ("dims", "shapes", "gears"))
        self._open = [] if bound else [name for name, t in types.items() if t and not t.static]
        # Without these there are no sizes to compile for; a built model checks the rest itself.
        self._required = [name for name in self._open if name not in defaults]
        self._build = lru_cache(_BUILDS_KEPT)(self._compile)
        self._latest = None if self._open else self._build(())

    @property
    def assignments(self) -> list[Assignment]:
        """The report's rows for the build that was last used; empty until there is one."""
        rows: list[Assignment] = json.loads(self._latest.assignments) if self._latest else []
        return rows

    def run(self, inputs: Any, time_limit_s: float | None = None, **_: Any) -> tuple[Any, ...]:
        """Inputs come by name, or in order with those that have defaults last.

        A sequence is a list, a map is a dict, and an empty optional is None.
        """
        fed = {name: box(x, self._dtypes.get(name, "")) for name, x in self._named(inputs).items()}
        if missing := [name for name in self._required if name not in fed]:
            raise InvalidInputs.of("missing_input", f"The input '{missing[0]}' is missing.")
        shapes = tuple((name, fed[name].shape) for name in self._open if name in fed)
        self._latest = built = self._build(shapes)
        outputs = built.loaded.run(fed, time_limit_s).outputs
        return self._results(*(unbox(outputs[name]) for name in self._outputs))

    def _named(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, dict):
            return inputs
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(listed) > len(self._positional):
            message = f"The model has {len(self._positional)} inputs, but {len(listed)} are given."
            raise InvalidInputs.of("unknown_input", message)
        return dict(zip(self._positional, listed, strict=False))

    def _compile(self, shapes: tuple[tuple[str, Shape], ...]) -> _Built:
        tools = _toolchain()
        fed = {"shapes": {name: list(shape) for name, shape in shapes}} if shapes else {}
        build = compile_model(self._source, self._options | fed, self._blobs, tools)
        loaded = LoadedModel(decode_program(build.program), self._blobs, tools.catalog)
        return _Built(loaded, build.assignments)


class SimulatorBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """The simulator runs on the CPU, whichever chip it stands for."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ValueError(f"The device must be 'CPU', not '{device}'. `target` picks the chip.")
        options = {name: v for name, v in kwargs.items() if name not in _TEST_RUNNER_KEYWORDS}
        return PreparedModel(model, options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Array],
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on tensors, at `opset_version` or else the newest opset."""
        fed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        ports = [
            onnx.helper.make_value_info(name, write_type(TensorType(dtype_of(x), x.shape)))
            for name, x in fed.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", NEWEST_OPSET))
        graph = onnx.helper.make_graph([node], node.op_type, ports, results)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, fed, device, **kwargs)


is_compatible = SimulatorBackend.is_compatible
prepare = SimulatorBackend.prepare
run_model = SimulatorBackend.run_model
run_node = SimulatorBackend.run_node
supports_device = SimulatorBackend.supports_device
