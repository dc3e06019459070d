"""The page of supported ops: `python -m engines.inspection.table > docs/supported-ops.md`."""

from collections.abc import Iterator

from engines.inspection.listing import list_builtins, list_engines
from engines.toolchain import Toolchain
from schemas.ops import KernelInfo, OpDetail

_HEAD = """\
# Supported ops

Every op that compiles, as `GET /ops` lists it; `python -m engines.inspection.table` writes this.
For one node's types, shapes and attributes, ask [`POST /ops/check`](catalog.md#checking-a-node).

A chip's column names the cheapest engine, and in brackets the types of the first input that it
takes, unless it takes all. Other types go to the next engine, down to `aicpu`. `expanded` means
that the op becomes ONNX's own body of other ops. The library `onnx` has no kernels of ours: its
ops are expanded, or run by `onnx.reference` on the host.
"""


def supported_ops_page(toolchain: Toolchain) -> str:
    return "\n".join(_lines(toolchain)) + "\n"


def _lines(toolchain: Toolchain) -> Iterator[str]:
    yield _HEAD
    yield "| engine | cost | requires, where it applies, that |\n|---|---|---|"
    for engine in list_engines(toolchain.catalog, {}).engines:
        yield f"| `{engine.name}` | {engine.compute_cost} | {'; '.join(engine.constraints)} |"
    targets = sorted(toolchain.targets)
    yield f"\n| op | library | {' | '.join(targets)} |\n|{'---|' * (2 + len(targets))}"
    for op in list_builtins(toolchain.catalog, toolchain.targets):
        yield f"| {op.name} | {op.library} | {' | '.join(_cell(op, name) for name in targets)} |"


def _cell(op: OpDetail, target: str) -> str:
    best: KernelInfo | None = next((k for k in op.kernels if k.types[target]), None)
    if best is None:
        return "expanded"
    taken = best.types[target]
    lacking = [dtype for dtype in op.types if dtype not in taken]
    if not lacking:
        return best.engine
    if len(lacking) < len(taken):
        return f"{best.engine} (not {', '.join(lacking)})"
    return f"{best.engine} ({', '.join(taken)})"


if __name__ == "__main__":
    print(supported_ops_page(Toolchain.builtin()), end="")
