"""Read and replace the JSON data that a report's page embeds."""

import json
from collections.abc import Mapping
from html.parser import HTMLParser
from typing import Any

from jinja2.utils import htmlsafe_json_dumps


class _DataScriptParser(HTMLParser):
    """Collects the text of `<script id="data" type="application/json">`."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ""
        self._is_in_script = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_in_script = tag == "script" and dict(attrs) == {"id": "data", "type": "application/json"}

    def handle_endtag(self, tag: str) -> None:
        self._is_in_script = False

    def handle_data(self, data: str) -> None:
        if self._is_in_script:
            self.text += data


def read_embedded_data(page: str) -> dict[str, Any]:
    """Return the data in the HTML `page`, which is empty if that is not a report."""
    return json.loads(_find_data_text(page) or "{}")


def replace_embedded_data(page: str, data: Mapping[str, Any]) -> str:
    """Return the report `page` with `data`. Its script is kept, since an older report's data differs."""
    return page.replace(_find_data_text(page), htmlsafe_json_dumps(data), 1)


def _find_data_text(page: str) -> str:
    parser = _DataScriptParser()
    parser.feed(page)
    return parser.text
