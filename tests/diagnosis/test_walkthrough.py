"""The walk-through in the docs prints what it says, figures aside."""

import re
import shlex
import shutil

from click.testing import CliRunner

from npuforge.cli import main
from tests.servers import ROOT


def words(text):
    """Times and errors move with the cost model and with BLAS. Counts stay."""
    return re.sub(r"\d+\.\d+(e[+-]\d+)?|\d+%", "N", text).split()


def test_a_model_that_falls_back_is_explained_fixed_and_verified(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    page = (ROOT / "docs/walkthrough.md").read_text()
    exit_codes = []
    for command, shown in re.findall(r"^\$ npuforge (.*)\n((?:(?!\$ |```).*\n)*)", page, re.M):
        result = CliRunner().invoke(main, shlex.split(command), env={"NPUFORGE_URL": None})
        exit_codes.append(result.exit_code)
        start, is_cut, _ = shown.partition("\n...\n")
        expected = words(start)
        assert words(result.output)[: len(expected) if is_cut else None] == expected, command
    assert exit_codes == [0, 0, 1, 0, 0, 1, 0]
