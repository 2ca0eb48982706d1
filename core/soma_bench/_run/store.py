"""A run's folder, opened for writing: what is done already, and each result exactly once."""

from __future__ import annotations

import contextlib
import os
import platform
import threading
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from attrs import evolve

import soma_bench
from soma_bench import options
from soma_bench._model.errors import FolderConflict, UsageError
from soma_bench._model.registry import Registry
from soma_bench._model.results import Result, Usage
from soma_bench._model.row_format import FORMAT_VERSION, usage_to_json
from soma_bench._model.tasks import Attempt
from soma_bench._run import service
from soma_bench._run.attempt_files import AttemptFiles
from soma_bench._run.controls import overruled
from soma_bench._run.identity import arm_changes
from soma_bench._run.journal import Journal
from soma_bench._run.plan import Plan
from soma_bench._run.predictions import write_predictions
from soma_bench._run.spending import Key, Spending
from soma_bench._run.stored import OUTPUT, RECORD, Run, read_record
from soma_bench._run.survey import Survey, is_paid_for, stored_results
from soma_bench.files import Problems, dumps, safe_name, write_atomically
from soma_bench.own_files import OwnFiles

SUPERSEDED = "superseded.jsonl"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a run's folder, as a run does. The lock is the file `.lock`, which must stay."""
    from filelock import FileLock, Timeout

    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder that also holds the user's files keeps its mode. Each of ours is private.
            if not any(folder.iterdir()) and folder.stat().st_uid == os.getuid():
                folder.chmod(0o700)
            stack.enter_context(FileLock(folder / ".lock", timeout=0, mode=0o600))
        except Timeout:
            remedy = "Wait for it to end, or choose another --output-dir."
            raise UsageError(f"Another run is using {folder}. {remedy}") from None
        except OSError as error:
            remedy = "Free some space, or choose another --output-dir."
            raise UsageError(f"Cannot write to {folder}: {error.strerror}. {remedy}") from error
        yield


class Store:
    """It is also the run's `Ledger`."""

    def __init__(self, registry: Registry, plan: Plan, description: Mapping[str, Any]) -> None:
        self._plan = plan
        self._description = description
        self._output = Journal(plan.folder / OUTPUT)
        self._record = read_record(plan.folder)
        self.redactor = plan.redactor(registry)
        if self._record:
            self._record["arms"] = self.redactor.hashing().value(self._record["arms"])
        else:
            _refuse_users_files(plan.folder)
        self._record_lock = threading.Lock()
        self.spending = Spending(plan.folder, plan.settings[options.MAX_COST])
        self._survey = Survey(
            plan, self._output, self._record, budget_is_spent=self.spending.exhausted
        )
        self._images = self._record.get("images", {}) | self._survey.images
        self.already_resolved = self._survey.resolved
        self.cut_by_budget = self._survey.cut_by_budget
        self.pending = self._survey.pending
        self.task_count = len({attempt.task.benchmark_id for attempt in plan.attempts})
        self.refused_among_served = self._survey.refused_among_served
        waiting = [a.key for a in self.pending if a.patch is None and self.is_paid_for(a)]
        keys_in_use = self._survey.done | set(waiting)
        self._in_use = self._arms_in_use(keys_in_use)
        self._refuse_changes(keys_in_use)
        self._arms = self._with_shared_service(registry)

    @property
    def recorded_images(self) -> list[str]:
        """For `options.RECORDED_IMAGES`."""
        return [f"{name}={image}" for name, image in self._survey.images.items() if image]

    def warnings(self) -> Iterator[str]:
        """How this plan's arms differ from the folder's others."""
        earlier_model = self._record.get("model") if self._survey.done else None
        if earlier_model not in (None, self._description["model"]):
            yield f"This folder's other arms ran on {earlier_model}."
        for name, earlier in self._in_use.items():
            if any(
                service.hosts_differ(earlier["host"], arm["host"]) for arm in self._arms.values()
            ):
                yield f"The arm {name} was served by {earlier['host']}."

    def admit(self, key: Key) -> bool:
        return self.spending.admit(key)

    def charge(self, key: Key, usage: Usage) -> None:
        self.spending.charge(key, usage)

    def pin(self, key: Key, host: str | None) -> str | None:
        with self._record_lock:
            arms = self._record["arms"]
            own = arms[key[1]]
            if host and not own["host"]:
                for arm in arms.values():
                    if arm.get("model") == own["model"] and not arm.get("host"):
                        arm["host"] = host
                self._save_record()
            pinned: str | None = own["host"]
            return pinned

    def begin(self, run_id: str) -> None:
        """Commit the folder to this plan. Until now, a refusal leaves it as it was."""
        own_files = OwnFiles(self._plan.folder)
        for name in ("instances", "miners") if self._has_miner() else ("instances",):
            (self._plan.folder / name).mkdir(mode=0o700, exist_ok=True)
        arms = dict(self._record.get("arms", {})) | self._in_use
        for name, entry in self._arms.items():
            old = arms.get(name, {})
            arms[name] = entry | {
                "repetitions": max(entry["repetitions"], old.get("repetitions", 0)),
                "grading": old.get("grading", {}) | entry["grading"],
            }
        start = {
            "run_id": run_id,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "soma_bench": soma_bench.__version__,
            "python": platform.python_version(),
            "system": platform.platform(terse=True),
            "attempts": len(self.pending),
            "redo": list(self._plan.settings[options.REDO]),
        } | {name: self._description[name] for name in ("executor", "concurrency")}
        self._record |= {
            "format_version": FORMAT_VERSION,
            "model": self._description["model"],
            "arms": arms,
            "source": self._record.get("source") or self._description["source"],
            "hints": self._description["hints"],
            "only_the_first": self._only_the_first(),
            "tasks": self._record.get("tasks", {}) | self._description["tasks"],
            "task_files": self._record.get("task_files", {}) | self._description["task_files"],
            "starts": [*self._record.get("starts", ()), start],
            "halted": "The run is still going, or was killed.",
            "total_spent": None,
        }
        self._save_record()
        for arm in {attempt.arm.name: attempt.arm for attempt in self.pending}.values():
            if arm.miner:
                source = self.redactor.data(arm.miner.source)
                own_files.write(f"miners/{safe_name(arm.name)}.py", source)
        for attempt in self._survey.starting_over:
            AttemptFiles(self._plan.folder, attempt).start_afresh()
        self._set_aside(self._survey.superseded_lines)

    def complete(self, result: Result) -> Result:
        """Add what only the whole run knows."""
        task = self._description["tasks"][result.benchmark_id]
        if files := self._description["task_files"].get(result.benchmark_id):
            result = evolve(result, metadata={**result.metadata, "task_files_sha256": files})
        return evolve(result, task_sha256=task, earlier_usage=self.spending.before(result))

    def add(self, result: Result) -> None:
        self._output.append(self.redactor.result(result).to_row(), durable=True)
        self._images |= result.images
        self.cut_by_budget += result.set_aside_for == "run_budget"

    def take_back(self, corrected: Sequence[Result]) -> None:
        """Store these in place of their attempts' rows. A resume runs their agents again."""
        attempts = {attempt.key: attempt for attempt in self.pending}
        for result in corrected:
            AttemptFiles(self._plan.folder, attempts[result.key]).forget_checkpoint()
        self._replace_rows(corrected)

    def _replace_rows(self, corrected: Sequence[Result]) -> None:
        keys = {result.key for result in corrected}
        self._set_aside({line for line, row in stored_results(self._output) if row.key in keys})
        for result in corrected:
            self.add(result)

    def finish(self, halted: str | None) -> Run:
        spent = usage_to_json(self.spending.total())
        self._record |= {
            "halted": self.redactor.value(halted),
            "total_spent": spent,
            "images": self._images,
        }
        run = Run(self._output.path, self._record)
        try:
            self._save_record()
            if losses := overruled(result for _, result in stored_results(self._output)):
                self._replace_rows(losses)
            own_files = OwnFiles(run.folder)
            own_files.write("evaluation-summary.json", _pretty(run.summary()))
            write_predictions(own_files, run.iter_results(), self._record["arms"])
        except OSError as error:
            self._record["halted"] = halted or f"The summary could not be written: {error}"
        return run

    def is_paid_for(self, attempt: Attempt) -> bool:
        return is_paid_for(self._plan, attempt)

    def _has_miner(self) -> bool:
        return any(attempt.arm.miner for attempt in self.pending)

    def _only_the_first(self) -> int | None:
        """The N of `--limit`, until a plan without it covers all of the folder's tasks."""
        covers_all = self._record.get("tasks", {}).keys() <= self._description["tasks"].keys()
        limit: int | None = self._description["only_the_first"]
        return limit if covers_all else self._record.get("only_the_first")

    def _arms_in_use(self, keys: set[Key]) -> dict[str, dict[str, Any]]:
        """The entries of `run.json` for the arms that have results."""
        names = {arm for _, arm, _ in keys}
        arms = {name: arm for name, arm in self._record.get("arms", {}).items() if name in names}
        for name, arm in arms.items():
            if "host" not in arm:
                sample = self._survey.samples.get(name, ())
                arms[name] = arm | {"host": service.host_that_served(self._plan.folder, sample)}
        return arms

    def _with_shared_service(self, registry: Registry) -> dict[str, dict[str, Any]]:
        """The plan's arms with what they share. The pending attempts are told of it too."""
        shared = service.SharedService(registry, self._plan.settings, self._in_use)
        described, told = {}, {}
        for name, arm in {each.arm.name: each.arm for each in self._plan.attempts}.items():
            described[name] = shared.completed(arm, self._description["arms"][name])
            told[name] = service.told(arm, described[name])
        self.pending = [evolve(each, arm=told[each.arm.name]) for each in self.pending]
        return described

    def _refuse_changes(self, in_use: set[Key]) -> None:
        problems = Problems()
        for name in sorted(self._in_use.keys() & self._description["arms"].keys()):
            old, new = self._in_use[name], self._description["arms"][name]
            for change in arm_changes(old, new, name in self._survey.graded_arms):
                problems.add(f"arm {name}", change)
            if service.hosts_differ(old["host"], new["host"]):
                change = f"its host was {old['host']!r} and is now {new['host']!r}"
                problems.add(f"arm {name}", f"{change} (`--provider any` lets it go on anywhere)")
        for name in sorted({task for task, _, _ in in_use} & self._description["tasks"].keys()):
            files = self._description["task_files"].get(name)
            same_files = self._record.get("task_files", {}).get(name, files) == files
            if (
                self._record["tasks"].get(name) != self._description["tasks"][name]
                or not same_files
            ):
                problems.add(f"task {name}", "its text, files, image or tests have changed")
        try:
            problems.raise_if_any()
        except UsageError as error:
            raise FolderConflict(
                f"{self._plan.folder} holds results that were made differently; {error}\n"
                "Go back to those settings to resume, or choose another --output-dir."
            ) from None

    def _set_aside(self, numbers: set[int]) -> None:
        """Move the rows on these lines to `superseded.jsonl`."""
        if not numbers:
            return

        def lines(superseded: bool) -> Iterator[bytes]:
            with self._output.path.open("rb") as file:
                yield from (text for n, text in enumerate(file, 1) if (n in numbers) == superseded)

        (self._plan.folder / SUPERSEDED).touch(0o600)
        with (self._plan.folder / SUPERSEDED).open("ab") as aside:
            aside.writelines(lines(superseded=True))
        write_atomically(self._output.path, lines(superseded=False), private=True)

    def _save_record(self) -> None:
        write_atomically(self._plan.folder / RECORD, _pretty(self._record), private=True)


def _refuse_users_files(folder: Path) -> None:
    """In a folder that holds no run, a file with the name of one of ours is somebody else's."""
    names = (OUTPUT, SUPERSEDED, "spend.jsonl", "predictions.jsonl", "evaluation-summary.json")
    taken = [path for name in names if (path := folder / name).exists() and path.stat().st_size]
    taken += [path for path in folder.glob("instances/*/*") if path.is_dir()][:1]
    if taken:
        raise FolderConflict(
            f"{taken[0]} is there already, but {RECORD} is not, so this run cannot add to it. "
            f"Choose another --output-dir, or restore {RECORD} if that was a run of yours."
        )


def _pretty(value: object) -> bytes:
    return dumps(value, indent=True) + b"\n"
