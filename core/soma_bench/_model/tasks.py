"""What a source loads, and what a run is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from attrs import Factory, evolve, field, frozen

BASELINE = "baseline"


@frozen(kw_only=True)
class Environment:
    """Where an agent works or a patch is graded."""

    image: str | None = None
    build: Path | None = None
    """A folder with a Dockerfile, used when there is no `image`."""
    workdir: str | None = None
    """The repository's path. None takes the image's own working folder."""
    files: Path | None = None
    """A host folder that is copied into `workdir` first."""
    exclude: tuple[str, ...] = ()
    """Name patterns left out of that copy at any depth, and out of the top of `build`."""
    activation: str = ""
    """Bash lines that put the task's tools on PATH, such as activating a conda environment."""
    inherit_env: bool = False
    """Commands see the caller's whole environment, keys included. Only on the local sandbox."""
    cpus: float | None = None
    memory: str | None = None
    """The task's own request, such as `4g`. Limits that the user sets win over it."""


@frozen(kw_only=True)
class Grading:
    """How a task is graded. Agents never see any of it."""

    grader: str
    data: Mapping[str, Any] = field(factory=dict, repr=False)
    """Plain JSON, in the form that the grader documents."""
    environment: Environment | None = None
    """Where a fresh sandbox is started, if not in the task's own environment."""
    files: Path | None = None
    """A host folder of hidden files, such as tests."""
    timeout: float | None = None


@frozen(kw_only=True)
class Task:
    instance_id: str
    prompt: str = field(repr=False)
    environment: Environment
    grading: Grading
    benchmark_id: str = Factory(lambda self: self.instance_id, takes_self=True)
    """Unique in a run. It differs from `instance_id` only when a manifest repeats an instance."""
    timeout: float | None = None
    """Seconds for the agent, unless the user gives `--timeout`."""
    gold_patch: str | None = field(default=None, repr=False)
    gold_script: str | None = field(default=None, repr=False)
    """A bash script that solves the task, where there is no gold patch."""
    outputs: tuple[str, ...] = ()
    """Files in the repository that are the agent's answer: collected, and not in the patch."""
    info: Mapping[str, Any] = field(factory=dict, repr=False)
    """Plain JSON that is copied to each row's `metadata.task`, such as `repo`."""
    refusal: str | None = None
    """Why no agent can be given this task. Patches for it can still be graded."""

    def map_paths(self, move: Callable[[Path], Path]) -> Task:
        """The same task with every host folder passed through `move`."""

        def path(old: Path | None) -> Path | None:
            return None if old is None else move(old)

        def place(old: Environment) -> Environment:
            return evolve(old, build=path(old.build), files=path(old.files))

        fresh = self.grading.environment and place(self.grading.environment)
        grading = evolve(self.grading, environment=fresh, files=path(self.grading.files))
        return evolve(self, environment=place(self.environment), grading=grading)


@frozen
class Miner:
    """A miner's source as it was when the run began, so that editing the file changes no run."""

    name: str
    source: bytes = field(repr=False)
    origin: str
    """The path to show in tracebacks and results."""


@frozen
class Arm:
    """A backend with a miner, or with none."""

    name: str
    backend: str
    miner: Miner | None = None
    options: Mapping[str, Any] = field(factory=dict, repr=False)
    """Flags that hold for this arm alone, by option name."""


@frozen
class Attempt:
    """Task x arm x repetition. It can be pickled, so that it can run on another machine."""

    task: Task
    arm: Arm
    repetition: int = 1
    patch: bytes | None = field(default=None, repr=False)
    """If given, no agent runs and this patch is graded; `arm.backend` is then only a label."""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.task.benchmark_id, self.arm.name, self.repetition

    @property
    def folder(self) -> str:
        """The attempt's folder, relative to the run's."""
        from soma_bench.files import safe_name

        name = safe_name(self.arm.backend)
        if self.arm.name not in (BASELINE, self.arm.backend):
            name += "+" + safe_name(self.arm.name)
        if self.repetition > 1:
            name += f"@{self.repetition}"
        return f"instances/{safe_name(self.task.benchmark_id)}/{name}"
