"""The docs agree with the code."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_public_api_is_the_one_that_is_listed():
    rows = re.findall(r"^\| `(quadrat[\w.]+)` \|[^|]*\|(.*)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert len(rows) > 5
    for name, cells in rows:
        module, listed = importlib.import_module(name), set(re.findall(r"`(\w+)`", cells))
        assert all(callable(getattr(module, each)) for each in listed)
        assert listed == set(getattr(module, "__all__", listed)), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
