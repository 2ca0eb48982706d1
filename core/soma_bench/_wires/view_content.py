"""A message's content in a Chat view, and a miner's edit of it put back into the API's own parts.

Miners expect text, so the text parts are shown joined. A part that Chat has no form for is not
shown, and stays where it is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import frozen

from soma_bench._model.work import Message
from soma_bench._wires.cache_marks import with_mark_of
from soma_bench._wires.text import text_of
from soma_bench._wires.view import Unsendable


@frozen(kw_only=True)
class PartForms:
    """How one API writes the parts of a message."""

    text_type: str
    media_to_chat: Callable[[Message], Message | None]
    """The Chat part for an image or a file. None for any other part."""
    media_from_chat: Callable[[Message], Message | None]

    def shown(self, content: object, role: str) -> str | list[Message]:
        """Text, but parts where a user has sent an image or a file, as Chat has it."""
        if role != "user" or not isinstance(content, list):
            return shown_text(content)
        parts = [part for part in map(self._shown_part, content) if part]
        if all(part["type"] == "text" for part in parts):
            return shown_text(content)
        return parts

    def restored(self, content: Any, shown: str | list[Message], edited: Any) -> Any:
        """`content`, which was shown as `shown`, with the miner's edit."""
        if edited == shown:
            return content
        parts = _as_parts(edited)
        if isinstance(shown, list):
            return with_mark_of(content, self._with_parts(content, parts))
        with_new_text = with_text(content, shown_text(parts), self.text_type)
        if media := [self._new_part(part) for part in parts if part["type"] != "text"]:
            return [*_as_parts(with_new_text, self.text_type), *media]
        return with_new_text

    def written(self, content: Any) -> Any:
        """For a message that the miner wrote."""
        return self.restored("", "", content)

    def _shown_part(self, part: object) -> Message | None:
        if _has_text(part):
            return {"type": "text", "text": text_of(part)}
        return self.media_to_chat(part) if isinstance(part, dict) else None

    def _with_parts(self, content: list[Any], edited: list[Message]) -> list[Any]:
        forms = list(map(self._shown_part, content))
        free = {index: form for index, form in enumerate(forms) if form}
        parts = []
        for part in edited:
            same = [index for index, form in free.items() if form == part]
            reworded = [
                index
                for index, form in free.items()
                if form["type"] == part["type"] == "text" and form not in edited
            ]
            if same:
                parts.append(content[same[0]])
                del free[same[0]]
            elif reworded:
                parts.append(content[reworded[0]] | {"text": part["text"]})
                del free[reworded[0]]
            else:
                parts.append(self._new_part(part))
        for index, form in enumerate(forms):
            if form is None:
                parts.insert(index, content[index])
        return parts

    def _new_part(self, part: Message) -> Message:
        if part["type"] == "text":
            return {"type": self.text_type, "text": part["text"]}
        if media := self.media_from_chat(part):
            return media
        raise Unsendable(f"has a part of type {part['type']!r:.40} that this API cannot take")


def shown_text(content: object) -> str:
    """The text of a content's text parts."""
    if isinstance(content, list):
        return text_of(list(filter(_has_text, content)))
    return text_of(content)


def with_text(content: Any, text: str, text_type: str) -> Any:
    """`content` with this in place of its `shown_text`, and all else as it was."""
    if text == shown_text(content):
        return content
    if not isinstance(content, list):
        return text
    old = [part["text"] for part in content if _has_text(part)]
    if not old:
        return [{"type": text_type, "text": text}, *content]
    pieces = iter(spread(text, old))
    parts = []
    for part in content:
        if not _has_text(part):
            parts.append(part)
        elif (piece := next(pieces)) is not None:
            parts.append(part | {"text": piece})
    return with_mark_of(content, parts)


def spread(text: str, old: list[str]) -> list[str | None]:
    """What becomes of each of the texts that were shown joined. None is one that is gone.

    Those at either end that the miner has left alone stay whole. The others keep their lines if
    it has kept the number of lines, and otherwise the first of them takes all.
    """
    start, end = 0, len(old)
    while end - start > 1 and text.startswith(old[start] + "\n"):
        text = text[len(old[start]) + 1 :]
        start += 1
    while end - start > 1 and text.endswith("\n" + old[end - 1]):
        text = text[: -len(old[end - 1]) - 1]
        end -= 1
    counts = [each.count("\n") + 1 for each in old[start:end]]
    lines = text.split("\n")
    if len(lines) != sum(counts):
        return [*old[:start], text, *[None] * (len(counts) - 1), *old[end:]]
    middle = []
    for count in counts:
        middle.append("\n".join(lines[:count]))
        del lines[:count]
    return [*old[:start], *middle, *old[end:]]


def _has_text(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str) and part["text"] != ""


def _as_parts(content: Any, text_type: str = "text") -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": text_type, "text": content}] if content else []
