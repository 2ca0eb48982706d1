"""Which files of a folder are the miner's. The user's keys, tasks and results never are."""

from __future__ import annotations

import fnmatch
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from soma_bench import Settings, UsageError, archives, layout
from soma_bench import options as core
from soma_bench.private_files import ignored_credentials
from soma_bench.variables import holds_key
from soma_bench_miner import _options

# Each attempt gets a copy, and so does the run's folder.
MOST_FILES = 2000
MOST_BYTES = 50_000_000

_NEVER = (".*", "*.env", "__pycache__", "*.pyc", "*.egg-info", "node_modules", "*.log", "nohup.out")
_MARKS = {
    "a task": ("task.yaml", "task.yml", "task.toml"),
    "a Python environment": ("pyvenv.cfg", "conda-meta"),
    "a cache": ("CACHEDIR.TAG",),
    "a repository's history": ("packed-refs",),
}
_BESIDE_A_RECORD = (layout.OUTPUT, layout.ATTEMPTS)
_FILES_OF_ROWS = (".jsonl", ".json", ".csv", ".parquet")
_COLUMNS_OF_ANSWERS = (b"problem_statement", b"FAIL_TO_PASS", b"model_patch", b"runtime_backend")
_BYTES_SAMPLED = 1 << 20


class Contents:
    """A folder's files, by their paths from there. Links are followed."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.files: dict[str, bytes] = {}
        self.programs: set[str] = set()
        self.granted: dict[str, int] = {}
        self.left_out: list[Path] = []
        self._folder = folder
        self._real = folder.resolve()
        self._settings = settings
        self._grants = [path.resolve() for path in settings[_options.READ]]
        named = (settings[core.TASKS], settings[core.SELECT], settings[core.OUTPUT_DIR])
        self._private = {path.resolve() for path in named if path} | set(_printed_to())
        if kind := _kind_of(folder):
            raise UsageError(f"{folder} is {kind}, and cannot be a miner too.")
        try:
            self._read(self._listed())
        except OSError as error:
            raise UsageError(f"cannot be read: {error.strerror}", where=error.filename) from None

    def _listed(self) -> list[Path]:
        """It stops at a limit, so that a home folder is refused as quickly as any other."""
        found, counts, sizes = [], Counter[str](), Counter[str]()
        for path in archives.walk(self._folder, self._is_skipped, follow_links=True):
            top = self._name(path).partition("/")[0]
            counts[top] += 1
            if path.is_file():
                found.append(path)
                sizes[top] += path.stat().st_size
            if counts.total() > MOST_FILES:
                raise self._too_large(f"{MOST_FILES:,} files", counts)
            if sizes.total() > MOST_BYTES:
                raise self._too_large(f"{MOST_BYTES // 1_000_000} MB", sizes)
        return found

    def _read(self, paths: list[Path]) -> None:
        passed_over = (*self.left_out, *map(Path, self.granted))
        unsearched = {path.name for path in passed_over} - {path.name for path in paths}
        credentials = set(ignored_credentials(self._folder, sorted(unsearched)))
        for path in paths:
            content = path.read_bytes()
            has_key = holds_key(content.decode(errors="replace"), self._settings)
            if has_key and path.suffix == ".py":
                raise UsageError(f"{path} holds your model's key. Remove the key from it.")
            if has_key or (path in credentials and path.suffix != ".py"):
                self.left_out.append(path)
                continue
            self.files[self._name(path)] = content
            if path.stat().st_mode & 0o100:
                self.programs.add(self._name(path))

    def _is_skipped(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if real in self._grants:
            self.granted[self._name(path)] = self._grants.index(real)
            return True
        judged = [path]
        if path.is_symlink():  # it may lead into something private
            judged += [
                each for each in (real, *real.parents) if not self._real.is_relative_to(each)
            ]
        if self._real.is_relative_to(real) or any(map(self._is_private, judged)):
            self.left_out.append(path)
            return True
        return False

    def _is_private(self, path: Path) -> bool:
        if any(fnmatch.fnmatchcase(path.name, pattern) for pattern in _NEVER):
            return True
        if Path(os.path.realpath(path)) in self._private:
            return True
        return bool(_kind_of(path)) if path.is_dir() else _holds_answers(path)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def _too_large(self, limit: str, shares: Counter[str]) -> UsageError:
        largest = self._folder / shares.most_common(1)[0][0]
        return UsageError(
            f"The miner {self._folder} has more than {limit}, most of it in {largest}.",
            remedy=f"Name the folder of its code alone, or give {_options.READ.flag} {largest}, "
            "which lets the miner read that in place, without a copy.",
        )


def _kind_of(folder: Path) -> str | None:
    """What the folder is in words, if that is something that no miner may see."""

    def has(*names: str) -> bool:
        return any(os.path.lexists(folder / name) for name in names)

    if has(layout.RECORD) and has(*_BESIDE_A_RECORD):
        return "a run's folder"
    return next((kind for kind, names in _MARKS.items() if has(*names)), None)


def _holds_answers(path: Path) -> bool:
    """Whether it is a list of tasks or results. Parquet names its columns at its end."""
    if path.suffix not in _FILES_OF_ROWS or not path.is_file():
        return False
    with path.open("rb") as file:
        sample = file.read(_BYTES_SAMPLED)
        file.seek(max(path.stat().st_size - _BYTES_SAMPLED, len(sample)))
        sample += file.read()
    return b"instance_id" in sample and any(name in sample for name in _COLUMNS_OF_ANSWERS)


def _printed_to() -> Iterator[Path]:
    """As in `> out.txt`. That file changes at every start, and would refuse every resume."""
    for descriptor in (1, 2):
        with suppress(OSError):
            yield Path(f"/proc/self/fd/{descriptor}").readlink()
