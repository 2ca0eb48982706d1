"""What a node gets of the run: its settings, and the files that they and the tasks name."""

from __future__ import annotations

import fnmatch
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from soma_bench import (
    Arm,
    Attempt,
    Context,
    Mount,
    Option,
    Registry,
    Role,
    Settings,
    Task,
    archives,
    layout,
    options,
)
from soma_bench_ray._variables import drivers_variables

_PRIVATE = (".env", ".env.*", ".git", "__pycache__")
_MARKS = ("pyvenv.cfg", layout.RECORD)  # of a Python environment and a run's folder, by any name


@frozen
class InputPath:
    """A file or folder of the driver's that must be on a node."""

    path: Path
    exclude: tuple[str, ...] = ()
    is_program: bool = False
    """Code that an option names. Its links are followed, and what tools left in it stays here."""

    def contents(self, run_folder: Path) -> Iterator[Path]:
        """All of it that travels. The run's own folder never does, even if it lies inside."""

        def stays(path: Path) -> bool:
            if path == run_folder:
                return True
            if any(fnmatch.fnmatchcase(path.name, pattern) for pattern in self.exclude):
                return True
            return self.is_program and any((path / mark).exists() for mark in _MARKS)

        return archives.walk(self.path, stays, follow_links=self.is_program)


Send = Callable[[InputPath], Path]
"""Copies an input to one node, and says where it is there."""


@frozen
class RunInputs:
    """The same for every node. Its methods give each part as it is on one of them."""

    settings: Settings
    """With only the variables that travel."""
    variables: frozenset[str]
    """Every variable that is the driver's to decide, whether it is set there or not."""
    declared: tuple[Option[Any], ...] = field(repr=False)
    """The options of the plugins in use."""
    agents: Mapping[str, str]
    """What the backend of each arm says of itself here. It must say the same on each node."""

    @classmethod
    def of(cls, context: Context, attempts: Sequence[Attempt]) -> RunInputs:
        """For a run of these attempts."""
        registry, settings = context.registry, context.settings
        arms = arms_with_agents(attempts)
        declared = _options_in_use(registry, settings, arms)
        names = drivers_variables(registry, settings, arms, (*options.ALL, *declared))
        environment = {name: text for name, text in settings.environment.items() if name in names}
        return cls(
            settings=Settings(dict(settings.values), environment),
            variables=names,
            declared=declared,
            agents={arm.name: describe_agent(registry, settings, arm) for arm in arms},
        )

    def settings_on(self, send: Send) -> Settings:
        """A value that came from a variable stays one, since plugins may tell the difference."""
        environment = dict(self.settings.environment)
        for option in self.declared:
            origin = self.settings.origin(option)
            if origin in environment:
                environment[origin] = _value_on(option, environment[origin].strip(), send)
        return Settings(self._flags_on(self.settings.values, send), environment)

    def attempt_on(self, attempt: Attempt, send: Send) -> Attempt:
        """With the node's paths in its task and its arm."""
        return evolve(attempt, task=task_on(attempt.task, send), arm=self.arm_on(attempt.arm, send))

    def arm_on(self, arm: Arm, send: Send) -> Arm:
        """With the node's paths in its own options."""
        return evolve(arm, options=self._flags_on(arm.options, send))

    def _flags_on(self, flags: Mapping[str, Any], send: Send) -> dict[str, Any]:
        moved = dict(flags)
        for option in self.declared:
            if flags.get(option.name) is not None:
                moved[option.name] = _value_on(option, flags[option.name], send)
        return moved


def arms_with_agents(attempts: Iterable[Attempt]) -> list[Arm]:
    """Each once. An attempt that brings its patch runs no agent, and its backend is a label."""
    by_name = {attempt.arm.name: attempt.arm for attempt in attempts if attempt.patch is None}
    return list(by_name.values())


def task_on(task: Task, send: Send) -> Task:
    """The task with the node's paths."""
    environments = [each for each in (task.environment, task.grading.environment) if each]
    needed_whole = {task.grading.files, *(each.build for each in environments)}

    def move(path: Path) -> Path:
        # Files may stay behind only if every use of the folder leaves out the same.
        excludes = {each.exclude for each in environments if each.files == path}
        if len(excludes) == 1 and path not in needed_whole:
            return send(InputPath(path.resolve(), excludes.pop()))
        return send(InputPath(path.resolve()))

    return task.map_paths(move)


def describe_agent(registry: Registry, settings: Settings, arm: Arm) -> str:
    """What the arm's backend says of itself, as a text that is equal on machines that agree."""
    described = registry.backends[arm.backend].describe(settings.replace(**arm.options))
    return json.dumps(dict(described), default=str, sort_keys=True, ensure_ascii=False)


def _options_in_use(
    registry: Registry, settings: Settings, arms: Sequence[Arm]
) -> tuple[Option[Any], ...]:
    components: list[Any] = [registry.sandboxes.chosen(settings), *registry.graders]
    components += [registry.backends[arm.backend] for arm in arms]
    components += registry.translations
    if any(arm.miner for arm in arms):
        components += registry.compressors
    by_name = {option.name: option for each in components for option in each.options}
    by_name |= {option.name: option for option in options.FOR_AGENTS}
    return tuple(by_name.values())


def _value_on(option: Option[Any], value: Any, send: Send) -> Any:
    """An option's value as it was given, with the node's paths if it names files."""
    if option.kind is not Path and option.role is not Role.MOUNT:
        return value
    parsed = option.parse(value, option.flag)
    items = parsed if option.multiple else [parsed]
    if option.role is Role.MOUNT:
        moved = [_mount_on(Mount.parse(text, option.flag), send) for text in items]
    else:
        moved = [_path_on(path, send) for path in items]
    return moved if isinstance(value, list | tuple) else moved[0]


def _path_on(path: Path, send: Send) -> str:
    if not path.exists():  # it may be on the nodes alone
        return str(path)
    return str(send(InputPath(path, _PRIVATE, is_program=True)))


def _mount_on(mount: Mount, send: Send) -> str:
    """With its target spelt out, so that the sandbox finds it at the same place as without Ray."""
    return f"{send(InputPath(mount.source))}:{mount.target}"
