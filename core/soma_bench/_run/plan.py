"""What a run will do, checked before anything is started."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from soma_bench import options
from soma_bench._model.errors import UsageError
from soma_bench._model.registry import Registry
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import BASELINE, Arm, Attempt, Task
from soma_bench._proxy.upstream import listen_address
from soma_bench._run.folder_choice import choose_folder, folder_name
from soma_bench._run.identity import describe_arm, overlooked_sha256, task_sha256
from soma_bench.files import Problems
from soma_bench.redaction import Redactor

UNKNOWN_USAGE = "unknown-usage"
"""To `--redo`: every attempt with a call that reported no usage."""


def _absolute(path: str | Path) -> Path:
    return Path(path).absolute()


@frozen
class Plan:
    attempts: Sequence[Attempt] = field(repr=False)
    """In the order that they start."""
    settings: Settings
    folder: Path = field(converter=_absolute)
    source: str = ""
    """Where the tasks come from, in words."""

    @classmethod
    def of(
        cls,
        registry: Registry,
        settings: Settings,
        *,
        tasks: Sequence[Task] | None = None,
        arms: Sequence[Arm] | None = None,
    ) -> Plan:
        """Every task x arm x repetition. Tasks and arms come from the settings unless given.

        A task's attempts stay together, so that its image is pulled once. The arms take turns,
        in alternating order, so that neither the hour nor a warm cache favours one.
        """
        arms = _arms(registry, settings) if arms is None else arms
        model = (settings[options.MODEL] or "").rpartition("/")[2]
        purpose = "-".join(filter(None, [arms[0].backend, model]))
        if tasks is None:
            chosen = choose_folder(registry, settings, purpose)
            tasks, settings, folder, source = (
                chosen.tasks,
                chosen.settings,
                chosen.folder,
                chosen.source,
            )
        else:
            folder, source = settings[options.OUTPUT_DIR] or folder_name(settings, purpose), ""
        attempts = [
            Attempt(task, arm, repetition)
            for index, task in enumerate(tasks)
            for repetition in range(1, settings[options.REPETITIONS] + 1)
            for arm in (arms if (index + repetition) % 2 else arms[::-1])
        ]
        return cls(attempts, settings, folder, source)

    @property
    def tasks(self) -> list[Task]:
        return list({each.task.benchmark_id: each.task for each in self.attempts}.values())

    def describe(self, registry: Registry) -> dict[str, Any]:
        """Check everything that can be checked without starting anything, and say what will run."""
        sandbox = registry.sandboxes[self.settings[options.SANDBOX]]
        executor = registry.executors[self.settings[options.EXECUTOR]]
        # Some are first read when the run is over, which is too late to find a bad value.
        for group in (options.ALL, executor.options, *(r.options for r in registry.reporters)):
            for option in group:
                self.settings[option]
        listen_address(self.settings[options.PROXY_LISTEN])
        self._check_redo()
        self._check_names()
        _check_solvable(self.attempts)
        tasks = self.tasks
        graders = sorted({task.grading.grader for task in tasks if self.settings[options.GRADE]})
        by_arm: dict[str, list[Attempt]] = {}
        for attempt in self.attempts:
            by_arm.setdefault(attempt.arm.name, []).append(attempt)
        arms = {
            name: describe_arm(registry, self.settings, by_arm[name], graders) for name in by_arm
        }
        if graders:
            _check_gradable(registry, self.settings, tasks)
        limit = self.settings[options.LIMIT]
        return {
            "output_dir": str(self.folder),
            "attempt_count": len(self.attempts),
            "task_count": len(tasks),
            "model": next((arm["model"] for arm in arms.values()), None),
            "sandbox": sandbox.name,
            "executor": executor.name,
            "concurrency": self.settings[options.CONCURRENCY],
            "graders": graders,
            "arms": self.redactor(registry).hashing().value(arms),
            "source": self.source,
            "hints": self.settings[options.HINTS],
            "only_the_first": limit if limit == len(tasks) else None,
            "tasks": {task.benchmark_id: task_sha256(task) for task in tasks},
            "task_files": {
                task.benchmark_id: digest for task in tasks if (digest := overlooked_sha256(task))
            },
        }

    def redactor(self, registry: Registry) -> Redactor:
        """For the secrets of every arm."""
        arms = {attempt.arm.name: attempt.arm for attempt in self.attempts}.values()
        of_arms = (Redactor.of(registry, self.settings.replace(**arm.options)) for arm in arms)
        return sum(of_arms, Redactor())

    def _check_redo(self) -> None:
        known = {name for task in self.tasks for name in (task.benchmark_id, task.instance_id)}
        for name in self.settings[options.REDO]:
            if name != UNKNOWN_USAGE and name not in known:
                raise UsageError(
                    f"--redo is {name!r}; give a task's id from this run, or {UNKNOWN_USAGE}."
                )

    def _check_names(self) -> None:
        # Some file systems ignore case.
        for names in ([a.folder.lower() for a in self.attempts], [a.key for a in self.attempts]):
            for name, count in Counter(names).most_common(1):
                if count > 1:
                    raise UsageError(f"Two attempts would both be {name}. Rename a task or miner.")


def _arms(registry: Registry, settings: Settings) -> list[Arm]:
    name = settings[options.BACKEND]
    if name is None:
        known = ", ".join(each.name for each in registry.backends)
        raise UsageError(f"Choose an agent with --backend. Installed: {known}.")
    backend = registry.backends[name].name
    miners = [registry.miner(each) for each in settings[options.MINER]]
    names = [BASELINE, *(miner.name for miner in miners)]
    for miner in miners:
        if names.count(miner.name) > 1:
            raise UsageError(
                f"{miner.origin}: an arm takes its miner's file name, and {miner.name!r} is taken. "
                "Rename the file."
            )
    arms = [Arm(miner.name, backend, miner) for miner in miners]
    baseline = Arm(BASELINE, backend)
    if plugin := registry.backends[backend].describe(settings).get("plugin"):
        baseline = Arm(BASELINE, backend, options=plugin["off"])
        arms = arms or [Arm(plugin["name"], backend)]
    return [baseline, *arms] if settings[options.BASELINE] or not arms else arms


def _check_solvable(attempts: Sequence[Attempt]) -> None:
    problems = Problems()
    refusals = {a.task.benchmark_id: a.task.refusal for a in attempts if a.patch is None}
    for name, refusal in refusals.items():
        if refusal:
            problems.add(name, refusal)
    problems.raise_if_any()


def _check_gradable(registry: Registry, settings: Settings, tasks: Iterable[Task]) -> None:
    failing: dict[str, list[str]] = {}
    for task in tasks:
        grader = registry.graders[task.grading.grader]
        try:
            grader.check(task, settings)
        except UsageError as error:
            message = str(error).removeprefix(f"{task.instance_id}: ")
            failing.setdefault(message, []).append(task.benchmark_id)
    problems = Problems()
    for message, names in failing.items():
        problems.add(names[0] + (f" and {len(names) - 1} more" if names[1:] else ""), message)
    problems.raise_if_any()
