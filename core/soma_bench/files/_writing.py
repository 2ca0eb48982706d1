"""Writing files that survive a crash."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

from soma_bench.files._json import dumps


def json_lines(rows: Iterable[object]) -> bytes:
    """The rows as the content of a JSON Lines file."""
    import jsonlines

    content = io.BytesIO()
    jsonlines.Writer(content, dumps=dumps).write_all(rows)
    return content.getvalue()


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
