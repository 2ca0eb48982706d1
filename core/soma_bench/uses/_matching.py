"""Whether a text shows a piece of evidence. Recordings and miners' requests are read alike."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from attrs import frozen

from soma_bench.steps import COLOUR_CODE

Form = Literal["lines", "fragment", "numbered", "path", "symbol"]

_LINE_END = re.compile(r"\r+\n?")
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|[nrt\\/"'`])""")
_ESCAPED = {"n": "\n", "r": "", "t": "\t"}

# What may stand before a line of a file: the start of a quoted or tagged output, a file's name,
# a line number, and a diff's sign.
_OPENING = r"""(?:.{0,300}(?:[:=\[,(] ?["']|\w>|\]\] ?)|")?"""
_FILE = r"(?:[^\s:]{1,200}[:-])?"
_SEPARATOR = r"(?:\t|→| ?[:|│.-] ?| {1,2})"
_MARGIN = re.compile(rf"{_OPENING}(?:{_FILE} *L?\d+{_SEPARATOR}|[^\s:]+\.\w+[:-]|[-+ ]|[<>] )?")
_BLANK = re.compile(rf"{_FILE} *L?\d*{_SEPARATOR}?[-+]?\s*")
_AFTER_LINE = re.compile(r"""\s*(?:$|</|\[\[|["'](?:[,}\])]|$))""")
_NUMBERED = re.compile(rf"^{_OPENING}{_FILE} *L?(\d{{1,7}}){_SEPARATOR}(.*)", re.MULTILINE)
_NUMBER_AT_END = re.compile(rf"(\d+){_SEPARATOR}\s*$")
_OPEN_MARKER = re.compile(r"\[\[(?:Omitted|deleted|CMP)\]\](?!.*\[\[/)")
_LONGEST_MARGIN = 300


@frozen
class Clue:
    """A piece of evidence, and the form in which it must be seen."""

    text: str
    form: Form
    """`lines` stand whole, with their indentation, and a `fragment` may start and end in a line.

    A `numbered` line is written as `12: code`, and must be seen with that number.
    """
    is_repeated: bool = False
    """The agent has copied it from an output. Had that been cut, there would be no such copy."""

    @property
    def core(self) -> str:
        """What any text that shows it has letter for letter, which is quick to look for."""
        match self.form:
            case "path":
                return self.text.rpartition("/")[2]
            case "numbered":
                return self.text.partition(": ")[2]
            case _:
                return max(self.text.split("\n"), key=len)

    def is_in(self, text: str) -> bool:
        """Whether a `readable` text shows it."""
        match self.form:
            case "symbol":
                return has_name(text, self.text)
            case "path":
                return _has_path(text, self.text)
            case "numbered":
                return _has_numbered(text, self.text)
            case _:
                return _has_lines(text, self.text, whole=self.form == "lines")


@lru_cache(maxsize=2048)
def readable(text: str) -> str:
    """Without colours or carriage returns. Lines with escapes follow once more, unescaped."""
    if "\x1b" in text:
        text = COLOUR_CODE.sub("", text)
    if "\r" in text:
        text = _LINE_END.sub("\n", text)
    if "\\" in text:
        escaped = "\n".join(line for line in text.split("\n") if "\\" in line)
        text += "\n" + COLOUR_CODE.sub("", unescaped(escaped))
    return text


def unescaped(text: str) -> str:
    """The inside of a string in JSON or a script, even one that is cut off."""
    return _ESCAPE.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    code = escape[1]
    if code.startswith("u"):
        return chr(int(code[1:], 16))
    return _ESCAPED.get(code, code)


def numbered_lines(text: str) -> dict[int, str]:
    """The lines of a listing by their numbers, without indentation."""
    return {int(number): code.strip() for number, code in _NUMBERED.findall(text)}


def has_name(text: str, name: str) -> bool:
    """Whether the name is there, other than as part of a longer one."""
    return next(_places_of_name(text, name), None) is not None


def _places_of_name(text: str, name: str) -> Iterator[int]:
    for start in _places(text, name):
        end = start + len(name)
        if not _is_of_word(text[start - 1 : start]) and not _is_of_word(text[end : end + 1]):
            yield start


def _is_of_word(character: str) -> bool:
    return character.isalnum() or character == "_"


def _has_path(text: str, path: str) -> bool:
    """A listing may also name the folder once, and its files below it."""
    if has_name(text, path):
        return True
    folder, _, name = path.rpartition("/")
    if not folder or "." not in name or name not in text:
        return False
    heading = next(_places_of_name(text, folder), len(text))
    return any(start > heading and text[start - 1] != "/" for start in _places_of_name(text, name))


def _has_numbered(text: str, line: str) -> bool:
    number, _, code = line.partition(": ")
    for start in _places(text, code):
        found = _NUMBER_AT_END.search(_before(text, start))
        if found and found[1] == number:
            return True
    return False


def _has_lines(text: str, quoted: str, *, whole: bool) -> bool:
    wanted = quoted.split("\n")
    longest = max(wanted, key=len)
    position = wanted.index(longest)
    for start in _places(text, longest):
        if len(wanted) == 1:
            after = text[start + len(quoted) : start + len(quoted) + _LONGEST_MARGIN]
            if _fits(_before(text, start), after.partition("\n")[0], whole, whole):
                return True
        elif _are_shown(wanted, _lines_around(text, start, position, len(wanted)), whole):
            return True
    return False


def _are_shown(wanted: list[str], shown: list[str], whole: bool) -> bool:
    if len(shown) < len(wanted):
        return False
    last = len(wanted) - 1
    return all(
        _is_shown(line, shown[index], whole or index > 0, whole or index < last)
        for index, line in enumerate(wanted)
    )


def _is_shown(line: str, shown: str, from_start: bool, to_end: bool) -> bool:
    if not line:
        return bool(_BLANK.fullmatch(shown))
    return any(
        _fits(_before(shown, start), shown[start + len(line) :], from_start, to_end)
        for start in _places(shown, line)
    )


def _fits(before: str, after: str, from_start: bool, to_end: bool) -> bool:
    """Whether quoted text stands as it must between the rest of its line."""
    if "[[/" in after and _OPEN_MARKER.search(before):
        return False
    if from_start and not _MARGIN.fullmatch(before):
        return False
    return not to_end or bool(_AFTER_LINE.match(after))


def _lines_around(text: str, place: int, above: int, count: int) -> list[str]:
    start = text.rfind("\n", 0, place)
    for _ in range(above):
        if start < 0:
            return []
        start = text.rfind("\n", 0, start)
    return text[start + 1 :].split("\n", count)[:count]


def _before(text: str, place: int) -> str:
    return text[max(place - _LONGEST_MARGIN, 0) : place].rpartition("\n")[2]


def _places(text: str, part: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + 1)
