"""Gives the values of one plan their tensors, and the tensors their buffers."""

from collections.abc import Sequence

from engines.ir.constants import Constant
from engines.ir.graph import Value
from engines.model.program import Buffer, Tensor
from engines.model.tables import Tables
from engines.planning.fusion import KernelGraph
from schemas.plan import BufferKind


class Storage:
    def __init__(
        self,
        kernels: KernelGraph,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        tables: Tables,
    ) -> None:
        self.buffers: list[Buffer] = []
        self.tensors: list[Tensor] = []
        self._viewed = kernels.viewed
        self._tables = tables
        self._inputs = set(inputs)
        self._outputs = {kernels.storage(value) for value in outputs}
        self._buffer_of: dict[Value | Constant, int] = {}
        self._tensor_of: dict[Value, int] = {}

    def tensor(self, value: Value) -> int:
        index = self._tensor_of.get(value)
        if index is None:
            dtype, shape, layout = value.type
            buffer = self._buffer(self._viewed.get(value, value))
            index = self._tensor_of[value] = len(self.tensors)
            self.tensors.append(Tensor(dtype, shape, value.name, buffer, layout=layout))
        return index

    def workspace(self, kernel: str, size: int) -> int:
        self.buffers.append(Buffer(f"{kernel}:workspace", "workspace", size))
        return len(self.buffers) - 1

    def _buffer(self, value: Value) -> int:
        weight = None if value.producer else value.constant
        index = self._buffer_of.get(weight or value)
        if index is not None:
            return index
        type = value.type
        if weight:
            size = type.packed_nbytes if type.planned else None
            buffer = Buffer(value.name, "weight", size, constant=self._tables.constant(weight))
        else:
            buffer = Buffer(value.name, self._kind(value), type.nbytes if type.planned else None)
        index = self._buffer_of[weight or value] = len(self.buffers)
        self.buffers.append(buffer)
        return index

    def _kind(self, value: Value) -> BufferKind:
        if value in self._inputs:
            return "input"
        return "output" if value in self._outputs else "internal"
