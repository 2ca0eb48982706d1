"""Texts and diffs, cut to a size that a page can hold. A long one loses its middle."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

LONGEST_TEXT = 20_000

Block = tuple[str, str]
"""Consecutive lines of a diff that are of one kind: that kind, and the lines as one text."""


class DiffLine(NamedTuple):
    """One line of a patch. Its text keeps the leading sign."""

    kind: Literal["hunk", "minus", "plus", "context"]
    text: str


def clipped(text: str) -> str:
    """The start and the end of a text."""
    if len(text) <= LONGEST_TEXT:
        return text
    half = LONGEST_TEXT // 2
    return "\n".join([text[:half], _gap(len(text) - 2 * half, "characters"), text[-half:]])


def read_clipped(path: Path, limit: int = LONGEST_TEXT) -> str | None:
    """The start and the end of a file. A link is not followed: reports get passed around."""
    if path.is_symlink():
        return None
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= limit:
                return file.read().decode(errors="replace")
            head = file.read(limit // 2)
            file.seek(size - limit // 2)
            gap = _gap(size - limit, "bytes").encode()
            return b"\n".join([head, gap, file.read()]).decode(errors="replace")
    except OSError:
        return None


def blocks(lines: Iterable[DiffLine]) -> list[Block]:
    """A diff as the page draws it."""
    by_kind = groupby(lines, key=lambda line: line.kind)
    return [(kind, "\n".join(line.text for line in group)) for kind, group in by_kind]


def patch_lines(patch: str) -> Iterator[DiffLine]:
    """Every line of a git patch with its kind, even if the patch has been cut."""
    in_header = False  # where `---` and `+++` name files, and are no changed lines
    for line in patch.removesuffix("\n").split("\n"):
        if line.startswith(("diff --git ", "@@")):
            in_header = line.startswith("diff")
            yield DiffLine("hunk", line)
        elif in_header:
            yield DiffLine("hunk", line)
        elif line.startswith("+"):
            yield DiffLine("plus", line)
        elif line.startswith("-"):
            yield DiffLine("minus", line)
        else:
            yield DiffLine("context", line)


def _gap(amount: int, unit: str) -> str:
    return f"[{amount:,} {unit} left out here; the attempt's folder has them]"
