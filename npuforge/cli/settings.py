"""Flags and variables, made from the fields of the service's settings."""

from collections.abc import Callable
from functools import wraps
from typing import Any, get_origin

import click
from pydantic import ByteSize, ValidationError

from npuforge.cli.flags import Command
from npuforge.cli.output import in_bytes
from schemas.base import Schema
from service.errors import CannotStart


class _Text(click.ParamType):  # type: ignore[type-arg]
    """Left for the settings to parse. In a variable, commas or spaces part a list."""

    name = "value"

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.replace(",", " ").split()


def settings_flags(schema: type[Schema]) -> Callable[[Command], Command]:
    """A flag and a NPUFORGE_ variable for each field. The command gets them as `settings`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_settings(**arguments: Any) -> Any:
            given = {name: arguments.pop(name) for name in schema.model_fields}
            try:
                settings = schema.model_validate({n: v for n, v in given.items() if v})
            except ValidationError as error:
                causes = [f"{_flag(str(e['loc'][0]))}: {e['msg']}." for e in error.errors()]
                raise click.UsageError("\n".join(causes)) from None
            try:
                return command(settings=settings, **arguments)
            except CannotStart as error:
                raise click.ClickException(str(error)) from None

        decorated: Command = with_settings
        for name, field in reversed(schema.model_fields.items()):
            default = field.default
            shown = in_bytes(default) if isinstance(default, ByteSize) else default
            decorated = click.option(
                _flag(name),
                type=_Text(),
                envvar=f"NPUFORGE_{name.upper()}",
                multiple=get_origin(field.annotation) is list,
                help=(field.description or "") + (f" [default: {shown}]" if default else ""),
            )(decorated)
        return decorated

    return decorate


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
