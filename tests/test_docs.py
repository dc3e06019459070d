"""The README and docs/ lead where they say, and keep up with the product."""

import re
import tomllib

import pytest

from schemas.options import Options
from schemas.plan import BufferView, TaskView
from schemas.report import Assignment, CompileReport, ModelSummary
from service.api.error_codes import STATUSES
from tests.servers import ROOT

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """Each relative link, as a file and an anchor."""
    for target in re.findall(r"\]\((?!\w+://)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_anchor_resolves():
    broken = [
        (page.name, file.name, anchor)
        for page in [README, *PAGES]
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} == set()


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("errors.md", [code for status in STATUSES.values() for code in status.codes.split()]),
        ("options.md", Options.model_fields),
        ("report.md", [*CompileReport.model_fields, *ModelSummary.model_fields]),
        ("report.md", [*Assignment.__annotations__]),
        ("report.md", [*BufferView.model_fields, *TaskView.model_fields]),
    ],
)
def test_a_reference_page_is_whole(page, names):
    text = prose(ROOT / "docs" / page)
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_layout_table_is_the_tree_in_the_order_of_its_layers():
    rows = re.findall(r"^\| `engines/(\w+)", prose(ROOT / "docs/architecture.md"), re.M)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    contracts = project["tool"]["importlinter"]["contracts"]
    (layers,) = (each["layers"] for each in contracts if each.get("containers") == ["engines"])
    assert rows == layers[::-1]
    parts = [
        *ROOT.glob("engines/[!_]*.py"),
        *(p.parent for p in ROOT.glob("engines/*/__init__.py")),
    ]
    assert set(rows) == {part.stem for part in parts}
