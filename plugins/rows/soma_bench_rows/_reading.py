"""Reading the rows of a JSON file, and their ids."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from attrs import frozen

from soma_bench import UsageError
from soma_bench.fields import FieldReader, Form
from soma_bench.files import Problems, Record, read_records


def _id_as_text(value: object) -> object:
    if type(value) is int:
        return str(value)
    return value.strip() if isinstance(value, str) else value


@frozen
class _Id:
    instance_id: Annotated[str, Form(before=_id_as_text)] = ""


def read_rows(path: Path, problems: Problems) -> Iterator[Record]:
    """The rows of a JSON file, without the `{"row": ...}` that the cache wraps each in."""
    for record in read_records(path, problems):
        inner = record.data.get("row")
        if isinstance(inner, dict) and "instance_id" not in record.data:
            yield Record(record.where, inner)
        else:
            yield record


def first_row(path: Path) -> Record | None:
    """For telling a file's kind. None if it has no row, or is no JSON file at all."""
    if not path.is_file():
        return None
    try:
        return next(read_rows(path, Problems()), None)
    except UsageError:
        return None


def read_instance_id(row: Record) -> str:
    """The row's `instance_id` as text, or a `UsageError`."""
    problems = Problems()
    reader = FieldReader(row.data, problems, row.where)
    instance_id = reader.read(_Id).instance_id
    if not instance_id:
        reader.fault("instance_id", "missing or empty")
    elif not instance_id.isprintable():
        reader.fault("instance_id", f"{instance_id!r} holds an invisible character")
    problems.raise_if_any()
    return instance_id


class UniqueIds:
    """Refuses an id that an earlier row had."""

    def __init__(self) -> None:
        self._first_places: dict[str, str] = {}

    def add(self, instance_id: str, row: Record) -> None:
        """Note the id, or raise a `UsageError` that names both rows."""
        if first := self._first_places.get(instance_id):
            cause = f"instance_id: duplicate {instance_id!r}, first at {first}"
            raise UsageError(cause, where=row.where)
        self._first_places[instance_id] = row.where


def identified(rows: Iterable[Record], problems: Problems) -> dict[str, Record]:
    """The rows by instance id. One with no id, or with an earlier row's, is added to `problems`."""
    ids = UniqueIds()
    found = {}
    for row in rows:
        with problems.collecting():
            instance_id = read_instance_id(row)
            ids.add(instance_id, row)
            found[instance_id] = row
    return found
