"""The kernel libraries of the built-in ops, in the order in which a name is searched."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from engines.ir.op import Op
from engines.ir.types import ShapeError


@dataclass(frozen=True)
class KernelLibrary:
    name: str
    doc: str
    before_inference: Callable[[Op], Op | None]
    """Sees each op before its shapes are inferred. It may give another op, or None where the
    library has no kernel for these attributes, or raise ShapeError."""
    at_any_opset: bool
    """Whether its ops can be used in a graph that is older than ONNX's definition of them."""
    kinds: dict[str, list[type[Op]]]


def _pick_kernel(op: Op) -> Op | None:
    return op.specialized()


def _check_heads(op: Op) -> Op | None:
    """The shape rules divide by these counts."""
    for name in op.__struct_fields__:
        if name.endswith("num_heads") and (count := getattr(op, name) or 0) < 0:
            raise ShapeError(f"{name} is {count}, and a count of heads cannot be negative")
    return op.specialized()


def kernel_libraries(kinds: Iterable[type[Op]]) -> tuple[KernelLibrary, ...]:
    by_library: dict[str, dict[str, list[type[Op]]]] = {
        name: defaultdict(list) for name in ("basic", "transformer")
    }
    for kind in kinds:
        if kind.opsets:  # The others are made only by passes.
            by_library[kind.library][kind.op_name].append(kind)
    basic, transformer = map(dict, by_library.values())
    return (
        KernelLibrary("basic", "ONNX's ops, and common contrib ops.", _pick_kernel, False, basic),
        KernelLibrary(
            "transformer",
            "Attention, norms, rotary embedding and gated activations.",
            _check_heads,
            True,
            transformer,
        ),
    )
