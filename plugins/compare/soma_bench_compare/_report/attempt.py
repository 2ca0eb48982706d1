"""What the report shows of one attempt."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import frozen

from soma_bench import Result, Run, UsageError
from soma_bench.files import dumps
from soma_bench.scores import is_scored
from soma_bench_compare import _figures as spell
from soma_bench_compare._report.calls import LONGEST_TEXT, Story, clipped

MANY_ATTEMPTS = 400
_LONGEST_PATCH = 200_000
_MOST_EVIDENCE_FILES = 8

STATES = {
    "solved": "Solved",
    "unsolved": "Not solved",
    "failed": "Not solved, and the agent, miner or a budget failed",
    "scored": "Scored",
    "unjudged": "No verdict",
}


@frozen
class Detail:
    json: bytes
    """Safe inside a script element."""
    context_sizes: list[int]
    """Prompt tokens of each call that reported them."""


def state_of(result: Result) -> str:
    solved = result.solved
    if solved is None:
        return "scored" if is_scored(result) else "unjudged"
    return "solved" if solved else "failed" if result.failure else "unsolved"


def details(rows: Sequence[tuple[Run, Result]]) -> Iterator[Detail]:
    """In order. Many attempts are read on several cores, if forking is safe."""
    results, folders = [result for _, result in rows], [_folder(*row) for row in rows]
    if len(rows) < MANY_ATTEMPTS or sys.platform != "linux" or threading.active_count() > 1:
        yield from map(_detail, results, folders)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    workers = min(len(os.sched_getaffinity(0)), 8)
    pool = ProcessPoolExecutor(workers, get_context("fork"), _start_worker)
    try:
        yield from pool.map(_detail, results, folders, chunksize=8)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    gc.freeze()  # or each collection would walk, and so copy, all of the parent's rows


def _folder(run: Run, result: Result) -> Path | None:
    folder = run.attempt_folder(result).resolve()
    return folder if folder.is_dir() and folder.is_relative_to(run.folder.resolve()) else None


def _detail(result: Result, folder: Path | None) -> Detail:
    story, warnings = Story(), list(result.warnings)
    if folder is None:
        warnings.append("This attempt's folder is not beside its results: only its row is shown.")
    else:
        try:
            story.read(folder)
        except (UsageError, OSError) as error:
            warnings.append(str(error))
    evaluation, failure, usage = result.evaluation, result.failure, result.usage
    data = {
        "folder": result.attempt_dir,
        "failure": failure and f"{failure.kind} failure ({failure.phase}): {failure.message}",
        "warnings": warnings,
        "facts": [
            ["Cost", spell.dollars(usage.cost)],
            ["Tokens", spell.whole(usage.total_tokens)],
            ["From cache", spell.whole(usage.cache_read_tokens)],
            ["Calls", spell.whole(usage.calls)],
            ["Agent time", spell.duration(result.seconds.get("run"))],
        ],
        "miner": result.compression.miner,
        "calls": story.calls,
        "changes": story.changes,
        "prompt": folder and _text(folder / "prompt.txt"),
        "patch": folder and _text(folder / "patch-eval" / "agent.patch", _LONGEST_PATCH),
        "grading": ": ".join(filter(None, [evaluation.status, evaluation.reason])),
        "findings": clipped(dumps(dict(evaluation.details), indent=True).decode()),
        "evidence": _files(_evidence(folder)),
        "logs": _files([folder / "stdout.log", folder / "stderr.log"] if folder else []),
    }
    sizes = [call["prompt"] for call in story.calls if call["prompt"] is not None]
    return Detail(dumps(data).replace(b"<", b"\\u003c"), sizes)


def _evidence(folder: Path | None) -> list[Path]:
    if folder is None or not (folder / "patch-eval").is_dir():
        return []
    found = sorted((folder / "patch-eval").iterdir())
    return [path for path in found if ".patch" not in path.name][:_MOST_EVIDENCE_FILES]


def _files(paths: list[Path]) -> list[tuple[str, str]]:
    return [(path.name, text) for path in paths if (text := _text(path))]


def _text(path: Path, limit: int = LONGEST_TEXT) -> str | None:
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
            gap = f"\n[{size - limit:,} bytes left out here; the attempt's folder has them]\n"
            return (head + gap.encode() + file.read()).decode(errors="replace")
    except OSError:
        return None
