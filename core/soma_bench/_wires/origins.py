"""Which Chat message a miner made each of its own from, so that it gets that one's ids back.

A miner may copy or rebuild a message, so only what any Chat message has can tell.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from difflib import SequenceMatcher
from itertools import groupby

from soma_bench._model.work import Message
from soma_bench._wires.parts import Outline, outline
from soma_bench._wires.text import prompt_text, text_of

_ENOUGH_IN_COMMON = 16  # characters


def origins(
    messages: Sequence[Message], returned: Sequence[Message], hidden: Set[int]
) -> list[int | None]:
    """For each returned message, its index in `messages`. None if the miner wrote it.

    Those at `hidden` were put back after the miner, so they say nothing of their neighbours.
    """
    put_back = {id(messages[index]): index for index in hidden}
    places = [index for index in range(len(messages)) if index not in hidden]
    own = [each for each in returned if id(each) not in put_back]
    among_shown = _matched([messages[index] for index in places], own)
    found = (None if index is None else places[index] for index in among_shown)
    return [put_back[id(each)] if id(each) in put_back else next(found) for each in returned]


def _matched(shown: Sequence[Message], returned: Sequence[Message]) -> list[int | None]:
    old, new = _labels(shown, returned)
    found: list[int | None] = [None] * len(returned)
    if _all_in_place(shown, returned, old, new):
        found[: len(shown)] = range(len(shown))
        return found
    # The longest runs come first, so of two equal messages its neighbours tell which is left.
    for start, at, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
        found[at : at + size] = range(start, start + size)
    _add_moved(found, shown, returned, old, new)
    _add_reworded(found, shown, returned)
    return found


def _labels(
    shown: Sequence[Message], returned: Sequence[Message]
) -> tuple[list[Hashable], list[Hashable]]:
    """Equal for messages that say the same. One that came back untouched has its own index."""
    indices = {id(message): index for index, message in enumerate(shown)}
    untouched = indices.keys() & map(id, returned)

    def label(message: Message) -> Hashable:
        if id(message) in untouched:
            return indices[id(message)]
        if message.get("role") == "tool":
            return outline(message)
        return outline(message), prompt_text([message.get("content"), message.get("tool_calls")])

    return list(map(label, shown)), list(map(label, returned))


def _all_in_place(
    shown: Sequence[Message], returned: Sequence[Message], old: list[Hashable], new: list[Hashable]
) -> bool:
    """Whether the miner has only edited messages where they are, and perhaps appended some."""
    if len(returned) < len(shown):
        return False
    changed = [index for index in range(len(shown)) if old[index] != new[index]]
    if any(outline(shown[index]) != outline(returned[index]) for index in changed):
        return False
    gone = {old[index] for index in changed}
    return gone.isdisjoint([*(new[index] for index in changed), *new[len(shown) :]])


def _add_moved(
    found: list[int | None],
    shown: Sequence[Message],
    returned: Sequence[Message],
    old: list[Hashable],
    new: list[Hashable],
) -> None:
    """Those that are out of order, or whose turn has changed: known by a call's id or by label."""
    taken = set(found)
    free: dict[Hashable, list[int]] = defaultdict(list)
    for index, message in enumerate(shown):
        for key in (old[index], *_ids(outline(message))):
            free[key].append(index)
    last = -1
    for position, message in enumerate(returned):
        if found[position] is None:
            keys = _ids(outline(message)) or [new[position]]
            # A message that merges several is known as the first of them.
            by_key = ([index for index in free[key] if index not in taken] for key in keys)
            alike = next(filter(None, by_key), [])
            later = [index for index in alike if index > last]
            found[position] = next(iter(later or alike), None)
            taken.add(found[position])
        if (index_found := found[position]) is not None:
            last = index_found


def _ids(shape: Outline) -> list[Hashable]:
    return [(shape.role, call_id) for call_id in (*shape.call_ids, *shape.result_ids)]


def _add_reworded(
    found: list[int | None], shown: Sequence[Message], returned: Sequence[Message]
) -> None:
    """Those without an id whose text has changed. Each lies between the same neighbours."""
    taken = set(found)
    for positions, gap in list(_gaps(found, len(shown))):
        gone = [index for index in gap if index not in taken]
        for count, position in enumerate(positions):
            written = [returned[each] for each in positions[count : count + 2]]
            choice = _edited_one(written, [shown[index] for index in gone])
            if choice is not None:
                found[position] = gone[choice]
                taken.add(gone[choice])
                gone = gone[choice + 1 :]


def _gaps(found: list[int | None], shown_count: int) -> Iterator[tuple[list[int], range]]:
    """Each run of returned messages that are not known, and the shown ones in their place."""
    edges = [-1, *found, shown_count]
    for is_unknown, group in groupby(range(len(found)), key=lambda at: found[at] is None):
        if is_unknown:
            positions = list(group)
            before, after = edges[positions[0]], edges[positions[-1] + 2]
            assert before is not None and after is not None
            yield positions, range(before + 1, after)


def _edited_one(written: list[Message], gone: list[Message]) -> int | None:
    """Which of `gone` the first of `written` is. A summary of several is none of them."""
    role, text = written[0].get("role"), text_of(written[0].get("content"))
    if role == "tool":
        return None
    for index, message in enumerate(gone):
        if message.get("role") == role and _resembles(text, text_of(message.get("content"))):
            return index
    if list(map(outline, written)) == list(map(outline, gone[:2])):
        return 0
    return None


def _resembles(new: str, old: str) -> bool:
    """Whether they begin or end alike, as after a cut."""
    size = min(len(new), len(old), _ENOUGH_IN_COMMON)
    return size > 0 and (new[:size] == old[:size] or new[-size:] == old[-size:])
