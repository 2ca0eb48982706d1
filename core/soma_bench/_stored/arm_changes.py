"""What makes two arms the same, in a resume, a merge and a report alike.

A file counts by its content, so an arm stays the same on a machine that keeps it elsewhere.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from attrs import evolve

from soma_bench._model.option import flag_of
from soma_bench._stored.places import placeless, with_any_port
from soma_bench._stored.record import ArmRecord, MinerRecord

_NEW_ARM = "under another name, as in --miner NAME=PATH, it runs as a new arm"


def arm_changes(old: ArmRecord, new: ArmRecord, *, has_verdict: bool) -> Iterator[str]:
    """Each difference in words. Grading may change until the arm has a verdict."""
    yield from _change("the backend", old.backend, new.backend)
    yield from _change("the model", old.model, new.model)
    yield from _change("the translation", old.translation, new.translation)
    # The first release recorded only the host's name.
    if not (old.endpoint_url and new.endpoint_url):
        yield from _change("the endpoint", old.endpoint, new.endpoint)
    elif not old.agrees(old.endpoint_url, new, new.endpoint_url):
        yield from _change("the endpoint", old.endpoint_url, new.endpoint_url)
    for name in sorted(old.variables.keys() & new.variables.keys()):
        if old.variables[name] != new.variables[name]:
            yield f"the value of {name} has changed"
    for option in sorted(old.additions.keys() | new.additions.keys()):
        before, after = old.additions.get(option, {}), new.additions.get(option, {})
        if not old.agrees(before, new, after):
            for name in _differing(before, after):
                yield f"{flag_of(option)} {name} is not as it was"
    for name in _differing(old.headers, new.headers):
        yield f"the header {name} is not as it was"
    yield from _miner_changes(old.miner, new.miner)
    for path in old.edited_programs(new):
        yield f"the agent's file {path} has changed"
    for name in sorted(old.agent.keys() | new.agent.keys()):
        yield from _value_change(
            f"the agent's {name}", old, old.agent.get(name), new, new.agent.get(name)
        )
    ours, theirs = old.settings, new.settings
    if has_verdict:
        ours, theirs = ours | old.grading, theirs | new.grading
    # An option that only one side knows belongs to another release or another grader.
    for name in sorted(ours.keys() & theirs.keys()):
        yield from _value_change(flag_of(name), old, ours[name], new, theirs[name])


def arm_differences(one: ArmRecord, other: ArmRecord, *, any_port: bool = False) -> list[str]:
    """In words, why two runs' arms are not one arm. It is empty if they are.

    Beyond `arm_changes`, this has what a resume takes over from its folder. The host behind a
    router is left to the scorecard, which goes by the calls themselves. `any_port` is for parts of
    a suite, whose machines each have their own server on loopback.
    """
    if any_port and one.endpoint_url:
        one = evolve(one, endpoint_url=with_any_port(one.endpoint_url))
    return [
        *arm_changes(one, other, has_verdict=True),
        *_change("the context window", one.context_window, other.context_window),
        *_change("the adding of cache marks", one.cache_marks, other.cache_marks),
        *_change("the agent's own compressor", one.own_compressor, other.own_compressor),
    ]


def is_same_code(old: MinerRecord, new: MinerRecord) -> bool:
    """Whether the source and files are the same, whatever variables each is given."""
    return _is_same_source(old, new) and not _differing_files(old, new)


def _change(label: str, old: object, new: object) -> Iterator[str]:
    if old != new:
        yield f"{label} was {old!r} and is now {new!r}"


def _value_change(
    label: str, old: ArmRecord, before: Any, new: ArmRecord, after: Any
) -> Iterator[str]:
    if not old.agrees(before, new, after):
        for change in _change(label, before, after):
            names_files = placeless(before, old.paths) != placeless(before, {})
            yield (
                f"{change}, which is more than a move of the same files" if names_files else change
            )


def _miner_changes(old: MinerRecord | None, new: MinerRecord | None) -> Iterator[str]:
    if old is None and new is None:
        return
    if old is None or new is None or not _is_same_source(old, new):
        yield f"the miner's source has changed ({_NEW_ARM})"
        return
    for name in _differing_files(old, new):
        if name in (old.files or {}):
            yield f"the miner's file {name} has changed ({_NEW_ARM})"
        else:
            yield f"the miner did not have the file {name}, and now would (take it away to resume)"
    for name in _differing(old.variables, new.variables):
        if name in (old.variables or {}):
            yield f"the miner's variable {name} has changed ({_NEW_ARM})"
        else:
            yield f"the miner was not passed {name}, and now would be (unset it to resume)"


def _is_same_source(old: MinerRecord, new: MinerRecord) -> bool:
    if old.placeless_sha256 and old.placeless_sha256 == new.placeless_sha256:
        return True
    return old.sha256 == new.sha256


def _differing_files(old: MinerRecord, new: MinerRecord) -> list[str]:
    """What a miner needs from outside its folder is known by a full path, which may move."""
    before, after = old.files or {}, new.files or {}
    gone = {name: before[name] for name in before.keys() - after.keys() if _is_absolute(name)}
    come = {name: after[name] for name in after.keys() - before.keys() if _is_absolute(name)}
    moved = gone | come if sorted(gone.values()) == sorted(come.values()) else {}
    return [name for name in _differing(old.files, new.files) if name not in moved]


def _is_absolute(name: str) -> bool:
    return PurePath(name).is_absolute()


def _differing(old: Mapping[str, str] | None, new: Mapping[str, str] | None) -> list[str]:
    if old is None or new is None:  # it was not recorded
        return []
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
