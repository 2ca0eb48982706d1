"""The competition's rules on what a miner may write."""

from __future__ import annotations

import re
from collections.abc import Iterator

from attrs import frozen

from soma_bench.messages import blocks, outline
from soma_bench_miner.messages import Message, text_of
from soma_bench_miner.sidecar.session import Exchange

_NAME = r"[\w.-]{1,40}"
_PERMITTED = re.compile(
    "|".join(
        [
            rf"Same response as in \[\[BLOCK {_NAME}\]\]\.",
            r"\[\[CMP\]\] source line \d+ \[\[/CMP\]\]",
            r"\[\[Omitted\]\] source line \d+ ~ source line \d+ Omitted \[\[/Omitted\]\]",
            rf"\[\[/?(?:CMP|Omitted|deleted|BLOCK {_NAME})\]\]",
            r"Compressed text (?:starts|ends) here",
            r"loop_detected: repeated (?:assistant response|tool call signature)",
        ]
    )
)
_REFERENCE = re.compile(rf"Same response as in (\[\[BLOCK {_NAME}\]\])")
_OUTPUT = re.compile(r"\s*(<returncode>|<output>|observation:)", re.IGNORECASE)
_NUMBERED = re.compile(r"^ *(\d{1,7})(?:\t|: ?|\. )(.*\S)", re.MULTILINE)
_CITED = re.compile(r"source line \d|Same response as in")
_TOKEN = re.compile(r"\w+|\S")


@frozen
class Breach:
    rule: str
    cause: str
    index: int | None
    """Among the messages that the miner was shown."""
    excerpt: str
    warning: bool = False


class Referee:
    """Judges one conversation's calls, each message only once."""

    def __init__(self) -> None:
        self._judged: set[tuple[int, int]] = set()

    def breaches(self, exchange: Exchange) -> Iterator[Breach]:
        shown, returned = exchange.shown, exchange.returned
        if shown == returned:
            return
        yield from _instructions(shown, returned)
        yield from _dangling(shown, returned)
        for message, index in zip(returned, origins(shown, returned), strict=True):
            if index is not None and message == shown[index]:
                continue
            old, new = text_of(shown if index is None else shown[index]), text_of(message)
            if (key := (hash(old), hash(new))) in self._judged:
                continue
            self._judged.add(key)
            if added := _added_text(old, new):
                yield Breach("markers", "added text that is no permitted marker", index, added)
            if index is not None and (line := _uncited_line(old, new)):
                cause = "omitted code without citing its source lines"
                yield Breach("source-lines", cause, index, line, warning=True)


def origins(shown: list[Message], returned: list[Message]) -> list[int | None]:
    """For each returned message, the shown one that it was made from, where that can be told."""
    labels = [_label(each) for each in shown]
    if labels == [_label(each) for each in returned]:
        return list(range(len(shown)))
    places = {id(each): index for index, each in enumerate(shown)}
    unique = {label: index for index, label in enumerate(labels) if labels.count(label) == 1}
    return [places.get(id(each), unique.get(_label(each))) for each in returned]


def _label(message: Message) -> str:
    return repr(outline(message))


def _instruction(message: Message) -> str:
    """What a person or a harness says in a message, as opposed to tool output."""
    if message.get("role") not in ("user", "system", "developer"):
        return ""
    content = message.get("content")
    return content if isinstance(content, str) else text_of(blocks(message, "text"))


def _instructions(shown: list[Message], returned: list[Message]) -> Iterator[Breach]:
    kept = iter([_instruction(each).strip() for each in returned])
    for index, message in enumerate(shown):
        text = _instruction(message).strip()
        # A loop notice may be added to one, so the text need only be contained.
        if text and not _OUTPUT.match(text) and not any(text in each for each in kept):
            yield Breach("instructions", "dropped, moved or reworded an instruction", index, text)
            break
    for message in returned:
        if message.get("role") in ("system", "developer") and message not in shown:
            cause = f"added a {message['role']} message, which a run drops"
            yield Breach("instructions", cause, None, text_of(message))


def _dangling(shown: list[Message], returned: list[Message]) -> Iterator[Breach]:
    text = text_of(returned)
    labels = _REFERENCE.sub("", text)
    for match in _REFERENCE.finditer(text):
        if match[1] not in labels and match[0] not in text_of(shown):
            yield Breach("markers", "refers to a block that is not in the request", None, match[0])
            return


def _added_text(old: str, new: str) -> str | None:
    """The first line of `new` that cannot be had from `old` by deleting."""
    lines = set(old.splitlines())
    squeezed, tokens = _squeezed(old), _TOKEN.findall(old)
    for piece in _PERMITTED.sub("\n", new).splitlines():
        if piece in lines or _squeezed(piece) in squeezed or _spliced(piece, old):
            continue
        rest = iter(tokens)
        if not re.search(r"\w", piece) or not all(each in rest for each in _TOKEN.findall(piece)):
            return piece.strip()
    return None


def _squeezed(text: str) -> str:
    """Without spacing, colours or the length of rules, none of which are words."""
    return re.sub(r"([=_*#~-])\1{3,}", r"\1\1\1\1", re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\s", "", text))


def _spliced(piece: str, old: str) -> bool:
    """Whether it is the start of one line joined to the end of another."""
    source = "\n" + "\n".join(old.splitlines()) + "\n"
    low, high = 0, len(piece) + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if "\n" + piece[:middle] in source else (low, middle)
    return piece[low:] + "\n" in source


def _uncited_line(old: str, new: str) -> str | None:
    if _CITED.search(new):
        return None
    numbered = _NUMBERED.findall(old)
    gone = [f"{number} {code}" for number, code in numbered if code.strip() not in new]
    return gone[0] if len(numbered) >= 10 and len(gone) >= 3 else None
