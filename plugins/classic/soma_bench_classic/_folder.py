"""The classic commands' folder, and running into one that was used before. Nothing is deleted."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

import soma_bench_openclaw as openclaw
from soma_bench import Plan, Result, Run, Task, layout, load_run, locked
from soma_bench.files import dumps, loads, safe_name, write_atomically
from soma_bench.own_files import OwnFiles
from soma_bench_classic._options import WITH_A_MINER
from soma_bench_classic._printing import say

MANIFEST = "benchmark-manifest.jsonl"
IMAGE_PLAN = "image-plan.json"
RUN_PLAN = "run-plan.json"
MINER = "copilot-miner/base_miner.py"
"""Where the SOMA network's service puts the miner before it starts us."""
_TRAJECTORY = "{}-trajectory-{}.jsonl"
_UNDER_WAY = "repetitions.json"
# By name, because the folder may also hold the user's own files. The record moves last, so that
# a move that is cut short still leaves a folder that is known to be used.
_MOVED_ASIDE = (
    layout.ATTEMPTS,
    f"{openclaw.STATE_FOLDER}*",
    *(_TRAJECTORY.format(backend, "*") for backend in WITH_A_MINER),
    layout.PREDICTIONS,
    layout.NAMED_PREDICTIONS,
    layout.SUMMARY,
    layout.SUPERSEDED,
    layout.SPEND,
    RUN_PLAN,
    IMAGE_PLAN,
    _UNDER_WAY,
    layout.OUTPUT,
    layout.RECORD,
)
# These also stay where they are, since either may be the next run's input.
_COPIED_ASIDE = (MANIFEST, f"{layout.MINERS}/**/*")


def trajectory_of(backend: str, instance_id: str) -> str:
    """The name of the copy of the agent's events, in the run's top folder."""
    return _TRAJECTORY.format(backend, safe_name(instance_id.replace("/", "_")))


def earlier_run(folder: Path) -> Run | None:
    """The run that the folder holds, if any."""
    return load_run(folder) if (folder / layout.OUTPUT).is_file() else None


def set_aside(folder: Path) -> None:
    """Move the folder's run, if it has one, to `earlier/<n>`."""
    with locked(folder):
        if not _is_used(folder):
            return
        target = _new_earlier_folder(folder)
        for path in filter(Path.is_file, _matching(folder, _COPIED_ASIDE)):
            copy = target / path.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        for path in _matching(folder, _MOVED_ASIDE):
            path.rename(target / path.name)
    say(f"The earlier run was moved to {target}.")


def write_named(path: Path, content: bytes) -> None:
    """For a file that callers find by its name. One that we did not write is kept in `earlier/`."""
    own_files = OwnFiles(path.parent)
    if path.is_file() and not own_files.holds(path) and path.read_bytes() != content:
        kept = path.rename(_new_earlier_folder(path.parent) / path.name)
        say(f"{path} was not as we wrote it, and was moved to {kept}.")
    own_files.write(path.name, content)


def next_repetitions(earlier: Run, tasks: Sequence[Task], arm: str) -> dict[str, int]:
    """Each task's next repetition; after an unfinished run, the one that was under way.

    They are noted in the folder, since rows alone cannot tell an interrupted command's finished
    attempts from those of the command before it.
    """
    done = {result.key for result in earlier.iter_results() if not result.set_aside_for}
    numbers = _under_way(earlier)
    for name in (task.benchmark_id for task in tasks):
        if name not in numbers:
            numbers[name] = next(n for n in itertools.count(1) if (name, arm, n) not in done)
    with locked(earlier.folder):
        write_atomically(earlier.folder / _UNDER_WAY, dumps(numbers))
    return numbers


def put_in_order(plan: Plan) -> None:
    """Rows are written as attempts end, but parsers pair them with the manifest's by position."""
    places = {attempt.key: index for index, attempt in enumerate(plan.attempts)}
    before_all = -1  # the rows of earlier commands, which keep their order

    def place(line: bytes) -> int:
        if not line.strip():
            return before_all
        return places.get(Result.from_row(loads(line)).key, before_all)

    output = plan.folder / layout.OUTPUT
    with locked(plan.folder):
        with output.open("rb") as file:
            lines = file.readlines()
        ordered = sorted(lines, key=place)
        if ordered != lines:
            write_atomically(output, ordered, private=True)


def _is_used(folder: Path) -> bool:
    output = folder / layout.OUTPUT
    has_rows = output.is_file() and output.stat().st_size > 0
    has_attempts = any(folder.glob(f"{layout.ATTEMPTS}/*/*/*"))
    return has_rows or has_attempts or (folder / layout.RECORD).exists()


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern)]


def _under_way(earlier: Run) -> dict[str, int]:
    if not earlier.halted:
        return {}
    noted = earlier.folder / _UNDER_WAY
    if noted.exists():
        return dict(loads(noted.read_bytes()))
    return dict.fromkeys(earlier.setup.tasks, 1)  # a folder's first command notes nothing


def _new_earlier_folder(folder: Path) -> Path:
    target = layout.next_earlier_folder(folder)
    target.mkdir(0o700, parents=True)
    return target
