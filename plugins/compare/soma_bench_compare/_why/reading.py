"""Making an attempt's `Course` from its recording, its changes and its patch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from soma_bench import patches
from soma_bench.changes import Change, ChangeTracker
from soma_bench.messages import messages_of
from soma_bench.recording import Call
from soma_bench.steps import Move, Step, Trail, without_noise
from soma_bench_compare._why.course import Course, Hunk, Turn
from soma_bench_compare._why.cut import Cut


def course_of(
    calls: Sequence[Call], tracker: ChangeTracker, held: Mapping[int, Sequence[int]], patch: str
) -> Course:
    """The tracker has followed the calls. `held` has the entries of each call's request."""
    steps = sorted((call for call in calls if call.is_step), key=lambda call: call.number)
    trail = Trail()
    inputs = _Inputs()
    new_inputs = {}
    for call in steps:
        assert call.reply
        request = trail.add(call.number, messages_of(call.wire, call.request), call.reply)
        new_inputs[call.number] = inputs.new_in(request)
    moves = defaultdict(list)
    for move in trail.moves:
        moves[move.call].append(move)
    turns = [
        Turn(call=call, moves=moves[call.number], cuts=cuts, new_inputs=new_inputs[call.number])
        for call, cuts in zip(steps, _cuts_by_call(steps, tracker, held, trail.moves), strict=True)
    ]
    return Course(turns=turns, moves=trail.moves, patch=patch, hunks=list(_hunks(patch)))


class _Inputs:
    """The prompts and outputs of the requests so far."""

    def __init__(self) -> None:
        self._read: dict[int, Step] = {}
        """By `id`, which stays unique only while its step is kept."""
        self._known: defaultdict[int, set[str]] = defaultdict(set)
        """The texts that the message with each number has had."""

    def new_in(self, request: list[Step]) -> list[str]:
        found = []
        for step in request:
            if id(step) in self._read or step.role == "assistant":
                continue
            self._read[id(step)] = step
            texts = [step.said, *(output.text for output in step.outputs)]
            known = self._known[step.message]
            new = [text for text in dict.fromkeys(texts) if text and text not in known]
            # Removing noise is slow, and of use only where a history has been rewritten.
            earlier = set(map(without_noise, known)) if new else set()
            found += [text for text in new if not earlier or without_noise(text) not in earlier]
            known.update(new)
        return found


def _cuts_by_call(
    calls: Sequence[Call],
    tracker: ChangeTracker,
    held: Mapping[int, Sequence[int]],
    moves: Sequence[Move],
) -> Iterator[list[Cut]]:
    standing: dict[int, Cut] = {}  # by entry
    coming = tracker.changes[::-1]
    for call in calls:
        while coming and coming[-1].call <= call.number:
            change = coming.pop()
            standing.pop(change.entry, None)
            if change.kind not in ("restored", "withdrawn"):
                standing[change.entry] = _cut(change, tracker.entries[change.entry].part.ids, moves)
        here = set(held.get(call.number, ()))
        yield [cut for at, cut in standing.items() if at in here or tracker.entries[at].is_added]


def _cut(change: Change, call_ids: Sequence[str], moves: Sequence[Move]) -> Cut:
    before = "\n".join(each.before.text for each in change.texts)
    kept = ("".join(text for kind, text in each.spans() if kind != "cut") for each in change.texts)
    earlier = [move for move in moves if move.call < change.call]
    named = [move for move in earlier if change.role == "tool" and move.action.id in call_ids]
    # Ids may be missing or come again. And the text differs if the report has redacted it.
    alike = [move for move in named or earlier if move.output == before]
    source = next(reversed(alike or named), None)
    return Cut(index=change.id, before=before, after="\n".join(kept), source=source)


def _hunks(patch: str) -> Iterator[Hunk]:
    for file in patches.split(patch.encode(errors="replace")):
        for _, *lines in file.hunks:
            by_sign = defaultdict(list)
            for line in lines:
                by_sign[line[:1]].append(line[1:].decode(errors="replace").rstrip())
            yield Hunk(
                file=file.paths[-1] if file.paths else "",
                removed=tuple(by_sign[b"-"]),
                added=tuple(by_sign[b"+"]),
                context=tuple(by_sign[b" "]),
            )
