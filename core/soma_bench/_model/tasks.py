"""What a source loads, and what a run is made of."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import Factory, evolve, field, frozen

from soma_bench import layout
from soma_bench._model.services import Recipe, Service

AttemptKey = tuple[str, str, int]
"""A task's `benchmark_id`, an arm's name and a repetition."""


@frozen(kw_only=True)
class Environment:
    """Where an agent works or a patch is graded."""

    image: str | None = None
    inside: str | None = None
    """A Docker-in-Docker image to take `image` out of, before its own registry is asked."""
    mirror: str | None = None
    """Another name of `image` to fetch it by, before its own registry is asked."""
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
    checkout: str = field(default="", repr=False)
    """Bash lines that give the repository the task's state, where its image has another.

    They run in `workdir`, and stop at the first that fails. In a large repository, later sandboxes
    may get a copy of the files that they left, so they should only change files.
    """
    inherit_env: bool = False
    """Commands see the caller's whole environment, keys included. Only on the local sandbox."""
    cpus: float | None = None
    memory: str | None = None
    """The task's own request, such as `4g`. Limits that the user sets win over it."""
    recipe: Recipe | None = None
    """How `build` is built, if not by its own Dockerfile as that is."""
    service: Service | None = None
    """For a task that describes its whole container, and not only a repository in an image."""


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
    user: str | None = None
    """Who runs the tests in a `Service`. None is the container's user."""


@frozen(kw_only=True)
class Network:
    """What a task says of the internet: True that it needs it, False that it must not have it."""

    agent: bool | None = None
    tests: bool | None = None
    only_hosts: tuple[str, ...] = ()
    """If there are any, it must reach no others."""


@frozen(kw_only=True)
class GoldSetup:
    """Where a task's `gold_script` expects to be run."""

    path: str
    """Where the script is written."""
    uses_shebang: bool = False
    """Its first line may name another interpreter than bash."""
    files: Path | None = None
    """A host folder whose content is copied beside the script."""
    without: tuple[str, ...] = ()
    """Paths in that folder that stay behind."""
    variables: Mapping[str, str] = field(factory=dict)


@frozen(kw_only=True)
class Task:
    """One piece of work for an agent, with the way to grade it."""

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
    repository: str | None = None
    """Which project it is from. `--sample` gives each its share."""
    base_commit: str | None = None
    """The commit that its image has checked out, if it has a repository. Later ones are removed."""
    refusal: str | None = None
    """Why no agent can be given this task. Patches for it can still be graded."""
    gold_setup: GoldSetup | None = None
    network: Network = Network()
    unused_fields: tuple[str, ...] = ()
    """Fields of its files that have no effect, as in its own harness. The plan names them."""
    default_limits: tuple[Literal["agent", "tests"], ...] = ()
    """The time limits that it does not state itself, and has from its format."""

    @property
    def has_solution(self) -> bool:
        """Whether it has a gold patch or a script that solves it."""
        return bool(self.gold_patch or self.gold_script)

    @property
    def paths(self) -> list[Path]:
        """Its folders on the host."""
        found: list[Path] = []

        def note(path: Path) -> Path:
            found.append(path)
            return path

        self.map_paths(note)
        return found

    def map_paths(self, move: Callable[[Path], Path]) -> Task:
        """The same task with every host folder passed through `move`."""

        def path(old: Path | None) -> Path | None:
            return None if old is None else move(old)

        def place(old: Environment) -> Environment:
            service = old.service and evolve(old.service, folder=path(old.service.folder))
            return evolve(old, build=path(old.build), files=path(old.files), service=service)

        fresh = self.grading.environment and place(self.grading.environment)
        grading = evolve(self.grading, environment=fresh, files=path(self.grading.files))
        gold = self.gold_setup and evolve(self.gold_setup, files=path(self.gold_setup.files))
        return evolve(self, environment=place(self.environment), grading=grading, gold_setup=gold)


@frozen
class Miner:
    """A miner's source as it was when the run began, so that editing the file changes no run."""

    name: str
    source: bytes = field(repr=False)
    origin: str
    """The path to show in tracebacks and results."""
    compressor: str | None = field(default=None, kw_only=True)
    """The name of the one that runs it. None leaves that to `--compressor`."""
    variables: Mapping[str, str] = field(factory=dict, kw_only=True, repr=False, hash=False)
    """Those that the user has set for this miner. Its compressor must pass them on."""
    suffix: str = field(kw_only=True)
    """That of its copy in the run's folder."""
    files: Mapping[str, bytes] = field(factory=dict, kw_only=True, repr=False, hash=False)
    """Every file of a miner that is a project, by its path in there. `source` is its entry's."""
    files_as_before: tuple[str, ...] = field(default=(), kw_only=True, hash=False)
    """Those that have changed, come or gone since its arm began, and that it has as they were."""
    variant_of: str | None = field(default=None, kw_only=True)
    """The name of the miner that it was made from, by setting `constants`."""
    constants: Mapping[str, str] = field(factory=dict, kw_only=True, hash=False)
    """The values that were written into its source, as they were typed."""

    @suffix.default
    def _suffix_of_origin(self) -> str:
        """An origin that is no file's path, such as a command, is kept as text."""
        found = re.fullmatch(r"\S+(\.\w{1,10})", self.origin)
        return found[1] if found else ".txt"

    def without(self, paths: Collection[Path]) -> Miner:
        """Less its files from these paths of the host, which a compressor's projects work out."""
        return self

    def refers_to(self, name: str) -> bool:
        """Whether its code imports, names or lists this file of a project, there or not."""
        return True


@frozen
class Arm:
    """A backend with a miner, or with none."""

    name: str
    backend: str
    miner: Miner | None = None
    options: Mapping[str, Any] = field(factory=dict, repr=False)
    """Flags that hold for this arm alone, by option name. A sandbox's own options cannot."""
    uses_model: bool = field(default=True, kw_only=True)
    """If not, its agent has a way of its own to a model, and is given none through the proxy."""
    origin: str | None = field(default=None, kw_only=True)
    """Where the user described it, for errors, if that was in a file."""
    under_test: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)
    """The options that it is meant to differ in from other arms, by name, each with a label."""


GOLD_ARM = Arm("gold", "gold")
"""Applies a task's own solution."""
NOOP_ARM = Arm("noop", "noop")
"""Changes nothing."""


@frozen
class Attempt:
    """Task x arm x repetition. It can be pickled, so that it can run on another machine."""

    task: Task
    arm: Arm
    repetition: int = 1
    patch: bytes | None = field(default=None, repr=False)
    """If given, no agent runs and this patch is graded; `arm.backend` is then only a label."""

    @classmethod
    def of_solution(cls, task: Task, arm: Arm = GOLD_ARM) -> Attempt:
        """The task's own solution: its patch as it is, or else its script run as the agent."""
        if task.gold_patch:
            return cls(task, arm, patch=task.gold_patch.encode(errors="surrogateescape"))
        return cls(task, arm)

    @property
    def key(self) -> AttemptKey:
        """What tells it from the other attempts of its run."""
        return self.task.benchmark_id, self.arm.name, self.repetition

    @property
    def folder(self) -> str:
        """The attempt's folder, relative to the run's."""
        task, arm = self.task.benchmark_id, self.arm
        return layout.attempt_dir(task, arm.backend, arm.name, self.repetition)
