"""Reading a user's text and JSON files, with each fault named by its line."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import field, frozen

from soma_bench._errors import UsageError
from soma_bench.files._json import loads, value_at
from soma_bench.files._problems import Problems

MAX_RECORD_BYTES = 64 << 20
MAX_NESTING = 100
_LONGEST_LINE = 256 << 20
_RECORD_TOO_LARGE = "the row is over the limit of 64 MiB"
_TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING}"

_Value = tuple[str, str, Any]
"""Its `file:line`, its text, and what that was parsed to."""


@frozen
class Record:
    """One JSON object of a file."""

    where: str
    """`file:line`, for error messages."""
    data: dict[str, Any] = field(repr=False)


def read_text(path: Path) -> str:
    """A user's text file in UTF-8, -16 or -32, without its BOM and with its line ends kept."""
    return "".join(_lines(path))


def read_ids(path: Path) -> dict[str, str]:
    """The ids of a file that lists one a line, each with its `file:line`.

    Such lists are often a spreadsheet's column, so quotes, separators and a heading are dropped.
    """
    found = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        name = line.strip().strip(",;").strip("\"'")
        if name and not name.startswith("#") and name != "instance_id":
            found[name] = f"{path}:{number}"
    if not found:
        raise UsageError("there is no id in it. List one id a line.", where=path)
    return found


def read_json(path: Path) -> Any:
    """A user's file that holds one JSON value."""
    document = _Document(path)
    value = document.next_value()
    if not document.is_at_end():
        raise UsageError("text after the JSON", where=document.where())
    return value


def read_records(path: Path, problems: Problems, *, growing: bool = False) -> Iterator[Record]:
    """The objects of a JSON Lines file, a JSON array, or indented objects one after another.

    JSON Lines are streamed. A bad record is added to `problems` and skipped; a file that cannot
    be read at all raises `UsageError`. A `growing` file may end in half a line.
    """
    first = next((line.strip() for line in _lines(path, growing) if line.strip()), "")
    if first.startswith("[") or first == "{":
        values = _Document(path).values()
    else:
        values = _line_values(path, problems, growing)
    for where, text, value in values:
        if not isinstance(value, dict):
            problems.add(where, f"expected a JSON object, found {type(value).__name__}")
        elif _is_too_deep(text, value):
            problems.add(where, _TOO_DEEP)
        else:
            yield Record(where, value)


def _lines(path: Path, growing: bool = False) -> Iterator[str]:
    number = 1
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek()), newline="")
            while line := text.readline(_LONGEST_LINE):
                if len(line) == _LONGEST_LINE:
                    cause = "the line is over the limit of 256 MiB"
                    raise UsageError(cause, where=f"{path}:{number}")
                yield line.removeprefix("\ufeff")  # files that were joined keep a BOM each
                number += 1
    except UnicodeDecodeError as error:
        if growing and error.reason == "unexpected end of data":  # its writer is in a character
            return
        number += error.object[: error.start].count(b"\n")
        cause = "not UTF-8 text; save the file as UTF-8"
        raise UsageError(cause, where=f"{path}:{number}") from None
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}", where=path) from None


def _line_values(path: Path, problems: Problems, growing: bool) -> Iterator[_Value]:
    import jsonlines

    where, line = "", ""

    def lines_within_limit() -> Iterator[str]:
        nonlocal where, line
        for number, line in enumerate(_lines(path, growing), 1):
            where = f"{path}:{number}"
            if len(line) > MAX_RECORD_BYTES:
                problems.add(where, _RECORD_TOO_LARGE)
            else:
                yield line

    reader = jsonlines.Reader(lines_within_limit(), loads=loads)
    while True:
        try:
            value = reader.read(allow_none=True, skip_empty=True)
        except EOFError:
            return
        except jsonlines.InvalidLineError as error:
            cause = error.__cause__
            is_being_written = growing and not line.endswith("\n")
            if not is_being_written:
                problems.add(where, f"not valid JSON: {getattr(cause, 'msg', cause)}")
        else:
            yield where, line, value


class _Document:
    """JSON values that span lines. It is read value by value, to know the line of each."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = read_text(path)
        self._position = 0
        self._line = 1
        self._move_to(0)

    def where(self) -> str:
        return f"{self._path}:{self._line}"

    def is_at_end(self) -> bool:
        return self._position == len(self._text)

    def values(self) -> Iterator[_Value]:
        """The items of an array, or values that follow one another."""
        is_array = self._skip("[")
        while not self.is_at_end() and not self._is_at("]"):
            where, start = self.where(), self._position
            value = self.next_value()
            if self._position - start > MAX_RECORD_BYTES:
                raise UsageError(_RECORD_TOO_LARGE, where=where)
            yield where, self._text[start : self._position], value
            self._skip(",")
        if is_array and not (self._skip("]") and self.is_at_end()):
            raise UsageError("expected the file to end with ]", where=self.where())
        if not self.is_at_end():
            raise UsageError("text after the JSON", where=self.where())

    def next_value(self) -> Any:
        try:
            value, end = value_at(self._text, self._position)
        except json.JSONDecodeError as error:
            where = f"{self._path}:{error.lineno}"
            raise UsageError(f"not valid JSON: {error.msg}", where=where) from None
        except ValueError:
            cause = f"{_TOO_DEEP}, or a number is too long"
            raise UsageError(cause, where=self.where()) from None
        self._move_to(end)
        return value

    def _is_at(self, mark: str) -> bool:
        return self._text.startswith(mark, self._position)

    def _skip(self, mark: str) -> bool:
        is_there = self._is_at(mark)
        if is_there:
            self._move_to(self._position + len(mark))
        return is_there

    def _move_to(self, position: int) -> None:
        """Go to the first character from there on that is not white space."""
        found = re.compile(r"\S").search(self._text, position)
        position = found.start() if found else len(self._text)
        self._line += self._text.count("\n", self._position, position)
        self._position = position


def _is_too_deep(text: str, value: object) -> bool:
    if text.count("{") + text.count("[") < MAX_NESTING:  # which spares most values the walk
        return False
    level = [value]
    for _ in range(MAX_NESTING):
        children: list[object] = []
        for each in level:
            if isinstance(each, dict):
                children += each.values()
            elif isinstance(each, list):
                children += each
        if not children:
            return False
        level = children
    return True
