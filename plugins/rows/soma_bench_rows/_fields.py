"""Reading a row's fields, in each of the forms that datasets store them in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from soma_bench.files import Problems, Record, loads, read_records

_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}


class Fields:
    """Typed access by dotted name. A wrong value is added to `problems` and reads as empty."""

    def __init__(self, record: Record, problems: Problems) -> None:
        self.row = record.data
        self.where = record.where
        self._problems = problems
        self.faulty: set[str] = set()

    def fault(self, name: str, message: str) -> None:
        if name not in self.faulty:
            self.faulty.add(name)
            self._problems.add(self.where, f"{name}: {message}")

    def text(self, *names: str) -> str:
        """The first of these fields that is not blank."""
        for name in names:
            value = self._value(name)
            if isinstance(value, str) and value.strip():
                return value
            if not isinstance(value, str | None):
                self._wrong(name, "text", value)
        return ""

    def word(self, *names: str) -> str:
        return self.text(*names).strip()

    def texts(self, name: str) -> list[str]:
        """A list, a list written out as JSON or Python, or one item alone."""
        value = self._value(name)
        if isinstance(value, str):
            value = _list_in(value.strip())
            if value is None:
                self.fault(name, "starts like a list, but is not valid JSON")
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            return value
        if isinstance(value, list):
            self.fault(name, "expected every item to be text")
        elif value is not None:
            self._wrong(name, "a list", value)
        return []

    def mapping(self, name: str) -> dict[str, Any]:
        """An object, or one written out as JSON."""
        value = self._value(name)
        if isinstance(value, str):
            with suppress(ValueError):  # it stays text, which is reported below
                value = loads(value) if value.strip() else None
        if not isinstance(value, dict | None):
            self._wrong(name, "an object", value)
            return {}
        return value or {}

    def _value(self, name: str) -> object:
        parent, _, key = name.rpartition(".")
        return (self.mapping(parent) if parent else self.row).get(key)

    def _wrong(self, name: str, wanted: str, value: object) -> None:
        self.fault(name, f"expected {wanted}, found {_KINDS.get(type(value), 'a number')}")


def read_rows(path: Path, problems: Problems) -> Iterator[Record]:
    """The rows of a JSON file, without the `{"row": ...}` that the cache wraps each in."""
    for record in read_records(path, problems):
        inner = record.data.get("row")
        wrapped = isinstance(inner, dict) and "instance_id" not in record.data
        yield Record(record.where, record.data["row"]) if wrapped else record


def identified(records: Iterable[Record], problems: Problems) -> Iterator[tuple[str, Record]]:
    """Each row with its instance id. One with no id, or with an earlier row's, is a problem."""
    seen: dict[str, str] = {}
    for record in records:
        fields, value = Fields(record, problems), record.data.get("instance_id")
        instance_id = str(value) if type(value) is int else fields.word("instance_id")
        if not instance_id:
            fields.fault("instance_id", "missing or empty")
        elif not instance_id.isprintable():
            fields.fault("instance_id", f"{instance_id!r} holds an invisible character")
        elif instance_id in seen:
            fields.fault("instance_id", f"duplicate {instance_id!r}, first at {seen[instance_id]}")
        else:
            seen[instance_id] = record.where
            yield instance_id, record


def is_soma_row(row: Mapping[str, Any]) -> bool:
    """Whether the row names a test image of its own to be graded in."""
    return bool(Fields(Record("", dict(row)), Problems()).word("images.test.ref", "test_image"))


def _list_in(text: str) -> object:
    if not text.startswith("["):
        return [text] if text else []
    try:
        return loads(text)
    except ValueError:
        import ast

        try:
            return ast.literal_eval(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return None
