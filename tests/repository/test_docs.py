"""The consistency of the Markdown pages with each other and with the settings."""

import re

import pytest

from kndar.config import DEFAULT_SETTINGS, PRESETS
from tests.support import ROOT

REFERENCE_PAGES = sorted((ROOT / "docs").glob("*.md"))
ALL_PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *REFERENCE_PAGES]
LINK_PATTERN = re.compile(r"\]\((?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading of `page`."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_page_links_resolve_to_files_and_headings(page):
    for path, anchor in LINK_PATTERN.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)


def test_reference_pages_mention_every_setting_and_preset():
    text = "".join(page.read_text() for page in REFERENCE_PAGES)
    undocumented_names = [name for name in (*DEFAULT_SETTINGS.to_flat(), *PRESETS) if f"`{name}" not in text]
    assert undocumented_names == []
