"""From a command's argument to a built model."""

import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from npuforge.cli.flags import compiler, connect
from npuforge.model import BuiltModel

if TYPE_CHECKING:
    from npuforge.client import Client
    from npuforge.local import LocalCompiler


def is_model_id(model: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", model)) and not Path(model).exists()


def is_built(model: str) -> bool:
    return is_model_id(model) or model.lower().endswith(".npuf")


def backend_for(*models: str) -> "AbstractContextManager[Client | LocalCompiler]":
    """An id needs a service, by default the one on this machine."""
    return connect() if any(map(is_model_id, models)) else compiler()


def open_model(
    backend: "Client | LocalCompiler", model: str, options: dict[str, Any]
) -> BuiltModel:
    """The model that an argument names: a source to compile, a .npuf file, or an id."""
    if is_built(model) and options:
        raise click.UsageError(
            f"{model} is built already, so the options of a compile do not apply."
        )
    if is_model_id(model) and hasattr(backend, "model"):
        return backend.model(model)
    if not Path(model).is_file():
        raise click.UsageError(f"'{model}' is neither a file nor a model's id.")
    return backend.upload_model(model) if is_built(model) else backend.compile(model, **options)
