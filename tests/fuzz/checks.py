"""What must hold for any bytes at all: they work, or they meet a Refusal that can be sent."""

import math
import pickle
from contextlib import contextmanager, suppress

import click

from engines.compiler import compile_model
from engines.diagnosis.samples import make_sample
from engines.exporters.export import export_onnx
from engines.importers.protobuf import WireError, without_weights
from engines.ir.codec import encode_tensor
from engines.model.kernel_text import kernel_graph_text
from engines.model.program import decode_program
from engines.model.views import describe_plan, summarize
from engines.simulator.loaded import LoadedModel
from engines.simulator.model_file import read_model_file, write_model_file
from engines.timing.profile import encode_trace
from npuforge.cli.atc import parse_input_shape
from npuforge.cli.options import _dims, _shape
from schemas.devices import MAX_IDS, expand_device_ids
from schemas.exports import ExportOptions
from schemas.graph import Source
from schemas.problems import Refusal
from service.work.bodies import read_json
from tests.fuzz.cases import sound_model_files, with_program
from tests.support import MemoryBlobs, toolchain

_MOST_BYTES_TO_RUN = 1 << 22


@contextmanager
def may_refuse():
    try:
        yield
    except Refusal as refusal:
        problem = pickle.loads(pickle.dumps(refusal)).problem()
        assert 400 <= problem.status < 500 and problem.errors
        assert problem.model_dump_json()


def check_graph_json(data):
    _compile(data, "json")


def check_onnx(data):
    _compile(data, "onnx")


def _compile(data, format):
    blobs = MemoryBlobs()
    with may_refuse():
        made = compile_model(Source(format=format, digest=blobs.add(data)), {}, blobs, toolchain())
        _use(made.program, blobs)


def check_model_file(data):
    blobs = MemoryBlobs()
    with may_refuse():
        _use(read_model_file(blobs.add(data), blobs, toolchain().catalog), blobs, is_upload=True)


def check_program(data):
    check_model_file(with_program(sound_model_files()[1], lambda _: data))


def _use(encoded, blobs, is_upload=False):
    """All that the service does with a model that it has accepted."""
    program, catalog = decode_program(encoded), toolchain().catalog
    summarize(program, "0").model_dump_json()
    describe_plan(program).model_dump_json()
    encode_trace(program)
    kernel_graph_text(program)
    loaded = LoadedModel(program, blobs, catalog)
    tensors = [t for gear in program.gears for plan in gear.plans() for t in plan.tensors]
    tensors += [port for gear in program.gears for port in gear.inputs] + program.constants
    sizes = [math.prod(max(size, 1) for size in tensor.shape) for tensor in tensors]
    if max([loaded.nbytes, *sizes]) < _MOST_BYTES_TO_RUN:
        with may_refuse():
            assert b"".join(write_model_file(program, blobs, catalog))
        with may_refuse():
            file = export_onnx(program, blobs, catalog, ExportOptions(), is_upload=is_upload)
            assert b"".join(file.chunks(None))
        outputs = loaded.run(make_sample(program, {}, 0).inputs, time_limit_s=0.2).outputs
        for array in outputs.values():
            encode_tensor(array)


def check_run_request(data):
    class Workshop:
        weights = MemoryBlobs({"0" * 64: bytes(24)})

    with may_refuse():
        read_json(Workshop, data)


def check_protobuf_walk(data):
    with suppress(WireError):
        slim = without_weights(memoryview(data))
        assert len(slim) <= len(data)
        assert len(data) > 1024 or slim == data


def check_device_ids(data):
    try:
        ids = expand_device_ids(data.decode(errors="replace"))
    except ValueError:
        return
    assert 0 < len(ids) <= MAX_IDS
    assert expand_device_ids(",".join(ids)) == ids


def check_shape_flags(data):
    for parse in _dims, _shape, parse_input_shape:
        with suppress(click.UsageError):
            assert isinstance(parse(data.decode(errors="replace")), dict)
