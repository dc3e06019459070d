"""A built model as one self-contained safetensors file.

Its tensors are the evaluated weights, then the program, then the BLAKE3 of all the bytes before.
In the file's program, a weight's offset counts from the end of the header.
"""

import json
from collections.abc import Iterator
from typing import Any

from blake3 import blake3

from engines.catalog.snapshot import Catalog
from engines.importers.other_files import other_file
from engines.ir.constants import Blobs
from engines.ir.dtypes import ITEM_BYTES, pack
from engines.model.program import (
    FORMAT,
    ConstantRecord,
    InlineRecord,
    PlaceholderRecord,
    Program,
    RangeRecord,
    decode_program,
    encode_program,
    used_constants,
)
from engines.model.tables import restore_tables
from engines.model.verifier import verify
from engines.simulator.weights import evaluate_weights
from schemas.problems import InvalidModel, Unreadable

_SAFETENSORS_TYPES = {
    "bool": "BOOL", "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
    "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
    "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64",
}  # fmt: skip
"""Other types are stored as their bytes."""
_METADATA_KEY = "npuforge"
_CHECKSUM_BYTES = 32
_MAX_HEADER_BYTES = 100_000_000


def write_model_file(
    program: Program, blobs: Blobs, catalog: Catalog
) -> Iterator[bytes | memoryview]:
    """The file's bytes, holding one weight at a time."""
    checksum = blake3()
    for chunk in _chunks(program, blobs, catalog):
        checksum.update(chunk)
        yield chunk
    yield checksum.digest()


def _chunks(program: Program, blobs: Blobs, catalog: Catalog) -> Iterator[bytes | memoryview]:
    _, constants = restore_tables(program, blobs, catalog.restore)
    # Wider types first, so that each weight is aligned although the format allows no gaps.
    used = sorted(set().union(*map(used_constants, program.gears)))
    used.sort(key=lambda index: -ITEM_BYTES[constants[index].type.dtype])
    header: dict[str, Any] = {"__metadata__": {_METADATA_KEY: str(FORMAT)}}
    end = 0

    def declare(name: str, size: int, dtype: str = "", shape: tuple[int, ...] = ()) -> None:
        nonlocal end
        form = (_SAFETENSORS_TYPES[dtype], shape) if dtype in _SAFETENSORS_TYPES else ("U8", [size])
        header[name] = {"dtype": form[0], "shape": form[1], "data_offsets": [end, end + size]}
        end += size

    records: list[ConstantRecord] = []
    for index in used:
        dtype, shape, _ = type = constants[index].type
        if not constants[index].has_values:
            records.append(PlaceholderRecord(dtype, shape))
        elif dtype == "string":
            records.append(InlineRecord(dtype, shape, constants[index].evaluate().ravel().tolist()))
        else:
            records.append(RangeRecord(dtype, shape, "", end))
            declare(f"weight.{len(records) - 1}", type.packed_nbytes, dtype, shape)
    encoded = encode_program(_renumbered(program, used, records))
    declare("program", len(encoded))
    declare("checksum", _CHECKSUM_BYTES)

    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for index, record in zip(used, records, strict=True):
        if isinstance(record, RangeRecord):
            yield pack(evaluate_weights([constants[index]])[0])
    yield encoded


def _renumbered(program: Program, used: list[int], records: list[ConstantRecord]) -> Program:
    copy = decode_program(encode_program(program))
    copy.constants = records
    numbers: dict[int | None, int] = {old: new for new, old in enumerate(used)}
    for gear in copy.gears:
        for port in gear.inputs:
            port.default = numbers.get(port.default)
        for plan in gear.plans():
            for buffer in plan.buffers:
                buffer.constant = numbers.get(buffer.constant)
    return copy


def read_model_file(digest: str, blobs: Blobs, catalog: Catalog) -> bytes:
    """Check the file in a blob, and give its program, whose weights are ranges of that blob."""
    data = blobs(digest)
    start, encoded = _locate_program(data)
    program = decode_program(encoded)
    if blake3(data[:-_CHECKSUM_BYTES]).digest() != data[-_CHECKSUM_BYTES:]:
        message = "The file does not match its checksum. Download it again."
        raise InvalidModel.of("damaged_model", message)
    for record in program.constants:
        if isinstance(record, RangeRecord):
            record.blob, record.offset = digest, start + record.offset
    verify(program)
    restore_tables(program, blobs, catalog.restore)
    return encode_program(program)


def _locate_program(data: memoryview) -> tuple[int, memoryview]:
    """Where the tensors start, and the program's bytes."""
    start = 8 + int.from_bytes(data[:8], "little")
    try:
        header = json.loads(bytes(data[8:start] if start <= _MAX_HEADER_BYTES else b""))
        header["__metadata__"][_METADATA_KEY]
        first, last = map(int, header["program"]["data_offsets"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        message = (
            "This is not a model file that npuforge built. Send ONNX or graph JSON to /compile."
        )
        if bytes(data[8:10]) != b'{"' and (what := other_file(data)):
            message = f"The file is {what}."
        raise Unreadable.of("not_a_model", message) from error
    if (size := start + last + _CHECKSUM_BYTES) != len(data):
        message = (
            f"The model file should have {size} bytes, but has {len(data)}. Download it again."
        )
        raise Unreadable.of("damaged_model", message)
    return start, data[start + first : start + last]
