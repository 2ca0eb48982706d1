"""The page's script and style, each joined from files that have one job."""

from __future__ import annotations

from importlib.resources import files

from soma_bench import changes

SCRIPTS = (
    "attempts.js",
    "links.js",
    "grid.js",
    "grading.js",
    "conversation.js",
    "files.js",
    "sides.js",
    "why.js",
    "tabs.js",
    "panel.js",
    "start.js",
)
"""In `scripts/`. They share one scope, and run in this order, after core's."""
STYLES = ("base.css", "summary.css", "grid.css", "panel.css", "conversation.css", "why.css")
"""In `styles/`."""


def script() -> str:
    """All of the page's JavaScript."""
    return "\n".join([changes.page_script(), *(_read("scripts", name) for name in SCRIPTS)])


def head_script() -> str:
    """What must run before the page is drawn."""
    return _read("scripts", "theme.js")


def style() -> str:
    """All of the page's CSS."""
    return "\n".join([*(_read("styles", name) for name in STYLES), changes.page_style()])


def _read(folder: str, name: str) -> str:
    return files(__package__).joinpath(folder, name).read_text("utf-8")
