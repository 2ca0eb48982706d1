"""What each message of a prompt is made of."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve, frozen

from soma_bench.steps import Output, Step, kind_of

TOOL = "tool"
ASSISTANT = "assistant"
PREAMBLE = "tool schemas and system prompt"
OVERHEAD = "not in the log, in each prompt"
FRAMING = "not in the log, in each message"
REPLIES = "the model's output"

_SHORTEST_REPEAT = 12
"""Shorter lines, such as `else:`, come again by chance."""
_NUMBERING = "0123456789 \t:|.→-"


@frozen(kw_only=True, cache_hash=True)
class Label:
    """What some tokens of a prompt are."""

    role: str
    tool: str | None = None
    kind: str | None = None
    """Of the command that a tool's output answers."""
    is_protected: bool = False
    is_repeated: bool = False
    """Lines of output that an earlier message had too."""


class PartFinder:
    """Divides the messages of one conversation, which it must be given in order."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def shares_of(
        self, step: Step, *, hides_words: bool, hides_output: bool
    ) -> list[tuple[Label, float]]:
        """Each part's share of the message, by its length."""
        sizes: list[tuple[Label, int]] = []
        for output in step.outputs:
            sizes += self._parts_of(output, is_protected=hides_output)
        if step.role != TOOL or not sizes:
            sizes.append((Label(role=step.role, is_protected=hides_words), len(step.said) + 1))
            self._remember(step)
        total = sum(size for _, size in sizes)
        return [(label, size / total) for label, size in sizes if size]

    def _parts_of(self, output: Output, *, is_protected: bool) -> Iterator[tuple[Label, int]]:
        lines = output.text.split("\n")
        repeated = sum(len(line) + 1 for line in lines if _content(line) in self._seen)
        self._note(lines)
        tool = output.action.tool if output.action else "unknown"
        label = Label(role=TOOL, tool=tool, kind=kind_of(output.action), is_protected=is_protected)
        yield label, len(output.text) + 1 - repeated
        yield evolve(label, is_repeated=True), repeated

    def _remember(self, step: Step) -> None:
        """Output often echoes what the agent has just written."""
        arguments = [value for action in step.actions for value in action.arguments.values()]
        for text in [step.said, *arguments]:
            if isinstance(text, str):
                self._note(text.split("\n"))

    def _note(self, lines: list[str]) -> None:
        self._seen.update(each for each in map(_content, lines) if len(each) >= _SHORTEST_REPEAT)


def _content(line: str) -> str:
    """Without its number, which differs from one tool to the next."""
    return line.lstrip(_NUMBERING).rstrip()
