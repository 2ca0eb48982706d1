"""Finding the rows that a path or a name stands for."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from soma_bench import Settings, UsageError
from soma_bench.files import Problems, Record
from soma_bench_huggingface import arrow
from soma_bench_huggingface.options import REFRESH_CACHE
from soma_bench_rows import cache, read_rows

_SUFFIXES = (".jsonl", ".json", ".ndjson", ".parquet")


def confidence(location: Path | str) -> int:
    if isinstance(location, str):
        return 2
    if location.is_dir():
        patterns = [f"{depth}*{end}" for depth in ("", "*/") for end in (*_SUFFIXES, ".arrow")]
        return 1 if any(any(location.glob(pattern)) for pattern in patterns) else 0
    start = _start(location).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    return 2 if start.startswith((b"{", b"[", b"PAR1")) or location.suffix in _SUFFIXES else 0


def read(location: Path | str, settings: Settings, problems: Problems) -> list[Record]:
    """The rows there, of which there is at least one unless `problems` says why not."""
    place = location if isinstance(location, Path) else _resolve(location, settings)
    if isinstance(place, str) or place.is_dir():
        records = arrow.read_dataset(place, settings)
    elif _start(place).startswith(b"PAR1"):
        records = arrow.read_parquet(place)
    else:
        records = list(read_rows(place, problems))
    if not records and not problems:
        raise UsageError(f"{location}: there are no tasks in it.")
    return records


def _resolve(name: str, settings: Settings) -> Path | str:
    """A cached benchmark's file, a local path, or the name of a dataset to download."""
    downloadable = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not name.endswith(_SUFFIXES)
    refresh = downloadable and settings[REFRESH_CACHE]
    if not refresh and (cached := cache.find(name, settings)):
        if downloadable:  # an old copy may lack columns that the dataset has since gained
            print(f"Reading {name} from {cached}; --refresh-cache downloads it.", file=sys.stderr)
        return cached
    if name and (path := Path(name)).exists():
        return path.absolute()
    if downloadable:
        return name
    if (home := cache.folder(name, settings)).is_dir():
        held = ", ".join(
            f"{rows.parts[-3]}/{rows.parts[-2]}" for rows in home.glob("splits/*/*/rows.jsonl")
        )
        raise UsageError(
            f"The cached benchmark {name!r} has no complete rows for that configuration and "
            f"split. It holds: {held or 'nothing'}. Choose with --dataset-config and --split."
        )
    raise UsageError(
        f"There is no file or cached benchmark {name!r}. Name a Hugging Face dataset as "
        "OWNER/NAME, or cache a task list with `soma-bench benchmark-load-tasks`."
    )


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError:
        return b""  # reading it as rows says what is wrong
