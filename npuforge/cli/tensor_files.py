"""Tensors in .npy, .npz, .safetensors and JSON files."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import numpy as np

from npuforge import tensors
from npuforge.cli.options import read_json_object
from npuforge.documents import to_json
from npuforge.model import write_file
from npuforge.tensors import Arrays, Port

SUFFIXES = (".npy", ".npz", ".safetensors", ".json")


def read_inputs(arguments: Iterable[str], ports: list[Port]) -> dict[str, Any]:
    """Each argument is a file of named tensors, or NAME=FILE for a file that holds one."""
    inputs: dict[str, Any] = {}
    for argument in arguments:
        name, path = _split(argument)
        found = _read(path)
        if name is None and None in found:
            required = [port["name"] for port in ports if not port["optional"]]
            if len(required) != 1:
                raise click.UsageError(f"Say which input {path} is: --input NAME={path}")
            name = required[0]
        if name is not None:
            if len(found) != 1 and name not in found:
                raise click.UsageError(f"{path} holds no tensor '{name}', and more than one.")
            found = {name: found.get(name, next(iter(found.values())))}
        inputs |= {str(key): value for key, value in found.items()}
    return inputs


def _split(argument: str) -> tuple[str | None, Path]:
    """A name and a path may both hold equals signs, so look for the split that gives a file."""
    splits = [(argument[:i], argument[i + 1 :]) for i, c in enumerate(argument) if c == "="]
    for name, path in [(None, argument), *splits]:
        if (file := Path(path).expanduser()).is_file():
            return name, file
    raise click.UsageError(f"--input {argument}: there is no such file.")


def _read(path: Path) -> dict[str | None, Any]:
    try:
        match path.suffix.lower():
            case ".npy":
                return {None: np.load(path)}
            case ".npz":
                with np.load(path) as archive:
                    return dict(archive)
            case ".safetensors":
                from service.work.bodies import load_safetensors

                return dict(load_safetensors(path.read_bytes()).items())
            case ".json":
                return _read_json(read_json_object(path))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise click.UsageError(f"{path} cannot be read: {error}") from None
    raise click.UsageError(f"{path} must end in one of {', '.join(SUFFIXES)}.")


def _read_json(document: dict[str, Any]) -> dict[str | None, Any]:
    """A run's request or answer, one tensor, or tensors by name. A bare list is a tensor too."""
    from engines.ir.codec import decode_tensor
    from schemas.tensors import Tensor

    def no_blobs(digest: str) -> memoryview:
        raise ValueError("a tensor in a file gives its values as 'data' or 'base64'")

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return decode_tensor(Tensor.model_validate(value), no_blobs)

    if isinstance(document.get("dtype"), str):
        return {None: decode(document)}
    for wrapper in "inputs", "outputs":
        if isinstance(named := document.get(wrapper), dict) and "dtype" not in named:
            document = named
            break
    return {name: decode(value) for name, value in document.items()}


def outputs_as_json(outputs: Arrays) -> dict[str, Any]:
    from engines.ir.codec import encode_tensor

    return {name: encode_tensor(array, "data") for name, array in outputs.items()}


def write_outputs(path: Path, outputs: Arrays) -> None:
    suffix = path.suffix.lower()
    if suffix == ".json":
        content = to_json({"outputs": outputs_as_json(outputs)})
    elif suffix == ".safetensors":
        for name, array in outputs.items():
            if not tensors.fits_safetensors(name, array.dtype.name):
                raise click.UsageError(f"Safetensors cannot hold '{name}'. Write .json.")
        content = tensors.to_safetensors(outputs)
    elif suffix == ".npz":
        # numpy's own writer takes names as keywords, which "file" and others cannot be.
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(name, array))
        content = buffer.getvalue()
    elif len(outputs) == 1:
        np.save(buffer := io.BytesIO(), _storable(*next(iter(outputs.items()))))
        content = buffer.getvalue()
    else:
        raise click.UsageError(f"A .npy file holds one tensor, not {len(outputs)}. Write .npz.")
    write_file(path, [content])


def _storable(name: str, array: Any) -> Any:
    if array.dtype.kind == "O":
        array = array.astype(str)
    elif not hasattr(np, array.dtype.name):
        raise click.UsageError(f"numpy's files cannot hold '{name}', a {array.dtype}. Write .json.")
    return array
