"""Imported once by the fork server, so that a new worker or device is ready in milliseconds."""

import gc

import safetensors.numpy  # noqa: F401

import engines.diagnosis.samples
import engines.inspection.graph_ops
import engines.simulator.loaded
import engines.simulator.model_file  # noqa: F401
import service.work.child
import service.work.compiling
import service.work.model_files
import service.work.running
import service.work.views  # noqa: F401
from service.heap import reuse_large_buffers
from service.work.workshop import builtin_toolchain

builtin_toolchain().catalog.names()  # Reads ONNX's definitions, which a first compile would.
reuse_large_buffers()
gc.freeze()
