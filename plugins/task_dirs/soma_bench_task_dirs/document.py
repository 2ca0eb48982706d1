"""A task's YAML or TOML file, with faults reported by line and field."""

from __future__ import annotations

import difflib
import math
import re
import shlex
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from soma_bench import UsageError
from soma_bench.files import MAX_NESTING, Problems, read_text


class Document:
    """Typed access by dotted name. A wrong value is added to `problems` and reads as empty."""

    def __init__(self, path: Path, text: str, values: dict[str, Any], problems: Problems) -> None:
        self.path = path
        self.problems = problems
        self._text = text
        self._values = values

    @classmethod
    def read(cls, path: Path, problems: Problems) -> Document:
        text = re.sub(r"\r\n?", "\n", read_text(path))
        try:
            values = _toml(path, text) if path.suffix == ".toml" else _yaml(path, text)
        except RecursionError:
            raise UsageError(f"{path}: nested deeper than the limit of {MAX_NESTING}") from None
        if not isinstance(values, dict):
            raise UsageError(f"{path}:1: expected fields, such as `instruction: ...`")
        return cls(path, text, values, problems)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def fault(self, name: str, message: str) -> None:
        end = 0
        for key in name.split("."):
            found = re.compile(rf"^[ \t\[\"']*{re.escape(key)}\b", re.M).search(self._text, end)
            end = found.end() if found else end
        line = self._text.count("\n", 0, end) + 1
        self.problems.add(f"{self.path}:{line}", f"{name}: {message}")

    def value(self, name: str) -> Any:
        """The field as it was read. YAML's scalars are all text."""
        value: Any = self._values
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return None if value in ("", "~", "null") else value

    def text(self, name: str, *, required: bool = False) -> str | None:
        value = self.value(name)
        if isinstance(value, str) and value.strip():
            return value
        if not isinstance(value, str | None):
            self.fault(name, "expected text; put it in quotes or after `|`")
        elif required:
            self.fault(name, "missing or empty")
        return None

    def number(self, name: str) -> float | None:
        if (value := self.value(name)) is None:
            return None
        number = _number(value)
        if not 0 < number < math.inf:
            self.fault(name, "expected a number above 0")
            return None
        return number

    def texts(self, name: str) -> list[str]:
        items = self._items(name)
        if _all_text(items):
            return items
        self.fault(name, "expected a list of text")
        return []

    def commands(self, name: str) -> list[list[str]]:
        """A list of commands, each a list of arguments or one line for the shell."""
        items = self._items(name)
        commands = [_argv(each) if isinstance(each, str) else each for each in items]
        if commands and all(each and _all_text(each) and each[0] for each in commands):
            if len(items) > 1 and all(isinstance(e, str) and " " not in e for e in items):
                self.fault(name, f"ambiguous; write one command as [[{', '.join(items)}]]")
            return commands
        self.fault(name, "expected a list of commands, such as [[python3, verify.py]]")
        return []

    def allow_only(self, names: Sequence[str]) -> None:
        for key in self._values:
            if key not in names:
                near = difflib.get_close_matches(key.lower(), names, 1)
                remedy = f"did you mean {near[0]}?" if near else f"use {', '.join(names)}"
                self.fault(key, f"unknown field; {remedy}")

    def _items(self, name: str) -> list[Any]:
        value = self.value(name)
        return value if isinstance(value, list) else [] if value is None else [value]


def _all_text(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(e, str) and "\0" not in e for e in items)


def _number(value: object) -> float:
    try:
        return float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        return math.nan


def _argv(line: str) -> list[str]:
    return shlex.split(line) if re.fullmatch(r"[\w ./:-]*", line) else ["sh", "-c", line]


def _toml(path: Path, text: str) -> Any:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise UsageError(f"{path}:{line[1] if line else 1}: not valid TOML: {error}") from None


def _refuse_cut_text(path: Path, text: str, field: str, node: Any) -> None:
    """YAML takes ` #` for the start of a comment, even in `Fix issue #12`."""
    if isinstance(node.value, list):
        for each in node.value if node.id == "sequence" else ():
            _refuse_cut_text(path, text, field, each)
        return
    # After a check, `# words` is surely a comment. After an instruction it may be `issue # 12`.
    cut = r"[ \t]+#" if field == "instruction" else r"[ \t]+#\S"
    if node.style is None and node.value and re.compile(cut).match(text, node.end_mark.index):
        raise UsageError(
            f"{path}:{node.end_mark.line + 1}: {field}: YAML drops everything from ` #` on as a "
            "comment. Put the text in quotes, or the comment on a line of its own."
        )


def _yaml(path: Path, text: str) -> Any:
    import yaml

    # The base loader guesses no types, so `1.10`, `no` and `010` in a command stay as written.
    class Loader(yaml.BaseLoader):
        def check_printable(self, data: str) -> None:
            """Issues hold pasted terminal output, whose control characters do no harm."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            mapping, seen = super().construct_mapping(node, deep), set()
            for key, value in node.value:
                if key.value in seen and key.value != "<<":
                    raise UsageError(f"{path}:{key.start_mark.line + 1}: {key.value}: given twice")
                seen.add(key.value)
                if key.value in ("instruction", "checks"):
                    _refuse_cut_text(path, text, key.value, value)
            return mapping

    if "\0" in text:
        raise UsageError(f"{path}: not a text file; save it as UTF-8")
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}:{line}: not valid YAML: {error.problem}") from None
