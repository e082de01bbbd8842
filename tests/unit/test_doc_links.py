"""The manual's relative links lead to files and headings that exist."""

import re

import pytest

from tests.unit.raw_configs import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"(?ms)^ *```.*?^ *```")
RELATIVE_LINK = re.compile(r"\]\((?![a-z]+:)([^)\s]+)\)")


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """Returns the anchors that GitHub gives a page's headings. It numbers those that repeat."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{count}" if (count := slugs[:index].count(slug)) else slug for index, slug in enumerate(slugs)}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert [link for link in RELATIVE_LINK.findall(prose(page)) if not resolves(page, link)] == []
