"""Zeros around an image need no copy: the window that slides over it has padding of its own."""

from operator import ge

from msgspec.structs import replace

from engines.ir.graph import Node, Value
from engines.ops.convolution import Conv
from engines.ops.movement import Pad
from engines.ops.pooling import AveragePool
from engines.ops.rules import all_inputs
from engines.passes.matching import made_by, number, replaceable, would_fall_back
from engines.passes.rewriting import Builder, rewriting_pass, rule


@rule(Conv, AveragePool)
def padded_window(op: Conv | AveragePool, node: Node, build: Builder) -> Value | None:
    pad = made_by(node.inputs[0], Pad)
    if pad is None or pad.outputs[0].constant or not pad.outputs[0].type.static:
        return None
    assert isinstance(pad.op, Pad)
    data, widths, fill, axes = all_inputs(pad.inputs, 4)
    if not widths.known or (axes and not axes.known):
        return None
    listed = [axis % data.rank for axis in axes.ints()] if axes else range(data.rank)
    before = dict(zip(listed, widths.ints(), strict=False))
    after = dict(zip(listed, widths.ints()[len(listed) :], strict=True))
    added = [side.get(axis, 0) for side in (before, after) for axis in range(2, data.rank)]
    own = op.pads or (0,) * len(added)
    pads = tuple(a + b for a, b in zip(own, added, strict=True))

    objection = would_fall_back(node, build.context)
    if pad.op.mode != "constant" or (fill and number(fill) != 0):
        objection = f"'{pad.name}' pads with something other than zeros"
    elif min(added) < 0 or sum(map(abs, widths.ints())) != sum(added):
        objection = f"'{pad.name}' crops, or pads the batch or the channels"
    elif op.auto_pad != "NOTSET":
        objection = f"auto_pad is {op.auto_pad}"
    elif isinstance(op, AveragePool) and (op.ceil_mode or (any(own) and not op.count_include_pad)):
        objection = "the mean would count other elements"
    elif isinstance(op, AveragePool) and any(map(ge, pads, 2 * op.kernel_shape)):
        objection = "a window would lie wholly in the padding"
    if not replaceable(build, [*pad.operands, *node.operands[1:]], objection):
        return None
    wider = replace(op, pads=pads)
    if isinstance(wider, AveragePool):
        wider = replace(wider, count_include_pad=1)
    return build(wider, data, *node.inputs[1:])


absorb_pads = rewriting_pass(
    "absorb_pads", "Moves a Pad with zeros into the convolution or mean after it.", [padded_window]
)
