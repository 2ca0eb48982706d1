"""The user's context-engine plugin folder. It is only ever read."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench import Settings, UsageError
from soma_bench.files import read_json
from soma_bench_openclaw._options import DISABLE_PLUGIN, PLUGIN_ENABLED, PLUGIN_PATH
from soma_bench_openclaw._state import STATE_FOLDER

VENV = ".soma-openclaw-venv"
# A `.env` may hold the key. The rest is what earlier runs and tools have left.
_LEFT_OUT = (".env", ".env.*", ".git", ".venv", VENV, "__pycache__", ".*_cache")
_LEFT_OUT_AT_TOP = ("logs", "outputs", STATE_FOLDER)
_MARKS = ("run.json", "pyvenv.cfg")  # of a run's folder and a Python environment, by any name


@frozen
class EngineFolder:
    path: Path
    name: str
    entry: str
    files: tuple[Path, ...]
    """Relative to `path`."""
    sha256: str

    @classmethod
    def of(cls, settings: Settings) -> EngineFolder | None:
        if not (path := _chosen(settings)):
            return None
        origin = settings.origin(PLUGIN_PATH)
        manifest = path / "openclaw.plugin.json"
        if not manifest.is_file():
            what = f"has no {manifest.name}" if path.is_dir() else "is not a folder"
            raise UsageError(
                f"{origin} is {path}, which {what}. Name a context-engine plugin's folder, or "
                "add --openclaw-disable-plugin."
            )
        name = _object(manifest).get("id")
        if not isinstance(name, str) or not name:
            raise UsageError(f'{manifest}: expected an "id", such as "soma-miner"')
        try:
            files = tuple(file.relative_to(path) for file in _files(path, top=True))
            return cls(path, name, _entry(path), files, _sha256(path, files))
        except OSError as error:
            raise UsageError(f"{error.filename}: cannot be read: {error.strerror}") from None

    def copy_to(self, target: Path) -> None:
        """Readable by anyone, as a sandbox's user may be."""
        try:
            for file in self.files:
                (target / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.path / file, target / file)
        except OSError as error:
            raise UsageError(f"Could not copy the plugin {self.path}: {error}") from None
        for each in (target, *target.rglob("*")):
            each.chmod(0o755 if each.stat().st_mode & 0o100 else 0o644)


def _chosen(settings: Settings) -> Path | None:
    """Flags come before variables, whichever way they point."""
    path, enabled = settings[PLUGIN_PATH], settings[PLUGIN_ENABLED]
    if settings[DISABLE_PLUGIN]:
        return None
    if enabled is False and settings.origin(PLUGIN_PATH) != PLUGIN_PATH.flag:
        return None
    if enabled and not path:
        raise UsageError(f"{settings.origin(PLUGIN_ENABLED)} is on, so give {PLUGIN_PATH.flag}.")
    return path


def _files(folder: Path, *, top: bool = False) -> Iterator[Path]:
    """Links are followed, since a sandbox could not."""
    patterns = _LEFT_OUT + (_LEFT_OUT_AT_TOP if top else ())
    for path in sorted(folder.iterdir()):
        if any(fnmatchcase(path.name, pattern) for pattern in patterns):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any((path / mark).exists() for mark in _MARKS):
            loops = folder.resolve().is_relative_to(path.resolve())
            yield from () if loops else _files(path)


def _sha256(folder: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with (folder / file).open("rb") as content:
            digest.update(bytes(file) + b"\0" + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _entry(folder: Path) -> str:
    package, entry = folder / "package.json", "index.js"
    match _object(package) if package.is_file() else {}:
        case {"openclaw": {"extensions": [str(first), *_]}}:
            entry = first
    if not (folder / entry).is_file():
        raise UsageError(f"The plugin {folder} has no {entry}. Add it, or build the plugin first.")
    return entry


def _object(path: Path) -> dict[str, Any]:
    if isinstance(value := read_json(path), dict):
        return value
    raise UsageError(f"{path}: expected a JSON object")
