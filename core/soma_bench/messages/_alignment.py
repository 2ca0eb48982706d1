"""Where each message that a compressor returns stands among those that it was shown."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from soma_bench._model.work import Message
from soma_bench._wires.parts import call_ids, result_ids
from soma_bench._wires.text import text_of


def align(shown: Sequence[Message], returned: Sequence[Message]) -> list[int]:
    """For each returned message, how many of the shown ones lie before it. The numbers never fall.

    A message is known by its tool calls' ids, or else by its text. One that the compressor wrote
    stands for one that is gone, or else lies just before the next that is known.

    It works from the front and never goes back, unlike a diff, so that the answers still hold
    when both lists have grown.
    """
    places: list[int] = []
    written: list[Message] = []
    start = 0
    for message, index in zip(returned, _known_places(shown, returned), strict=True):
        if index is None:
            written.append(message)
            continue
        places += [*_places_in_gap(written, shown, range(start, index)), index]
        written, start = [], index + 1
    return places + _places_in_gap(written, shown, range(start, len(shown)))


def _known_places(shown: Sequence[Message], returned: Sequence[Message]) -> Iterator[int | None]:
    """The index of the shown message that each was made from. None if it is new, or moved back."""
    by_label: dict[Hashable, list[int]] = defaultdict(list)
    for index, message in enumerate(shown):
        for label in _labels(message):
            by_label[label].append(index)
    last = -1
    for message in returned:
        # By its last label, a message that merges several is known as the newest of them.
        alike = by_label[_labels(message)[-1]]
        later = alike[bisect_right(alike, last) :]
        if not later:
            yield None
            continue
        # Texts repeat, and so do some providers' ids.
        same = [index for index in later if shown[index] == message]
        untouched = [index for index in same if shown[index] is message]
        last = (untouched or same or later)[0]
        yield last


def _labels(message: Message) -> list[Hashable]:
    labels: list[Hashable] = [("call", each) for each in call_ids(message)]
    labels += [("result", each) for each in result_ids(message)]
    return labels or [(_is_reply(message), text_of(message.get("content")))]


def _places_in_gap(written: list[Message], shown: Sequence[Message], gap: range) -> list[int]:
    """The places of the compressor's own messages, where the shown ones in `gap` are gone."""
    if len(written) >= len(gap):
        return _stand_ins(written, shown, gap, otherwise=gap.stop)
    gone = [index for index in gap if not _more_results_follow(shown, index)]
    if gap.start == 0:  # a summary of the opening comes after what it sums up
        return _stand_ins(written[::-1], shown, gone[::-1], otherwise=0)[::-1]
    return _stand_ins(written, shown, gone, otherwise=gap.stop)


def _stand_ins(
    written: list[Message], shown: Sequence[Message], gone: Iterable[int], *, otherwise: int
) -> list[int]:
    """Give each the next place that is gone and was its own side's: the model's, or the other."""
    rest = iter(gone)
    return [
        next((index for index in rest if _is_reply(shown[index]) == _is_reply(message)), otherwise)
        for message in written
    ]


def _more_results_follow(shown: Sequence[Message], index: int) -> bool:
    """The results of parallel calls count as one message, which is the last of them."""
    return [each.get("role") for each in shown[index : index + 2]] == ["tool", "tool"]


def _is_reply(message: Message) -> bool:
    return message.get("role") == "assistant"
