"""Plug-ins reach workers and devices that cannot see the folder."""

import shutil

from tests import farms
from tests.catalog.workbench import X, call, chain, scaling


def test_other_machines_get_plugins_by_digest(tmp_path):
    farms.require_servers()
    plugins = tmp_path / "plugins"
    plugins.mkdir()
    (plugins / "_factor.py").write_text("K = 2\n")
    (plugins / "a.py").write_text("from _factor import K\n" + scaling("A", "K"))
    with farms.several_machines(tmp_path, "--plugins", plugins, members=1) as farm:
        client = farm.admin
        (plugins / "_factor.py").write_text("K = 3\n")
        assert client.ops.refresh()["changed"] == ["A"]
        client.ops.define("Twice", chain("A", "A"))
        shutil.rmtree(plugins)
        newer = client.compile(call("Twice"))
        client.ops.roll_back("A")
        older = client.compile(call("Twice"))
        assert [model.run({"x": X})["y"][0, 0] for model in (older, newer)] == [4, 9]
        assert [op["name"] for op in client.ops.list(engine="custom")["ops"]] == ["A", "Twice"]
