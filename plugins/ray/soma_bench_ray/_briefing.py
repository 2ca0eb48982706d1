"""What a node is told of the run: its settings, and the files that they and the tasks name."""

from __future__ import annotations

import fnmatch
import json
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from soma_bench import Arm, Attempt, Context, Option, Registry, Settings, Task, options
from soma_bench_ray._archives import walk

_MOUNT = "PATH[:TARGET]"
_THE_NODES_OWN = ("SOMA_BENCH_CACHE_DIR",)
_PRIVATE = (".env", ".env.*", ".git", "__pycache__")


@frozen
class Parcel:
    """A file or folder that must be on a node."""

    path: Path
    exclude: tuple[str, ...] = ()
    is_program: bool = False
    """Code that an option names. Its links are followed, and what tools left in it stays here."""

    def contents(self, run_folder: Path) -> Iterator[Path]:
        def skip(path: Path) -> bool:
            left_by_tools = self.is_program and any(
                (path / marker).exists() for marker in ("pyvenv.cfg", "run.json")
            )
            named = any(fnmatch.fnmatchcase(path.name, pattern) for pattern in self.exclude)
            return named or left_by_tools or path == run_folder

        return walk(self.path, skip, follow_links=self.is_program)


Send = Callable[[Parcel], Path]
"""Puts a parcel on one node, and says where it is there."""


@frozen
class Briefing:
    settings: Settings
    """With only the variables that travel."""
    variables: frozenset[str]
    """Every variable that is the driver's to decide, whether it is set there or not."""
    declared: tuple[Option[Any], ...] = field(repr=False)
    """The options of the plugins in use."""
    agents: Mapping[str, str]
    """What the backend of each arm says of itself here. It must say the same on each node."""

    @classmethod
    def of(cls, context: Context, attempts: Sequence[Attempt]) -> Briefing:
        registry, settings = context.registry, context.settings
        arms = {a.arm.name: a.arm for a in attempts if a.patch is None}.values()
        in_use = [
            registry.sandboxes.chosen(settings),
            *(registry.backends[arm.backend] for arm in arms),
            *(registry.compressors if any(arm.miner for arm in arms) else ()),
            *registry.graders,
        ]
        declared = tuple({o.name: o for each in in_use for o in each.options}.values())
        watched = _Watched(settings.environment)
        agents = {
            arm.name: describe(registry, Settings(settings.values, watched), arm) for arm in arms
        }
        for arm in arms:
            own = Settings(settings.values, watched).replace(**arm.options)
            compressor = registry.compressors.chosen(own) if arm.miner else None
            if compressor and hasattr(compressor, "describe"):
                compressor.describe(arm.miner, own)  # to learn the variables that the miner reads
        names = {name for option in (*options.ALL, *declared) for name in option.env}
        names = (names | watched.asked).difference(_THE_NODES_OWN)
        environment = {name: text for name, text in settings.environment.items() if name in names}
        return cls(Settings(dict(settings.values), environment), frozenset(names), declared, agents)

    def settings_on(self, send: Send) -> Settings:
        """A value that came from a variable stays one, since plugins may tell the difference."""
        environment = dict(self.settings.environment)
        for option in self.declared:
            if (origin := self.settings.origin(option)) in environment:
                environment[origin] = _moved(option, environment[origin].strip(), send)
        return Settings(self._flags_on(self.settings.values, send), environment)

    def attempt_on(self, attempt: Attempt, send: Send) -> Attempt:
        return evolve(attempt, task=task_on(attempt.task, send), arm=self.arm_on(attempt.arm, send))

    def arm_on(self, arm: Arm, send: Send) -> Arm:
        return evolve(arm, options=self._flags_on(arm.options, send))

    def _flags_on(self, flags: Mapping[str, Any], send: Send) -> dict[str, Any]:
        given = (option for option in self.declared if flags.get(option.name) is not None)
        return {**flags, **{each.name: _moved(each, flags[each.name], send) for each in given}}


def task_on(task: Task, send: Send) -> Task:
    places = [place for place in (task.environment, task.grading.environment) if place]

    def move(path: Path) -> Path:
        # A folder that has several uses travels whole.
        uses = {place.exclude for place in places if place.files == path}
        whole = len(uses) != 1 or path in (task.grading.files, *(p.build for p in places))
        return send(Parcel(path.resolve(), () if whole else uses.pop()))

    return task.map_paths(move)


def describe(registry: Registry, settings: Settings, arm: Arm) -> str:
    described = registry.backends[arm.backend].describe(settings.replace(**arm.options))
    return json.dumps(dict(described), default=str, sort_keys=True, ensure_ascii=False)


def _moved(option: Option[Any], value: Any, send: Send) -> Any:
    if option.kind is not Path and option.metavar != _MOUNT:
        return value
    parsed = option.parse(value, option.flag)
    moved = [
        _moved_path(each, send) if option.kind is Path else _moved_mount(each, send)
        for each in (parsed if option.multiple else [parsed])
    ]
    return moved if isinstance(value, list | tuple) else moved[0]


def _moved_path(path: Path, send: Send) -> str:
    return str(send(Parcel(path, _PRIVATE, is_program=True)) if path.exists() else path)


def _moved_mount(text: str, send: Send) -> str:
    """The sandbox must find it at the same place as without Ray."""
    source, colon, target = text.rpartition(":")
    if not colon or Path(text).exists():
        source, target = text, ""
    path = Path(source).expanduser().absolute()
    return f"{send(Parcel(path.resolve()))}:{posixpath.normpath(target or str(path))}"


class _Watched(Mapping[str, str]):
    """Notes the variables that a backend asks for by name, as `--command-env NAME` does."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.asked: set[str] = set()
        self._variables = variables

    def __getitem__(self, name: str) -> str:
        self.asked.add(name)
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def items(self) -> Any:
        return self._variables.items()

    def values(self) -> Any:
        return self._variables.values()
