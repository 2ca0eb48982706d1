"""Reading files as people save them, and writing files that survive a crash."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from attrs import field, frozen

from soma_bench._model.errors import UsageError

__all__ = [
    "MAX_NESTING",
    "MAX_RECORD_BYTES",
    "Problems",
    "Record",
    "dumps",
    "folder_sha256",
    "loads",
    "read_json",
    "read_records",
    "read_text",
    "safe_name",
    "write_atomically",
]

MAX_RECORD_BYTES = 64 << 20
MAX_NESTING = 100
_PROBLEMS_SHOWN = 20


class Problems:
    """Collects the faults of an input, so that the user sees them all at once."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, where: object, message: str) -> None:
        self._found.append(f"{where}: {message}")

    def raise_if_any(self) -> None:
        if len(self._found) == 1:
            raise UsageError(self._found[0])
        if self._found:
            lines = self._found[:_PROBLEMS_SHOWN]
            if more := len(self._found) - len(lines):
                lines.append(f"... and {more} more")
            raise UsageError("\n  ".join([f"{len(self._found)} problems:", *lines]))


@frozen
class Record:
    """One JSON object of a file."""

    where: str
    """`file:line`, for error messages."""
    data: dict[str, Any] = field(repr=False)


class _NonFinite(float):
    """NaN or infinity from someone else's JSON, which must be written back as it came."""


def loads(text: bytes | str) -> Any:
    """Parse JSON quickly, with integers of any size. Raises `ValueError`."""
    import msgspec

    try:
        try:
            return msgspec.json.decode(text)
        except ValueError:
            # Agents write NaN, and those in JavaScript cut strings inside a surrogate pair.
            return json.loads(text, parse_constant=_NonFinite)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def dumps(value: object, *, indent: bool = False) -> bytes:
    """Write anything that `loads` can return, on one line unless `indent`."""
    import msgspec

    try:
        line = msgspec.json.encode(value)
    except (TypeError, UnicodeError):
        separators = None if indent else (",", ":")
        return json.dumps(value, indent=2 if indent else None, separators=separators).encode()
    return msgspec.json.format(line) if indent else line


def read_text(path: Path) -> str:
    """A user's text file in UTF-8, -16 or -32, without its BOM and with its line ends kept."""
    return "".join(_lines(path))


def read_json(path: Path) -> Any:
    """A user's file that holds one JSON value."""
    text = read_text(path)
    value, end = _decode(path, text, _skip_space(text, 0))
    if text[end:].strip():
        raise UsageError(f"{path}:{_line_at(text, _skip_space(text, end))}: text after the JSON")
    return value


def read_records(path: Path, problems: Problems, *, growing: bool = False) -> Iterator[Record]:
    """The objects of a JSON Lines file, a JSON array, or indented objects one after another.

    JSON Lines are streamed. A bad record is added to `problems` and skipped; a file that cannot
    be read at all raises `UsageError`. A `growing` file may end in half a line.
    """
    first = next((line.strip() for line in _lines(path, growing) if line.strip()), "")
    whole = first.startswith("[") or first == "{"
    values = _document_values(path) if whole else _line_values(path, problems, growing)
    for line, value in values:
        if not isinstance(value, dict):
            problems.add(f"{path}:{line}", f"expected a JSON object, found {type(value).__name__}")
        elif _too_deep(value):
            problems.add(f"{path}:{line}", f"nested deeper than the limit of {MAX_NESTING}")
        else:
            yield Record(f"{path}:{line}", value)


def write_atomically(
    path: Path, content: bytes | Iterable[bytes], *, private: bool = False
) -> None:
    """Replace a file so that a crash leaves either the old content or the new.

    A `private` file can be read by its owner alone.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.partial")
    try:
        partial.touch(0o600 if private else 0o666)
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def safe_name(text: str) -> str:
    """A file name for any id: the id itself if it is plain, and never the same for two ids."""
    if re.fullmatch(r"\w[\w.-]{0,99}", text, re.ASCII):
        return text
    readable = re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII).strip(".-")[:80]
    return f"{readable}~{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:10]}"


def folder_sha256(
    folder: Path, exclude: Iterable[str] = (), *, exclude_at_top: Iterable[str] = ()
) -> str:
    """A hash of the names, links, execute bits and bytes under a folder."""
    digest, anywhere = hashlib.sha256(), ("__pycache__", *exclude)

    def visit(parent: Path) -> None:
        patterns = (*anywhere, *exclude_at_top) if parent == folder else anywhere
        for path in sorted(parent.iterdir()):
            if any(Path(path.name).match(pattern) for pattern in patterns):
                continue
            digest.update(bytes(path.relative_to(folder)) + b"\0")
            if path.is_symlink():
                digest.update(b"link" + bytes(path.readlink()))
            elif path.is_dir():
                visit(path)
            elif path.is_file():
                digest.update(b"x" if path.stat().st_mode & 0o100 else b"-")
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())

    visit(folder)
    return digest.hexdigest()


def _lines(path: Path, growing: bool = False) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.peek(4)[:4])
            text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
            for number, line in enumerate(iter(lambda: text.readline(4 * MAX_RECORD_BYTES), ""), 1):
                if not line.isascii() and re.search("[\udc80-\udcff]", line):
                    if growing and not line.endswith("\n"):
                        return
                    raise UsageError(f"{path}:{number}: not UTF-8 text; save the file as UTF-8")
                if len(line) == 4 * MAX_RECORD_BYTES:
                    raise UsageError(f"{path}:{number}: the line is over the limit of 256 MiB")
                yield line.removeprefix("\ufeff")  # joined files keep a BOM each
    except UnicodeError:
        raise UsageError(f"{path}: not a text file; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None


def _line_values(path: Path, problems: Problems, growing: bool) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(_lines(path, growing), 1):
        if len(line) > MAX_RECORD_BYTES:
            problems.add(f"{path}:{number}", "the row is over the limit of 64 MiB")
        elif line.strip():
            try:
                yield number, loads(line)
            except ValueError as error:
                if growing and not line.endswith("\n"):
                    return
                cause = getattr(error, "msg", error)
                problems.add(f"{path}:{number}", f"not valid JSON: {cause}")


def _document_values(path: Path) -> Iterator[tuple[int, Any]]:
    text = read_text(path)
    position = _skip_space(text, 0)
    if in_array := text[position] == "[":
        position = _skip_space(text, position + 1)
    line, counted = 1, 0
    while position < len(text) and not (in_array and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        value, end = _decode(path, text, position)
        if end - position > MAX_RECORD_BYTES:
            raise UsageError(f"{path}:{line}: the row is over the limit of 64 MiB")
        yield line, value
        position = _skip_space(text, end)
        if text.startswith(",", position):
            position = _skip_space(text, position + 1)
    if in_array and text[position:].strip() != "]":
        raise UsageError(f"{path}:{_line_at(text, position)}: expected the file to end with ]")


def _decode(path: Path, text: str, position: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder().raw_decode(text, position)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        cause = f"nested deeper than the limit of {MAX_NESTING}, or a number is too long"
        raise UsageError(f"{path}:{_line_at(text, position)}: {cause}") from None


def _skip_space(text: str, position: int) -> int:
    found = re.compile(r"\S").search(text, position)
    return found.start() if found else len(text)


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for each in level
            if isinstance(each, dict | list)
            for child in (each.values() if isinstance(each, dict) else each)
        ]
        if not level:
            return False
    return True
