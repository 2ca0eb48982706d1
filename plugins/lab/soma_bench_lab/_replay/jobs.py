"""A replay's work, in pieces that any process can do."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from attrs import frozen

from soma_bench import UsageError
from soma_bench_lab._replay.page import Cuts
from soma_bench_lab._replay.replayer import ReplayedConversation
from soma_bench_lab._sources.conversations import Conversation

_MOST_MINERS_AT_ONCE = 16  # each has a process or a container while its conversation lasts


@frozen
class Listed:
    """A conversation as it was when the replay began. A log that is still written may grow."""

    id: str
    calls: int
    notes: tuple[str, ...]


@frozen
class Job:
    """One conversation with some of the miners."""

    conversation: Listed
    miners: tuple[str, ...]


@frozen
class Done:
    """The outcome of a job. It is small, and can be pickled."""

    job: Job
    record: ReplayedConversation
    cuts: dict[str, Cuts]
    """For the page, by miner."""
    tokenized: set[bytes]
    """The digests of the texts that its process had not counted before."""


def listing(sources: Iterable[Conversation]) -> list[Listed]:
    """Read everything once, so that bad input is refused before any work is done."""
    return [Listed(each.id, sum(1 for _ in each.requests), each.notes) for each in sources]


def jobs_for(conversations: Sequence[Listed], miners: Sequence[str], processes: int) -> list[Job]:
    """One for each conversation, or several if it is more than one process's share of the work."""
    all_calls = sum(each.calls for each in conversations)
    jobs = []
    for conversation in conversations:
        shares = math.ceil(processes * conversation.calls / all_calls)
        size = min(math.ceil(len(miners) / shares), _MOST_MINERS_AT_ONCE)
        starts = range(0, len(miners), size)
        jobs += [Job(conversation, tuple(miners[start : start + size])) for start in starts]
    return jobs


def by_conversation(outcomes: Iterable[Done]) -> Iterator[Done]:
    """Join the outcomes of each conversation's jobs, which come one after another."""
    for conversation, (first, *others) in groupby(outcomes, lambda each: each.job.conversation):
        for other in others:
            # Each has read it for itself, and a run that is still going may have begun it anew.
            if other.record.baseline.charges != first.record.baseline.charges:
                raise _changed(conversation)
            first.record.by_miner.update(other.record.by_miner)
            first.cuts.update(other.cuts)
            first.tokenized.update(other.tokenized)
        whole = Job(conversation, tuple(first.record.by_miner))
        yield Done(whole, first.record, first.cuts, first.tokenized)


class Reader:
    """Finds the conversations of one process's jobs, which is quickest if they come in order."""

    def __init__(self, sources: Iterable[Conversation]) -> None:
        self._sources = sources
        self._rest: Iterator[Conversation] = iter(())
        self._passed: set[str] = set()

    def find(self, wanted: Listed) -> Conversation:
        """With all the calls that it has by now."""
        if not self._passed or wanted.id in self._passed:
            self._rest, self._passed = self._from_the_start(), set()
        for conversation in self._rest:
            self._passed.add(conversation.id)
            if conversation.id == wanted.id:
                return conversation
        raise _changed(wanted)

    def _from_the_start(self) -> Iterator[Conversation]:
        for conversation in self._sources:
            yield conversation
            deque(conversation.requests, maxlen=0)  # its unread rows would pass for the next one


def _changed(conversation: Listed) -> UsageError:
    return UsageError(
        f"The conversation {conversation.id} was removed or rewritten during the replay.",
        remedy="Run it again, on a copy if the recording is still being written.",
    )
