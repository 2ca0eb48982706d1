"""The user's context-engine plugin folder. It is only ever read."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench import Settings, UsageError, layout
from soma_bench.files import file_sha256, read_json
from soma_bench_openclaw._options import DISABLE_PLUGIN, PLUGIN_ENABLED, PLUGIN_PATH
from soma_bench_openclaw._state import STATE_FOLDER

# A `.env` may hold the key. The rest is what earlier runs and tools have left.
_LEFT_OUT = (".env", ".env.*", ".git", ".venv", ".soma-openclaw-venv", "__pycache__", ".*_cache")
_LEFT_OUT_AT_TOP = ("logs", "outputs", STATE_FOLDER)
_MARKS = (layout.RECORD, "pyvenv.cfg")  # of a run's folder and a Python environment, by any name


@frozen
class EngineFolder:
    """The plugin as it was when the run began."""

    path: Path
    name: str
    entry: str
    """The JavaScript file that registers the engine."""
    files: tuple[Path, ...]
    """Relative to `path`."""
    sha256: str

    @classmethod
    def of(cls, settings: Settings) -> EngineFolder | None:
        """The plugin that the settings switch on, if any."""
        path = _chosen(settings)
        if path is None:
            return None
        origin = settings.origin(PLUGIN_PATH)
        manifest = path / "openclaw.plugin.json"
        if not manifest.is_file():
            what = f"has no {manifest.name}" if path.is_dir() else "is not a folder"
            raise UsageError(
                f"{origin} is {path}, which {what}. Name a context-engine plugin's folder, or "
                f"add {DISABLE_PLUGIN.flag}."
            )
        name = _object(manifest).get("id")
        if not isinstance(name, str) or not name:
            raise UsageError('expected an "id", such as "soma-miner"', where=manifest)
        try:
            files = tuple(file.relative_to(path) for file in _files(path, top=True))
            return cls(path, name, _entry(path), files, _sha256(path, files))
        except OSError as error:
            raise UsageError(f"cannot be read: {error.strerror}", where=error.filename) from None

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
    path = settings[PLUGIN_PATH]
    enabled = settings[PLUGIN_ENABLED]
    if settings[DISABLE_PLUGIN]:
        return None
    if enabled is False:
        is_off_by_flag = settings.origin(PLUGIN_ENABLED) == PLUGIN_ENABLED.flag
        is_named_by_flag = settings.origin(PLUGIN_PATH) == PLUGIN_PATH.flag
        if is_off_by_flag or not is_named_by_flag:
            return None
    if enabled and not path:
        raise UsageError(f"{settings.origin(PLUGIN_ENABLED)} is on, so give {PLUGIN_PATH.flag}.")
    return path


def _files(folder: Path, *, top: bool = False) -> Iterator[Path]:
    """Links are followed, since a sandbox could not."""
    patterns = list(_LEFT_OUT)
    if top:
        patterns += _LEFT_OUT_AT_TOP
    for path in sorted(folder.iterdir()):
        if any(fnmatchcase(path.name, pattern) for pattern in patterns):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any((path / mark).exists() for mark in _MARKS):
            leads_back_up = folder.resolve().is_relative_to(path.resolve())
            if not leads_back_up:
                yield from _files(path)


def _sha256(folder: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(bytes(file) + b"\0" + bytes.fromhex(file_sha256(folder / file)))
    return digest.hexdigest()


def _entry(folder: Path) -> str:
    entry = "index.js"
    package = folder / "package.json"
    if package.is_file():
        match _object(package):
            case {"openclaw": {"extensions": [str(first), *_]}}:
                entry = first
    if not (folder / entry).is_file():
        raise UsageError(f"The plugin {folder} has no {entry}. Add it, or build the plugin first.")
    return entry


def _object(path: Path) -> dict[str, Any]:
    value = read_json(path)
    if not isinstance(value, dict):
        raise UsageError("expected a JSON object", where=path)
    return value
