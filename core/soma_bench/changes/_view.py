"""The script and style that draw changes, and the JSON that the script reads.

A view is `{"messages": [...], "changes": [...], "calls": [...]}`. A change names its message by
index, and its cuts by their offsets, so no text is stored twice.
"""

from __future__ import annotations

from importlib.resources import files
from typing import Any

from soma_bench.changes._parts import Text
from soma_bench.changes._records import CacheBreak, Change, Entry
from soma_bench.files import dumps

Json = dict[str, Any]

_SCRIPTS = ("elements.js", "marks.js", "changes.js")


def page_script() -> str:
    """What a page's own script follows. The two share one scope."""
    return "\n".join(map(_asset, _SCRIPTS))


def page_style() -> str:
    """It takes its colours from the page's variables, such as `--good` and `--bad`."""
    return _asset("changes.css")


def script_json(data: object) -> bytes:
    """JSON with no `<` in it, so that no text can end a script element or open a comment."""
    return dumps(data).replace(b"<", b"\\u003c")


def entry_json(entry: Entry) -> Json:
    """One of a view's `messages`."""
    part = entry.part
    shown = {"number": entry.message, "role": part.role, "texts": list(map(_text, part.texts))}
    return shown | {"added": True} if entry.is_added else shown


def change_json(change: Change, entry: Entry) -> Json:
    """One of a view's `changes`. Its `edits` are for the texts of its message, and then `more`."""
    shown: Json = {"id": change.id, "call": change.call, "kind": change.kind, "of": change.entry}
    if change.source:
        shown["source"] = change.source
    if change.beside is not None:
        shown["beside"] = change.beside
    if change.kind in ("edited", "moved"):  # the other kinds concern the whole message
        shown["edits"] = [each.edits for each in change.texts]
        if more := change.texts[len(entry.part.texts) :]:
            shown["more"] = [_text(each.before) for each in more]
    return shown


def break_json(found: CacheBreak | None) -> Json:
    """The `break` of a call that broke the cache. Its place may be unknown."""
    if found is None:
        return {}
    shown = {"number": found.message, "role": found.role, "cause": found.cause}
    return shown | {"added": True} if found.is_added else shown


def _text(text: Text) -> list[str]:
    return [text.kind, text.text, text.tool] if text.tool else [text.kind, text.text]


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")
