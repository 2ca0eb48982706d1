"""An attempt as the actions that the agent took, each with the output that it got back."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve, field, frozen

from soma_bench._model.work import Message
from soma_bench.steps._reader import Action, Output, Step, StepReader


@frozen(kw_only=True)
class Move:
    """An action of the agent's, and what came of it."""

    call: int
    """The call whose reply holds the action."""
    action: Action
    output: str | None = field(default=None, repr=False)
    """As the agent got it, before any miner. None if no later request has it."""


class Trail:
    """Takes an attempt's answered calls in order.

    Actions are read from the replies, so none is lost when the agent shortens its history.
    """

    def __init__(self) -> None:
        self.moves: list[Move] = []
        self._reader = StepReader()
        self._waiting: list[int] = []
        """The places of the moves that have no output yet."""
        self._read: dict[int, Step] = {}
        """By `id`, which stays unique only while its step is kept."""

    def add(self, number: int, messages: Sequence[Message], reply: Message) -> list[Step]:
        """Note a call, and return the steps of its request."""
        steps = self._reader.read(messages)
        # From the end, since a history that was rewritten has the older outputs once more.
        for step in reversed(steps):
            if not self._waiting or id(step) in self._read:
                break
            self._read[id(step)] = step
            for output in reversed(step.outputs):
                self._answer(output)
        known = len(self.moves)
        self.moves += [
            Move(call=number, action=each) for each in self._reader.next_step(reply).actions
        ]
        self._waiting += range(known, len(self.moves))
        return steps

    def _answer(self, output: Output) -> None:
        waiting = {place: self.moves[place].action for place in self._waiting}
        # Some agents rewrite ids, and a request lacks the action if the provider holds the history.
        exact = [place for place, action in waiting.items() if action == output.action]
        alike = [place for place, action in waiting.items() if _may_answer(output, action)]
        for place in (exact or alike)[-1:]:
            self._waiting.remove(place)
            self.moves[place] = evolve(self.moves[place], output=output.text)


def _may_answer(output: Output, action: Action) -> bool:
    return output.action is None or output.action.title == action.title
