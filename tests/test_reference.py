"""The API reference, and the links between the pages of the docs."""

import re
from pathlib import Path

import make_reference
import pytest

pytestmark = pytest.mark.cpu
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def pages():
    return make_reference.pages()


def test_every_public_name_has_a_docstring_and_named_parameters(pages):
    entries = [(file, entry) for file, text in pages.items() for entry in text.split("\n## ")]
    assert len(entries) > 500
    gaps = make_reference.NO_DOCSTRING, make_reference.NO_SIGNATURE
    assert [(file, entry) for file, entry in entries if any(gap in entry for gap in gaps)] == []


def test_the_reference_is_current(pages):
    stored = {file.name: file.read_text() for file in make_reference.FOLDER.iterdir()}
    stale = sorted(name for name in stored | pages if stored.get(name) != pages.get(name))
    assert stale == [], "run `python docs/make_reference.py`"


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("licenses/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
