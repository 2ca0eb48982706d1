"""Where `soma-bench compare` writes: never into a task's folder, nor over a file of the user's."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from soma_bench import Settings, UsageError, options
from soma_bench.files import safe_name, write_atomically
from soma_bench.host import data_dir
from soma_bench_manifests._manifest import Manifest
from soma_bench_manifests._options import ARTIFACTS, OUTPUT, RUN_DIR

_MARK_OF_A_REPORT = re.compile(b'"(scorecard|comparison_preflight)"')


def default_run_folder(manifest: Manifest, settings: Settings) -> Path:
    """On a source's tasks the same command resumes, as with `run`.

    Otherwise it is new each time, since a command can change in ways that no hash would show.
    """
    stem = safe_name(manifest.path.stem)
    if manifest.source and not any(target.command for target in manifest.targets):
        paths = filter(None, [manifest.path, settings[options.TASKS]])
        inputs = [*map(os.path.relpath, paths), settings[options.BENCHMARK]]
        digest = hashlib.sha256(ascii(inputs).encode()).hexdigest()
        return Path("outputs", f"{stem}-{digest[:6]}").absolute()
    name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    folder = Path("outputs", name).absolute()
    if manifest.task_holding(folder):
        return data_dir(settings) / "comparisons" / name
    return folder


def check(manifest: Manifest, settings: Settings) -> None:
    """Refuse a place that must not be written to. It creates nothing, so a dry run may call it."""
    for option in (ARTIFACTS, RUN_DIR):
        path = settings[option]
        task = manifest.task_holding(path) if path else None
        if task:
            raise UsageError(
                f"{option.flag} {path} is inside the folder of the task {task.id}, where later "
                "attempts would see it. Name a place outside every task's folder."
            )
    if output := settings[OUTPUT]:
        _check_output(output, manifest)


def prepare(settings: Settings) -> None:
    """Make the folders now, so that one which cannot be written to is found before any spending."""
    if artifacts := settings[ARTIFACTS]:
        _make_writable(artifacts)
    if output := settings[OUTPUT]:
        _make_writable(output.parent)


def emit(report: dict[str, Any], settings: Settings) -> None:
    """Print the JSON, and write it to `--output`."""
    text = json.dumps(report, indent=2) + "\n"  # unlike `dumps` in ASCII, which suits any terminal
    if output := settings[OUTPUT]:
        _make_writable(output.parent)
        write_atomically(output, text.encode())
    print(text, end="", flush=True)


def _check_output(output: Path, manifest: Manifest) -> None:
    if output.is_dir() or output.resolve() == manifest.path.resolve():
        raise UsageError(
            f"{OUTPUT.flag} {output} is a folder or the manifest itself. Name another file."
        )
    earlier = output.read_bytes() if output.is_file() else b""
    if earlier.strip() and not _MARK_OF_A_REPORT.search(earlier):
        raise UsageError(f"{OUTPUT.flag} {output} exists and is not a report. Name another file.")


def _make_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"{folder} cannot be written to: {error.strerror}.") from None
