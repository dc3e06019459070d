"""The passes, in the order in which they run."""

from engines.ir.graph import Graph
from engines.passes.activations import recognise_activations
from engines.passes.attention import recognise_attention
from engines.passes.batch_norm import fold_batch_norm
from engines.passes.cleanup import common_subexpressions, dead_code, fold_constants, keep_dead_code
from engines.passes.context import Context
from engines.passes.no_ops import remove_no_ops
from engines.passes.norms import recognise_norms
from engines.passes.padding import absorb_pads
from engines.passes.precision import choose_precision
from engines.passes.projections import merge_projections
from engines.passes.quantized import lower_quantized
from engines.passes.rotary import recognise_rotary

PASSES = (
    fold_constants,
    dead_code,
    remove_no_ops,
    common_subexpressions,
    fold_batch_norm,
    lower_quantized,
    absorb_pads,
    recognise_norms,
    recognise_activations,
    recognise_rotary,
    recognise_attention,
    merge_projections,
)


def simplify(graph: Graph, context: Context) -> None:
    graphs = list(graph.with_bodies())
    for each in graphs:
        for step in PASSES:
            if context.enabled(step.name):
                step.run(each, context)
            elif step is dead_code:
                keep_dead_code(each, context)
    choose_precision(graphs, context)
