"""What a run will do, checked before anything is started."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import always_has_network, own_compressor
from soma_bench._model.option import Role
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm, Attempt, Task
from soma_bench._proxy.upstream import listen_address
from soma_bench._registry import Registry
from soma_bench._run.arm_identity import as_stored, describe_arm
from soma_bench._run.folder_choice import choose_folder, folder_name
from soma_bench._run.kept_miners import with_kept_miner
from soma_bench._run.miner_versions import as_its_version
from soma_bench._run.mount_checks import check_mounts
from soma_bench._run.networks import check_network_choice
from soma_bench._run.presets import preset_of, replaced_variables
from soma_bench._run.refusals import refusals, refuse
from soma_bench._run.selection import in_shard
from soma_bench._run.task_hashes import second_sha256, task_sha256
from soma_bench._run.task_order import in_running_order
from soma_bench._stored.record import ArmRecord, PresetRecord, redacted, to_json
from soma_bench._stored.shards import Split
from soma_bench.files import Problems
from soma_bench.layout import BASELINE
from soma_bench.redaction import Redactor

UNKNOWN_USAGE = "unknown-usage"
"""To `--redo`: every attempt with a call that reported no usage."""


def _absolute(path: str | Path) -> Path:
    return Path(path).absolute()


@frozen(kw_only=True)
class PlanDescription:
    """What a checked plan would run. Most fields are those of `RunRecord`."""

    output_dir: str
    attempt_count: int
    task_count: int
    model: str | None
    sandbox: str
    executor: str
    concurrency: int
    graders: list[str]
    arms: dict[str, ArmRecord]
    source: str
    task_settings: dict[str, Any]
    only_the_first: int | None
    splits: list[Split] = field(factory=list)
    tasks: dict[str, str]
    task_files: dict[str, str]
    skipped_tasks: dict[str, str]
    unused_fields: dict[str, list[str]]
    """The tasks that have each field which has no effect."""
    agent_network: bool
    preset: PresetRecord | None = None
    replaced_variables: list[str] = field(factory=list)
    """Those that are set, but have no effect because the preset beats them."""

    def to_json(self) -> dict[str, Any]:
        """As `--dry-run --json` prints it."""
        return to_json(self)


@frozen
class Plan:
    """Attempts, with the settings and the folder to run them in."""

    attempts: Sequence[Attempt] = field(repr=False)
    """In the order that they start."""
    settings: Settings
    folder: Path = field(converter=_absolute)
    source: str = ""
    """Where the tasks come from, in words."""
    skipped_tasks: Mapping[str, str] = field(factory=dict, kw_only=True)
    """Why each task was left out by `--skip-unsupported`."""
    preset: PresetRecord | None = field(default=None, kw_only=True)
    """What a preset has put into the settings."""
    split: Split | None = field(default=None, kw_only=True)
    """The suite that the attempts are a shard of."""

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
        if preset := preset_of(registry, settings):
            settings = settings.replace(**preset.settings)
        # The caller's own arms keep their names, so an edit of their miners is refused.
        for_folder = as_its_version if arms is None else with_kept_miner
        arms = _arms(registry, settings) if arms is None else arms
        model = (settings[options.MODEL] or "").rpartition("/")[2]
        purpose = "-".join(filter(None, [arms[0].backend, model]))
        if tasks is not None:
            folder = settings[options.OUTPUT_DIR] or folder_name(settings, purpose)
            arms = [_without_private_files(arm, tasks, folder) for arm in arms]
            arms = [for_folder(arm, folder, registry, settings) for arm in arms]
            tasks, split = in_shard(tasks, registry, settings)
            attempts = _in_turns(in_running_order(tasks, registry, settings), arms, settings)
            return cls(attempts, settings, folder, preset=preset, split=split)
        chosen = choose_folder(registry, settings, purpose)
        arms = [_without_private_files(arm, chosen.tasks, chosen.folder) for arm in arms]
        arms = [for_folder(arm, chosen.folder, registry, settings) for arm in arms]
        tasks, split = in_shard(chosen.tasks, registry, settings)
        attempts = _in_turns(in_running_order(tasks, registry, settings), arms, settings)
        return cls(
            attempts, chosen.settings, chosen.folder, chosen.source, preset=preset, split=split
        )

    @property
    def tasks(self) -> list[Task]:
        """Each task once, in order."""
        return list({each.task.benchmark_id: each.task for each in self.attempts}.values())

    @property
    def arms(self) -> list[Arm]:
        """Each arm once, in order."""
        return list({each.arm.name: each.arm for each in self.attempts}.values())

    def supported(self, registry: Registry) -> Plan:
        """The plan that will run: with `--skip-unsupported`, less the tasks it would refuse."""
        if not self.settings[options.SKIP_UNSUPPORTED]:
            return self
        skipped = refusals(registry, self.settings, self.attempts)
        attempts = [each for each in self.attempts if each.task.benchmark_id not in skipped]
        if not attempts:
            refuse(skipped, others_can_run=False)
        return evolve(self, attempts=attempts, skipped_tasks={**self.skipped_tasks, **skipped})

    def describe(self, registry: Registry) -> PlanDescription:
        """Check everything that can be checked without starting anything, and say what will run."""
        return self.supported(registry)._describe(registry)

    def _describe(self, registry: Registry) -> PlanDescription:
        settings, tasks = self.settings, self.tasks
        sandbox = registry.sandboxes.chosen(settings)
        executor = registry.executors.chosen(settings)
        # Some are first read when the run is over, which is too late to find a bad value.
        late = [*registry.reporters, *registry.stop_rules]
        settings.check([*options.ALL, *executor.options])
        settings.check(option for each in late for option in each.options)
        listen_address(settings[options.PROXY_LISTEN])
        self._check_redo()
        self._check_names()
        refused = refusals(registry, settings, self.attempts)
        refuse(refused, others_can_run=len(refused) < len(tasks))
        graders = sorted({task.grading.grader for task in tasks if settings[options.GRADE]})
        arms = self._describe_arms(registry, graders)
        check_network_choice(self.attempts, settings, sandbox)
        limit = settings[options.LIMIT]
        chosen = len(self.split.tasks) if self.split else len(tasks) + len(self.skipped_tasks)
        about_text = registry.options_with(Role.TASK_TEXT)
        second_hashes = {task.benchmark_id: second_sha256(task) for task in tasks}
        return PlanDescription(
            output_dir=str(self.folder),
            attempt_count=len(self.attempts),
            task_count=len(tasks),
            model=next((arm.model for arm in arms.values()), None),
            sandbox=sandbox.name,
            executor=executor.name,
            concurrency=settings[options.CONCURRENCY],
            graders=graders,
            arms=redacted(arms, self.redactor(registry)),
            source=self.source,
            task_settings=as_stored({option.name: settings[option] for option in about_text}),
            only_the_first=limit if limit == chosen else None,
            splits=[self.split] if self.split else [],
            tasks={task.benchmark_id: task_sha256(task) for task in tasks},
            task_files={name: digest for name, digest in second_hashes.items() if digest},
            skipped_tasks=dict(self.skipped_tasks),
            unused_fields=_unused_fields(tasks),
            agent_network=settings[options.AGENT_NETWORK] or always_has_network(sandbox),
            preset=self.preset,
            replaced_variables=replaced_variables(registry, settings, self.preset),
        )

    def redactor(self, registry: Registry) -> Redactor:
        """For the secrets of every arm."""
        redactors = (
            Redactor.of(registry, self.settings.replace(**arm.options), arm.miner)
            for arm in self.arms
        )
        return sum(redactors, Redactor())

    def _describe_arms(self, registry: Registry, graders: Sequence[str]) -> dict[str, ArmRecord]:
        by_arm: dict[str, list[Attempt]] = {}
        for attempt in self.attempts:
            by_arm.setdefault(attempt.arm.name, []).append(attempt)
        problems, records = Problems(), {}
        for name, attempts in by_arm.items():
            arm = attempts[0].arm
            # Arms that come from flags share their faults, so the first says it all.
            with problems.collecting(arm.origin) if arm.origin else contextlib.nullcontext():
                if any(attempt.patch is None for attempt in attempts):
                    check_mounts(registry, self.settings, arm, self.tasks, self.folder)
                records[name] = describe_arm(registry, self.settings, attempts, graders)
        problems.raise_if_any()
        return records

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


def _without_private_files(arm: Arm, tasks: Sequence[Task], folder: Path) -> Arm:
    """A miner's project may hold the tasks or the run's folder, and must not see them."""
    if arm.miner and arm.miner.files:
        if Path(arm.miner.origin).resolve() == folder.resolve():
            raise UsageError(f"{folder} is the miner {arm.name}. Choose another --output-dir.")
        private = [folder, *(path for task in tasks for path in task.paths)]
        arm = evolve(arm, miner=arm.miner.without(private))
    return arm


def _in_turns(tasks: Sequence[Task], arms: Sequence[Arm], settings: Settings) -> list[Attempt]:
    attempts = []
    for index, task in enumerate(tasks):
        for repetition in range(1, settings[options.REPETITIONS] + 1):
            order = arms if (index + repetition) % 2 else arms[::-1]
            attempts += [Attempt(task, arm, repetition) for arm in order]
    return attempts


def _arms(registry: Registry, settings: Settings) -> list[Arm]:
    backend = registry.backends.chosen(settings)
    miners = registry.chosen_miners(settings[options.MINER], settings)
    names = [BASELINE, *(miner.name for miner in miners)]
    for miner in miners:
        if names.count(miner.name) > 1:
            raise UsageError(
                f"{miner.origin}: the name {miner.name!r} is taken by another arm. "
                f"Give it another, as in {options.MINER.flag} NAME=PATH."
            )
    arms = [Arm(miner.name, backend.name, miner) for miner in miners]
    baseline = Arm(BASELINE, backend.name)
    if own := own_compressor(backend, settings):
        switched_off = {option.name: value for option, value in own.off.items()}
        baseline = Arm(BASELINE, backend.name, options=switched_off)
        arms = arms or [Arm(own.name, backend.name)]
    if settings[options.BASELINE] or not arms:
        return [baseline, *arms]
    return arms


def _unused_fields(tasks: Sequence[Task]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for task in tasks:
        for name in task.unused_fields:
            names.setdefault(name, []).append(task.benchmark_id)
    return names
