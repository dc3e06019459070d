import sys

import pytest

from schemas.problems import Refusal
from tests.catalog.workbench import HEAD, Bench, X, call, chain, scaling


def lists(change):
    return change.added, change.changed, change.removed


def test_a_refresh_says_what_happened_and_only_a_change_is_a_generation(bench):
    first = bench.write(a=scaling("A", 2), b=scaling("B", 3))
    held = bench.store.snapshot
    assert (first.generation, lists(first)) == (1, (["A", "B"], [], []))
    same = bench.write(a=scaling("A", 2).replace("\n", "\r\n"), b="\ufeff" + scaling("B", 3))
    assert (same.generation, lists(same), same.errors) == (1, ([], [], []), [])

    (bench.folder / "b.py").unlink()
    second = bench.write(a=scaling("A", 4), c=scaling("C", 5))
    assert (second.generation, lists(second)) == (2, (["C"], ["A"], ["B"]))
    assert second.changes[0].compatible
    assert sorted(held.entries) == ["A", "B"]
    assert bench.factor("A") == 4

    third = bench.write(a=scaling("A", 4).replace("(x)", "(x, y)"))
    assert third.changes[0].differences == ["the required input 'y' was added"]
    assert not third.changes[0].compatible

    bench.store.finalize()
    assert not bench.store.snapshot.entries
    assert bench.store.initialize().added == ["A", "C"]


@pytest.mark.parametrize(
    ("code", "cause", "line"),
    [
        ("def broken(:", "SyntaxError", 3),
        ("import no_such_module", "ModuleNotFoundError", 3),
        ("def f():\n    raise KeyError('inner')\nf()", "KeyError", 4),
        ("raise SystemExit(3)", "SystemExit", 3),
        ("import os\nos._exit(7)", "exit status 7", None),
        ("import ctypes\nctypes.string_at(0)", "signal 11", 4),
        ("custom_op('Relu')(lambda x: x)", "replaces_builtin", None),
        ("@custom_op\ndef f(x): return x", "no op name", 3),
        ("custom_op('A', types=['flaot32'])(lambda x: x)", "Did you mean 'float32'?", 3),
        ("raise ValueError('\\ud800')", "ValueError", 3),
        ("for _ in 'ab': custom_op('A')(lambda x: x)", "declared twice", 3),
    ],
)
def test_a_failing_file_keeps_its_last_version_and_the_others_load(bench, code, cause, line):
    bench.write(a=scaling("A", 2))
    change = bench.write(a=HEAD + code + "\n", b=scaling("B", 3))
    (error,) = change.errors
    assert (error.file, error.line, lists(change)) == ("a.py", line, (["B"], [], []))
    assert cause in error.model_dump_json()
    assert bench.factor("A") == 2


def test_a_hang_is_reported_with_its_line_and_waited_for_once(tmp_path):
    bench, log = Bench(tmp_path / "plugins", time_limit_s=1), tmp_path / "log"
    hang = f"import time\nprint(file=open({str(log)!r}, 'a'), flush=True)\ntime.sleep(600)\n"
    for change in bench.write(a=hang, b=scaling("B", 3)), bench.store.refresh():
        assert [(e.line, "hangs" in e.message) for e in change.errors] == [(3, True)]
    assert log.read_text() == "\n"
    assert bench.factor("B") == 3


def test_a_file_in_utf16_is_told_to_be_saved_as_utf8(bench):
    (bench.folder / "a.py").write_text(scaling("A", 2), "utf-16")
    assert "UTF-8" in bench.store.refresh().errors[0].message


def test_of_two_files_with_one_name_the_one_in_service_stays(bench):
    bench.write(m=scaling("A", 2))
    change = bench.write(a=scaling("A", 3))
    assert ([error.file for error in change.errors], lists(change)) == (["a.py"], ([], [], []))
    assert lists(bench.write(m="broken(")) == ([], [], [])
    assert bench.factor("A") == 2
    (bench.folder / "m.py").unlink()
    assert bench.store.refresh().changed == ["A"]
    assert bench.factor("A") == 3


@pytest.mark.parametrize(
    ("statement", "path"),
    [
        ("from _shared import K", "_shared.py"),
        ("import shared; K = shared.K", "shared.py"),
        ("from . import shared; K = shared.K", "shared.py"),
        ("from .shared import K", "shared.py"),
        ("import lib.values; K = lib.values.K", "lib/values.py"),
        ("from lib import K", "lib/__init__.py"),
    ],
)
def test_a_version_covers_the_siblings_that_it_imports(bench, statement, path):
    sibling = bench.folder / path
    sibling.parent.mkdir(exist_ok=True)
    sibling.write_text("K = 2\n")
    code = f"{HEAD}@custom_op('A')\ndef kernel(x):\n    {statement}\n    return x * K\n"
    bench.write(a=code, b=scaling("B", 3))
    old = bench.build(call("A"))
    sibling.write_text("K = 5\n")
    assert lists(bench.store.refresh()) == ([], ["A"], [])
    assert (old.run({"x": X})["y"][0, 0], bench.factor("A")) == (2, 5)


def test_a_sibling_owns_its_own_ops_and_shadows_no_standard_module(bench):
    user = HEAD + "import random, base\nrandom.seed\ncustom_op('B')(lambda x: base.kernel(x) * 3)\n"
    change = bench.write(base=scaling("A", 2), user=user, random=scaling("C", 1))
    assert (change.added, change.errors) == (["A", "B", "C"], [])
    assert bench.factor("B") == 6
    broken = bench.write(base="\n1 / 0\n")
    assert [(e.file, e.line) for e in broken.errors] == [("base.py", 2), ("user.py", 3)]
    assert "base.py, line 2" in broken.errors[1].message


def test_an_unreadable_folder_or_file_removes_nothing(bench):
    bench.write(a=scaling("A", 2))
    away = bench.folder.rename(bench.folder.with_name("away"))
    change = bench.store.refresh()
    assert (len(change.errors), change.removed) == (1, [])
    bench.folder.mkdir()
    (bench.folder / "a.py").symlink_to(away / "nowhere.py")
    change = bench.store.refresh()
    assert ([error.file for error in change.errors], change.removed) == (["a.py"], [])


def test_an_installed_package_offers_ops_by_an_entry_point(bench, tmp_path, monkeypatch):
    site = tmp_path / "site"
    for path, text in {
        "acme/__init__.py": "",
        "acme/values.py": "K = 7\n",
        "acme/ops.py": "from .values import K\n" + scaling("acme::Times", "K"),
        "acme-1.dist-info/METADATA": "Name: acme\nVersion: 1\n",
        "acme-1.dist-info/entry_points.txt": "[npuforge.plugins]\nops = acme.ops\n",
    }.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
    monkeypatch.syspath_prepend(site)
    assert bench.store.refresh().added == ["acme::Times"]
    assert bench.factor("acme::Times") == 7
    assert "acme" not in sys.modules
    (site / "acme/values.py").write_text("K = 8\n")
    assert bench.store.refresh().changed == ["acme::Times"]
    monkeypatch.undo()
    assert bench.store.refresh().removed == ["acme::Times"]


def test_a_rollback_outlasts_refreshes_until_the_file_changes(bench):
    bench.write(a=scaling("A", 2))
    first = bench.store.snapshot.entries["A"]
    bench.write(a=scaling("A", 3))
    assert bench.store.roll_back(first).changed == ["A"]
    assert lists(bench.store.refresh()) == ([], [], [])
    assert bench.factor("A") == 2
    bench.write(a=scaling("A", 4))
    assert bench.factor("A") == 4

    (bench.folder / "a.py").unlink()
    bench.store.refresh()
    assert bench.store.roll_back(first).added == ["A"]
    assert lists(bench.store.refresh()) == ([], [], [])
    assert bench.store.delete("A").removed == ["A"]


def code_of(change, *arguments):
    with pytest.raises(Refusal) as refusal:
        change(*arguments)
    return refusal.value.status, refusal.value.faults[0].code


def test_recursion_and_the_removal_of_a_used_op_are_refused(bench):
    bench.write(p=scaling("P", 2))
    bench.put("Inner", chain("P"))
    bench.put("Outer", chain("Inner", "Inner"))
    assert bench.factor("Outer") == 4
    assert code_of(bench.put, "Self", chain("Self")) == (422, "recursive_op")
    assert code_of(bench.put, "Inner", chain("Outer")) == (422, "recursive_op")
    assert code_of(bench.store.delete, "Inner") == (409, "op_in_use")
    assert code_of(bench.store.delete, "P") == (409, "op_from_file")
    assert code_of(bench.put, "P", chain("Neg")) == (409, "op_from_file")
    assert "a graph" in bench.write(q=scaling("Outer", 9)).errors[0].message

    for name in "pq":
        (bench.folder / f"{name}.py").unlink()
    change = bench.store.refresh()
    assert (change.removed, "used by Inner" in change.errors[0].message) == ([], True)
    bench.store.delete("Outer")
    bench.store.delete("Inner")
    assert bench.store.refresh().removed == ["P"]


def test_a_change_that_cannot_be_saved_is_not_made(tmp_path):
    def save(snapshot, entries):
        raise OSError("the disk is full")

    bench = Bench(tmp_path / "plugins", save=save)
    with pytest.raises(OSError, match="full"):
        bench.write(a=scaling("A", 2))
    assert (bench.store.snapshot.generation, bench.store.snapshot.entries) == (0, {})
