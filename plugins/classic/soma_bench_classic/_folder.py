"""Running into a folder that was used before. Nothing in it is ever deleted."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

from soma_bench import Plan, Run, Task, load_run, locked
from soma_bench.files import dumps, loads, write_atomically
from soma_bench.own_files import OwnFiles
from soma_bench_classic._variables import say

OUTPUT = "output.jsonl"
_UNDER_WAY = "repetitions.json"
# By name, because the folder may also hold the user's own files. The record moves last, so that
# a move that is cut short still leaves a folder that is known to be used.
_A_RUNS_FILES = (
    "instances",
    "openclaw-gateway-state*",
    "copilot-trajectory-*.jsonl",
    "predictions.jsonl",
    "predictions.*@*.jsonl",
    "evaluation-summary.json",
    "superseded.jsonl",
    "spend.jsonl",
    "run-plan.json",
    "image-plan.json",
    _UNDER_WAY,
    OUTPUT,
    "run.json",
)


def earlier_run(folder: Path) -> Run | None:
    return load_run(folder) if (folder / OUTPUT).is_file() else None


def is_used(folder: Path) -> bool:
    has_rows = (folder / OUTPUT).is_file() and (folder / OUTPUT).stat().st_size > 0
    return has_rows or (folder / "run.json").exists() or any(folder.glob("instances/*/*/*"))


def set_aside(folder: Path) -> None:
    """Move the folder's run, if it has one, to `earlier/<n>`."""
    with locked(folder):
        if not is_used(folder):
            return
        target = _new_earlier_folder(folder)
        for kept in (*folder.glob("benchmark-manifest.jsonl"), *_miner_copies(folder)):
            copy = target / kept.relative_to(folder)  # either may be this very run's input
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(kept, copy)
        for pattern in _A_RUNS_FILES:
            for path in list(folder.glob(pattern)):
                path.rename(target / path.name)
    say(f"The earlier run was moved to {target}.")


def write_named(path: Path, content: bytes) -> None:
    """For a file that callers find by its name. One that we did not write is kept in `earlier/`."""
    own_files = OwnFiles(path.parent)
    if path.is_file() and not own_files.holds(path) and path.read_bytes() != content:
        kept = path.rename(_new_earlier_folder(path.parent) / path.name)
        say(f"{path} was not as we wrote it, and was moved to {kept}.")
    own_files.write(path.name, content)


def next_repetitions(earlier: Run, tasks: Sequence[Task], arm: str) -> list[int]:
    """Each task's next repetition; after an unfinished run, the one that was under way."""
    done = {result.key for result in earlier.iter_results() if not result.set_aside_for}
    noted = earlier.folder / _UNDER_WAY
    under_way: dict[str, int] = {}
    if earlier.halted:  # a folder's first run notes nothing, since its repetitions are all 1
        first = dict.fromkeys(earlier.record["tasks"], 1)
        under_way = loads(noted.read_bytes()) if noted.exists() else first

    def first_free(name: str) -> int:
        return next(n for n in itertools.count(1) if (name, arm, n) not in done)

    names = [task.benchmark_id for task in tasks]
    numbers = under_way | {name: first_free(name) for name in names if name not in under_way}
    with locked(earlier.folder):
        write_atomically(noted, dumps(numbers))
    return [numbers[name] for name in names]


def put_in_order(plan: Plan) -> None:
    """Rows are written as attempts end, but parsers pair them with the manifest's by position."""
    rank: dict[object, int] = {attempt.key: index for index, attempt in enumerate(plan.attempts)}

    def place(line: bytes) -> int:
        row = loads(line) if line.strip() else {}
        return rank.get((row.get("benchmark_id"), row.get("arm"), row.get("repetition")), -1)

    with locked(plan.folder):
        with (plan.folder / OUTPUT).open("rb") as file:
            lines = file.readlines()
        if (ordered := sorted(lines, key=place)) != lines:
            write_atomically(plan.folder / OUTPUT, ordered, private=True)


def _new_earlier_folder(folder: Path) -> Path:
    taken = (int(path.name) for path in folder.glob("earlier/*") if path.name.isdecimal())
    target = folder / "earlier" / str(max(taken, default=0) + 1)
    target.mkdir(0o700, parents=True)
    return target


def _miner_copies(folder: Path) -> list[Path]:
    arms = {path.name.partition("@")[0].rpartition("+")[2] for path in folder.glob("instances/*/*")}
    return [path for path in folder.glob("miners/*.py") if path.stem in arms]
