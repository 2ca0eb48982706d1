"""Finding the uses of one conversation."""

from __future__ import annotations

from typing import Any, Protocol

from attrs import evolve

from soma_bench._model.work import Message
from soma_bench.steps import Action, StepReader
from soma_bench.uses import _evidence as evidence
from soma_bench.uses import _names as names
from soma_bench.uses._edits import strings_in
from soma_bench.uses._history import Found, History, Text, latest
from soma_bench.uses._matching import Clue, has_name, readable
from soma_bench.uses._use import Kind, Use

_EXCERPT = 300


class AgentCall(Protocol):
    """A call as the agent made it. The preamble is what its request has ahead of the messages."""

    @property
    def preamble(self) -> list[Any]: ...
    @property
    def messages(self) -> list[Message]: ...
    @property
    def reply(self) -> Message | None: ...


class UseFinder:
    """Is fed one conversation's calls in order, and reads of each only what is new."""

    def __init__(self) -> None:
        self._reader = StepReader()
        self._history = History()
        self._preamble: list[Any] = []
        self._preamble_text = Text("")

    def uses_in(self, number: int, request: AgentCall) -> list[Use]:
        """Those in the call's reply: at most one for each action, and no two alike."""
        if not request.reply:
            return []
        if request.preamble != self._preamble:
            self._preamble = request.preamble
            self._preamble_text = Text(readable("\n".join(strings_in(self._preamble))))
        self._history.follow(self._reader.read(request.messages), self._preamble_text)
        actions = self._reader.next_step(request.reply).actions
        uses: dict[tuple[str, ...], Use] = {}
        for action in actions:
            if use := self._use(number, action):
                uses.setdefault(use.evidence, use)
        return list(uses.values())

    def _use(self, number: int, action: Action) -> Use | None:
        history = self._history
        found: dict[Kind, list[Found]] = {
            "edit": evidence.of_edit(action, history),
            "path": list(names.of_paths(action, history)),
            "symbol": list(names.of_symbols(action, history)),
        }
        kinds = []
        from_output: dict[Clue, int] = {}
        # These make no use, but they are lost if a miner removes the agent's own text as well.
        agents_own: dict[Clue, int] = {}
        for kind, clues in found.items():
            covered = "\n".join(clue.text for clue in [*from_output, *agents_own])
            for clue, output in clues:
                loose = evolve(clue, form="fragment") if clue.form == "lines" else clue
                if has_name(covered, clue.text) or latest(history.given, loose):
                    continue
                is_repeated = latest(history.own, loose) is not None
                # A name counts when it is first written, and a file's line at each edit.
                if is_repeated and (kind != "edit" or history.is_agents_own(loose)):
                    agents_own[loose] = output.message
                else:
                    from_output[evolve(clue, is_repeated=is_repeated)] = output.message
                    kinds.append(kind)
        if not kinds:
            return None
        places = tuple((from_output | agents_own).items())
        return Use(
            call=number,
            kind=kinds[0],
            excerpt=_excerpt(action),
            evidence=tuple(clue.text for clue, _ in places),
            message=places[0][1],
            clues=places,
        )


def _excerpt(action: Action) -> str:
    text = action.command or " ".join([action.tool, *strings_in(action.arguments)])
    return text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}…"
