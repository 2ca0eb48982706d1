"""How `--shard` deals out a suite, and which shards a run lacks."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from attrs import evolve, frozen


@frozen(kw_only=True)
class Split:
    """A suite that is cut into shards."""

    shards: int
    held: list[int]
    """The numbers of those that the folder was given, from 1."""
    tasks: list[str]
    """Of all shards, sorted."""

    def tasks_of(self, number: int) -> list[str]:
        """Dealt in turn. Ids begin with their repository, so each shard gets its share of it."""
        return self.tasks[number - 1 :: self.shards]

    def missing(self, given: Collection[str]) -> list[str]:
        """The shards that have a task beyond these, each as `I/N`."""
        numbers = {
            place % self.shards + 1 for place, task in enumerate(self.tasks) if task not in given
        }
        return [f"{number}/{self.shards}" for number in sorted(numbers)]


def joined(splits: Iterable[Split]) -> list[Split]:
    """One for each suite and number of shards."""
    found: dict[tuple[int, tuple[str, ...]], Split] = {}
    for split in splits:
        key = (split.shards, tuple(split.tasks))
        held = {*found.get(key, split).held, *split.held}
        found[key] = evolve(split, held=sorted(held))
    return list(found.values())
