"""A whole engine: an imagined signal processor that takes small spectra off the AI CPUs."""

import math

from npuforge.plugin import Cost, Engine, KernelBuilder, custom_engine, requires

OPS = {"DFT", "STFT"}
MAX_SAMPLES = 1 << 16
BUTTERFLIES_PER_US = 50_000


@requires("the signal is float32")
def single_precision(node, target):
    if node.inputs[0].dtype != "float32":
        yield f"the signal is {node.inputs[0].dtype}"


@requires(f"the signal has at most {MAX_SAMPLES} samples")
def fits_local_memory(node, target):
    signal = node.inputs[0].type
    if not signal.static or signal.size > MAX_SAMPLES:
        yield f"the signal is {signal}"


def dsp_cost(nodes, moved, target):
    samples = sum(node.inputs[0].type.size for node in nodes)
    memory_us = sum(value.type.nbytes for value in moved) / (target.memory_gb_per_s * 1e3)
    return Cost(target.launch_us, samples * math.log2(samples + 1) / BUTTERFLIES_PER_US, memory_us)


def twiddle_table(nodes, target):
    return sum(node.inputs[0].type.nbytes for node in nodes)


custom_engine(
    Engine(
        "dsp",
        rank=1,
        has_kernel=lambda op: op.op_name in OPS,
        builder=KernelBuilder("dsp_lib", dsp_cost, twiddle_table, stream_label=lambda node: "dsp"),
        constraints=(single_precision, fits_local_memory),
    )
)
