"""From `--tasks` or `--benchmark` to the tasks that the user chose."""

from __future__ import annotations

import difflib
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.protocols import Source
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Task
from soma_bench._registry import Registry
from soma_bench._stored.shards import Split
from soma_bench.files import Problems, read_ids


def load_tasks(registry: Registry, settings: Settings) -> list[Task]:
    """The tasks that the settings name, in their source's order."""
    location = _location(settings)
    tasks = list(_source(registry, location, settings).load(location, settings))
    problems = Problems()
    for name, count in Counter(task.benchmark_id for task in tasks).items():
        if count > 1:
            problems.add(location, f"the id {name!r} occurs {count} times")
    if not tasks:
        problems.add(location, "there is no task in it")
    if wanted := _wanted_ids(settings):
        known = {name for task in tasks for name in (task.instance_id, task.benchmark_id)}
        for name in [name for name in wanted if name not in known][:20]:
            near = difflib.get_close_matches(name, known, n=3) or sorted(known)[:3]
            problems.add(wanted[name], f"no task {name!r} in {location}. Try: {', '.join(near)}")
        tasks = [task for task in tasks if wanted.keys() & {task.instance_id, task.benchmark_id}]
    problems.raise_if_any()
    if size := settings[options.SAMPLE]:
        if settings[options.LIMIT]:
            raise UsageError("Give either --sample or --limit, not both.")
        return sample(tasks, size, settings[options.SEED])
    return tasks[: settings[options.LIMIT]]


def sample(tasks: Sequence[Task], size: int, seed: int) -> list[Task]:
    """Each repository gets its share, and a larger sample holds every smaller one.

    A repository's tasks are shuffled and spread evenly between 0 and 1. The lowest are taken.
    """

    def chance(name: str) -> float:
        digest = hashlib.sha256(repr((seed, name)).encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48

    by_repository: dict[str, list[str]] = {}
    for task in tasks:
        by_repository.setdefault(task.repository or "", []).append(task.benchmark_id)
    places = {
        name: (rank + chance(repository)) / len(names)
        for repository, names in by_repository.items()
        for rank, name in enumerate(sorted(names, key=chance))
    }
    drawn = set(sorted(places, key=places.__getitem__)[:size])
    return [task for task in tasks if task.benchmark_id in drawn]


def chosen_shard(settings: Settings) -> tuple[int, int] | None:
    """The I and N of `--shard I/N`, if it is given."""
    text = settings[options.SHARD]
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard is {text!r}; use I/N with I from 1 to N, such as 1/4.")
    return int(found[1]), int(found[2])


def in_shard(
    tasks: Sequence[Task], registry: Registry, settings: Settings
) -> tuple[Sequence[Task], Split | None]:
    """The tasks of `--shard` in their order, and how the suite was split. Without it, all."""
    shard = chosen_shard(settings)
    if shard is None:
        return tasks, None
    _refuse_stop_rules(registry, settings)
    number, count = shard
    split = Split(shards=count, held=[number], tasks=sorted(task.benchmark_id for task in tasks))
    names = set(split.tasks_of(number))
    if not names:
        raise UsageError(
            f"--shard {number}/{count} has no task, since only {len(tasks)} are chosen.",
            remedy=f"Use at most {len(tasks)} shards, or choose more tasks.",
        )
    return [task for task in tasks if task.benchmark_id in names], split


def _refuse_stop_rules(registry: Registry, settings: Settings) -> None:
    for rule in registry.stop_rules:
        if rule.is_on(settings):
            given = next(filter(None, map(settings.origin, rule.options)), rule.name)
            raise UsageError(
                f"--shard cannot go with {given}: each shard would stop by its own tasks alone, "
                "and no interval would hold for the whole.",
                remedy="Drop one of them. --concurrency makes a single run faster.",
            )


def _location(settings: Settings) -> Path | str:
    path, name = settings[options.TASKS], settings[options.BENCHMARK]
    if path and name:
        raise UsageError("Give either --tasks or --benchmark, not both.")
    if path and not path.exists():
        raise UsageError(f"--tasks {path}: there is no such file or folder.")
    location = path or name
    if not location:
        raise UsageError("Name the tasks with --tasks PATH or --benchmark NAME.")
    return location


def _source(registry: Registry, location: Path | str, settings: Settings) -> Source:
    answers = [(source.confidence(location, settings), source) for source in registry.sources]
    confidence, source = max(answers, key=lambda answer: answer[0], default=(0, None))
    if source and confidence > 0:
        return source
    lines = [f"{location}: no installed source recognises these tasks. Installed:"]
    lines += [f"  {each.name}: {each.summary}" for each in registry.sources] or ["  none"]
    lines += [f"The plugin {name!r} is broken: {why}" for name, why in registry.broken.items()]
    raise UsageError("\n".join(lines))


def _wanted_ids(settings: Settings) -> dict[str, str]:
    """Each id, with where the user gave it."""
    wanted = dict.fromkeys(settings[options.INSTANCE_ID], options.INSTANCE_ID.flag)
    if path := settings[options.SELECT]:
        wanted |= read_ids(path)
    return wanted
