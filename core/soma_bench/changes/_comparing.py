"""The texts of one part, before and after."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from soma_bench._wires import APIS
from soma_bench._wires.cache_marks import unmarked
from soma_bench.changes._edits import edits_between
from soma_bench.changes._parts import Part, Prompt, Text
from soma_bench.changes._records import Edit, TextChange
from soma_bench.files import dumps

_LONGEST_FIELD = 200


def compared(old: Part, new: Part | None, redact: Callable[[str], str]) -> tuple[TextChange, ...]:
    """Each of the old texts in order, then any that only the new part has."""
    unmatched = list(new.texts) if new else []
    found = []
    for text in old.texts:
        after = _take_match(text, unmatched, old)
        found.append(TextChange(text, edits_between(text.text, after)))
    found += map(as_added, unmatched)
    if new and not any(each.edits for each in found):
        before, after = (redact(_fields(each)) for each in (old, new))
        if edits := edits_between(before, after):
            found.append(TextChange(Text("fields", before), edits))
    return tuple(found)


def as_added(text: Text) -> TextChange:
    """A text that the compressor wrote."""
    return TextChange(text._replace(text=""), (Edit(0, 0, text.text),))


def _take_match(text: Text, unmatched: list[Text], part: Part) -> str:
    """What became of the text, which is taken from the list. Empty if it is gone."""
    alike = [each for each in unmatched if (each.kind, each.tool) == (text.kind, text.tool)]
    same_call = [each for each in alike if each.call_id == text.call_id]
    renamed = [each for each in alike if each.call_id not in part.ids]
    for match in same_call or renamed:
        unmatched.remove(match)
        return match.text
    return ""


def _fields(part: Part) -> str:
    if part.original is None:
        return ""
    return dumps(_shortened(unmarked(part.original)), indent=True).decode()


def _shortened(value: Any) -> Any:
    """An image or a signature is long and unreadable. Its digest still shows that it changed."""
    if isinstance(value, dict):
        return {name: _shortened(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_shortened(each) for each in value]
    if isinstance(value, str) and len(value) > _LONGEST_FIELD:
        digest = hashlib.sha256(dumps(value)).hexdigest()[:8]
        return f"[{len(value):,} characters left out here, with the digest {digest}]"
    return value


def in_form_of(asked: Prompt, sent: Prompt, parts: list[Part]) -> list[Part]:
    """The sent parts, with replies divided as in the agent's API if a proxy used another."""
    if asked.wire == sent.wire:
        return parts
    divide = _one_for_each_text if APIS[asked.wire].splits_replies else _joined
    found: list[Part] = []
    for role, group in groupby(parts, key=lambda part: part.role):
        if role == "assistant":
            found += divide([text for part in group for text in part.texts])
        else:
            found += (Part(role, part.texts, part.ids) for part in group)
    return found


def _one_for_each_text(texts: list[Text]) -> Iterator[Part]:
    for text in texts:
        yield Part("assistant", (text,), _call_ids([text]), text.kind == "reasoning")


def _joined(texts: list[Text]) -> Iterator[Part]:
    yield Part("assistant", tuple(texts), _call_ids(texts))


def _call_ids(texts: list[Text]) -> tuple[str, ...]:
    return tuple(each.call_id for each in texts if each.kind == "call")
