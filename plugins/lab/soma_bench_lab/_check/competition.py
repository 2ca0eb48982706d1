"""The competition's rules on what a miner may write."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from soma_bench import Message, files
from soma_bench.messages import blocks, prompt_text
from soma_bench.steps import COLOUR_CODE
from soma_bench.uses import Aliases
from soma_bench_lab._check import markers
from soma_bench_lab._check.findings import Finding
from soma_bench_lab._check.origins import origins

# Agents without tool calls get their output back as a user message that starts or ends so.
_OUTPUT = re.compile(r"(?is)\s*(<returncode>|<output>|observation:)|.*\nbash-\$\s*\Z")
_NUMBERED = re.compile(r"^ *(\d{1,7})(?:\t|: ?|\. )(.*\S)", re.MULTILINE)
_CITED = re.compile(r"source line \d|Same response as in")
_QUOTED_LINES = re.compile(r'"output": ?("(?:[^"\\\n]|\\.)*")')
_TOKEN = re.compile(r"\w+|\S")
_COLOUR_OR_SPACE = re.compile(rf"{COLOUR_CODE.pattern}|\s")
_RULED_LINE = re.compile(r"([=_*#~-])\1{3,}")
# Less than this is no listing of a file, or no real omission from one.
_FEWEST_LINES_LISTED = 10
_FEWEST_LINES_OMITTED = 3


class CompetitionRules:
    """Judges one conversation's calls, each edit only once."""

    def __init__(self) -> None:
        self._judged: set[tuple[int, int]] = set()

    def breaches(self, shown: list[Message], returned: list[Message]) -> Iterator[Finding]:
        """Those of one call. Their indices are among the shown messages."""
        if shown == returned:
            return
        yield from _instructions(shown, returned)
        yield from _dangling_reference(shown, returned)
        aliases = Aliases.of(shown, returned)
        yield from _alias_warning(aliases)
        for message, index in zip(returned, origins(shown, returned), strict=True):
            if index is not None and message == shown[index]:
                continue
            # A message that the miner wrote may quote any of those that it was shown.
            old = prompt_text(shown if index is None else shown[index])
            yield from self._edit(old, aliases.written_out(prompt_text(message)), index)

    def _edit(self, old: str, new: str, index: int | None) -> Iterator[Finding]:
        key = (hash(old), hash(new))
        if key in self._judged:
            return
        self._judged.add(key)
        yield from markers.of_older_citation(old, new, index)
        if added := _added_in_any_spelling(old, markers.OLDER_CITATION.sub("\n", new)):
            yield markers.of_added_text(added, index)
        if index is not None and (line := _uncited_line(old, new)):
            cause = "omitted code without citing its source lines"
            yield Finding(
                rule="source-lines", severity="warning", cause=cause, message=index, excerpt=line
            )


def _alias_warning(aliases: Aliases) -> Iterator[Finding]:
    if aliases.paths:
        cause = (
            "used a path alias, which only some revisions of the rules permit; ask the "
            "organisers before you submit"
        )
        excerpt = ", ".join(f"{name} for {path}" for name, path in aliases.paths.items())
        yield Finding(rule="markers", severity="warning", cause=cause, excerpt=excerpt)


def _instruction(message: Message) -> str:
    """What a person or a harness says in a message, as opposed to tool output."""
    if message.get("role") not in ("user", "system", "developer"):
        return ""
    content = message.get("content")
    if isinstance(content, str):
        return content
    return prompt_text(blocks(message, "text"))


def _instructions(shown: list[Message], returned: list[Message]) -> Iterator[Finding]:
    # Each search goes on where the last one ended, so the order is checked too.
    kept = iter([_instruction(each).strip() for each in returned])
    for index, message in enumerate(shown):
        text = _instruction(message).strip()
        # A loop notice may be added to one, so the text need only be contained.
        if text and not _OUTPUT.match(text) and not any(text in each for each in kept):
            cause = "dropped, moved or reworded an instruction"
            yield Finding(rule="instructions", cause=cause, message=index, excerpt=text)
            break
    for message in returned:
        if message.get("role") in ("system", "developer") and message not in shown:
            cause = f"added a {message['role']} message, which a run drops"
            yield Finding(rule="instructions", cause=cause, excerpt=prompt_text(message))


def _dangling_reference(shown: list[Message], returned: list[Message]) -> Iterator[Finding]:
    text = prompt_text(returned)
    labels = markers.REFERENCE.sub("", text)
    for match in markers.REFERENCE.finditer(text):
        if match[1] not in labels and match[0] not in prompt_text(shown):
            cause = "refers to a block that is not in the request"
            yield Finding(rule="markers", cause=cause, excerpt=match[0])
            return


def _added_in_any_spelling(old: str, new: str) -> str | None:
    """A miner may also shorten output inside the JSON that a tool has quoted it in."""
    added = _added_text(old, new)
    if added and _QUOTED_LINES.search(old):
        return _added_text(_unquoted(old), _unquoted(new))
    return added


def _unquoted(text: str) -> str:
    def lines(quoted: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):
            return f"\n{files.loads(quoted[1])}\n"
        return quoted[0]

    return _QUOTED_LINES.sub(lines, text)


def _added_text(old: str, new: str) -> str | None:
    """The first line of `new` that cannot be had from `old` by deleting."""
    lines = set(old.splitlines())
    squeezed = _squeezed(old)
    tokens = _TOKEN.findall(old)
    for piece in markers.PERMITTED.sub("\n", new).splitlines():
        if piece in lines or _squeezed(piece) in squeezed or _spliced(piece, old):
            continue
        if not _is_made_of(piece, tokens):
            return piece.strip()
    return None


def _is_made_of(piece: str, tokens: list[str]) -> bool:
    """Whether deleting some of the tokens leaves the piece."""
    # Bare punctuation, such as "...", can be picked from almost any text, and is a marker.
    if not re.search(r"\w", piece):
        return False
    rest = iter(tokens)
    return all(each in rest for each in _TOKEN.findall(piece))


def _squeezed(text: str) -> str:
    """Without spacing, colours or the length of rules, none of which are words."""
    return _RULED_LINE.sub(r"\1\1\1\1", _COLOUR_OR_SPACE.sub("", text))


def _spliced(piece: str, old: str) -> bool:
    """Whether it is the start of one line joined to the end of another."""
    source = "\n" + "\n".join(old.splitlines()) + "\n"
    # Bisect for the longest start of the piece with which some line starts.
    low, high = 0, len(piece) + 1
    while high - low > 1:
        middle = (low + high) // 2
        if "\n" + piece[:middle] in source:
            low = middle
        else:
            high = middle
    return piece[low:] + "\n" in source


def _uncited_line(old: str, new: str) -> str | None:
    """The first numbered line that is gone, if the new text cites none."""
    if _CITED.search(new):
        return None
    numbered = _NUMBERED.findall(old)
    gone = [f"{number} {code}" for number, code in numbered if code.strip() not in new]
    if len(numbered) >= _FEWEST_LINES_LISTED and len(gone) >= _FEWEST_LINES_OMITTED:
        return gone[0]
    return None
