"""What the agent had before it at one call, by who wrote it."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import frozen

from soma_bench.steps import Action, Step
from soma_bench.uses._edits import strings_in
from soma_bench.uses._matching import Clue, has_name, readable
from soma_bench.uses._sed import sed_targets


@frozen
class Text:
    """One output, or what one message says."""

    content: str
    message: int = 0
    action: Action | None = None

    def is_about(self, name: str) -> bool:
        """Whether the action that it answers names this file."""
        arguments = self.action.arguments if self.action else {}
        return any(has_name(each, name) for each in strings_in(arguments))


Found = tuple[Clue, Text]
"""A clue, and the output that showed it."""


class History:
    """The texts of a request. It grows with the conversation."""

    def __init__(self) -> None:
        self.outputs: list[Text] = []
        self.own: list[Text] = []
        """What the agent wrote, with the lines that it wrote as patterns."""
        self.given: list[Text] = []
        """What the user and the harness wrote."""
        self._steps: list[Step] = []

    def follow(self, steps: list[Step], preamble: Text) -> None:
        """Take the next request's steps, of which those that are new are read."""
        known = 0
        for old, new in zip(self._steps, steps, strict=False):
            if old is not new:
                break
            known += 1
        self._steps = steps
        del self.given[:1]
        for texts in (self.outputs, self.own, self.given):
            while texts and texts[-1].message >= known:
                texts.pop()
        self.given.insert(0, preamble)
        for step in steps[known:]:
            self._add(step)

    def is_agents_own(self, clue: Clue) -> bool:
        """Whether the agent wrote it before any output showed it."""
        written = [text.message for text in showing(self.own, clue)]
        shown = [text.message for text in showing(self.outputs, clue)]
        return bool(written) and (not shown or min(written) < min(shown))

    def _add(self, step: Step) -> None:
        for output in step.outputs:
            self.outputs.append(Text(readable(output.text), step.message, output.action))
        arguments = strings_in([action.arguments for action in step.actions])
        if said := "\n".join([step.said, *arguments]):
            writer = self.own if step.role == "assistant" else self.given
            writer.append(Text(readable(said), step.message))
        for command in (action.command or "" for action in step.actions):
            if "\\" in command:
                quoted = [each for each in sed_targets(command) if isinstance(each, str)]
                escaped = "\n".join(each for each in quoted if each not in command)
                self.own.append(Text(escaped, step.message))


def showing(texts: list[Text], clue: Clue) -> Iterator[Text]:
    """Those that show the clue, the latest first."""
    core = clue.core
    return (text for text in reversed(texts) if core in text.content and clue.is_in(text.content))


def latest(texts: list[Text], clue: Clue) -> Text | None:
    """The last that shows the clue, if any does."""
    return next(showing(texts, clue), None)
