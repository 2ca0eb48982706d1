"""Choosing the lines of a long output that tell what went wrong."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

Span = tuple[int, int]
"""From one character of a text up to another."""

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)")
# From the surest sign of a failure to the weakest.
_SIGNS = (
    re.compile(r"\nE  |\bFAIL|Assertion|Traceback \(|\bnot ok\b|\bpanic|[\u2715-\u2718]"),
    re.compile(r"Error\b|Exception\b|\bERROR\b|\bFATAL\b|\berror[:\[]|Segmentation fault"),
    re.compile(
        r"(?i)\b(?:fail(?:s|ed|ure)?|error|fatal|assert|(?:un)?expected|mismatch|differs?|wrong"
        r"|missing|invalid|denied|cannot|not found|no such|timed out)\b"
    ),
)
_PASSED = re.compile(r"\bPASS(?:ED)?\b|\.\.\. ok$|^\s*ok\b|[\u2713\u2714]")
_CODE = re.compile(r"\+|\s*raise ")
"""How a traced command, a line of a diff and a line of source begin."""
_NUMBER = re.compile(r"\d+")
_MOST_SIGNS = 20_000
_LONGEST_SIDE = 500
"""Characters before and after a sign, however long its lines are."""


def plain(output: str) -> str:
    """Without the codes that colour a terminal or move its cursor."""
    return _ESCAPE.sub("", output).replace("\r\n", "\n").replace("\r", "\n")


def telling_part(text: str, room: int) -> str:
    """About so many characters: the start, the end, and what surrounds each sign of a failure."""
    text = text.strip("\n")
    if len(text) <= room:
        return text
    spans = [around(text, 0, after=1), around(text, len(text), before=4)]
    for position in _telling_places(text):
        if sum(end - start for start, end in spans) >= room:
            break
        if not any(start <= position < end for start, end in spans):
            spans.append(around(text, position, before=3, after=6))
    return _joined(text, sorted(spans))


def around(text: str, position: int, *, before: int = 0, after: int = 0) -> Span:
    """The line at this position, and so many lines on each side of it."""
    head = text[max(position - _LONGEST_SIDE, 0) : position].split("\n")[-before - 1 :]
    tail = text[position : position + _LONGEST_SIDE].split("\n")[: after + 1]
    return position - len("\n".join(head)), position + len("\n".join(tail))


def line_at(text: str, position: int) -> str:
    """Of a very long line, only the part near this position."""
    return text[slice(*around(text, position))]


def tells_of_a_pass(line: str) -> bool:
    """Such a line is no sign of a failure, even if its test is called `test_error`."""
    return bool(_PASSED.search(line)) and "FAIL" not in line


def _telling_places(text: str) -> Iterator[int]:
    """The best first. Lines that differ only in their numbers count once."""
    seen = set()
    for sign in _SIGNS:
        for found in islice(sign.finditer(text), _MOST_SIGNS):
            line = line_at(text, found.end() - 1)
            shape = _NUMBER.sub("", line)
            if shape not in seen and not tells_of_a_pass(line) and not _CODE.match(line):
                seen.add(shape)
                yield found.end() - 1
    yield from _odd_lines(text)


def _odd_lines(text: str) -> Iterator[int]:
    """In an output that repeats itself, the few lines that are unlike all others."""
    shapes = _NUMBER.sub("", text).split("\n")
    counts = Counter(shapes)
    if len(counts) * 10 > len(shapes):
        return
    position = 0
    for line, shape in zip(text.split("\n"), shapes, strict=True):
        if counts[shape] == 1:
            yield position
        position += len(line) + 1


def _joined(text: str, spans: list[Span]) -> str:
    parts = []
    reached = 0
    for start, end in spans:
        gap = text[reached:start]
        if len(gap) > _LONGEST_SIDE // 5:
            gap = f"\n[{len(gap):,} characters left out]\n"
        parts += [gap, text[max(start, reached) : end]]
        reached = max(reached, end)
    return "".join(parts)
