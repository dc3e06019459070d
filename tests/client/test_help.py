"""`--help` teaches by examples, and they hold."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

from npuforge import __version__
from npuforge.cli import COMMANDS, main


def find(words):
    command = main
    while isinstance(command, click.Group):
        command, words = command.get_command(click.Context(command), words[0]), words[1:]
    return command, words


@pytest.mark.parametrize("name", [name for name, _, _ in COMMANDS])
def test_a_command_has_examples_whose_flags_exist(name):
    text = main.get_command(click.Context(main), name).help.replace("\\\n", " ")
    examples = re.findall(r"^\s*npuforge ([^>\n]+)", text, re.M)
    assert examples
    for example in examples:
        command, words = find(shlex.split(example))
        command.make_parser(click.Context(command)).parse_args(words)
        options = [param for param in command.params if isinstance(param, click.Option)]
        assert [option.name for option in options if not (option.help or option.hidden)] == []


def test_version():
    assert CliRunner().invoke(main, ["--version"]).output == f"npuforge {__version__}\n"
