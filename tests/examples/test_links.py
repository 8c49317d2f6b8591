"""Links between the pages lead to files and headings that exist."""

import re

import pytest

from tests.examples.blocks import PAGES, TOP


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, *(TOP / name for name in ("spec/FORMAT.md", "CHANGELOG.md", "CONTRIBUTING.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
