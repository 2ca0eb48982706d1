"""What a scripted model can do, in words that suit any agent's tools."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import dropwhile, takewhile
from typing import Any

from attrs import field, frozen

from soma_bench._model.work import Message, Wire
from soma_bench.messages import messages_of

_TURNS_SO_FAR = re.compile(r"Scripted turns so far: (\d+)")
# Claude Code's and Codex's.
_REQUESTS_FOR_A_SUMMARY = ("<analysis>", "CONTEXT CHECKPOINT COMPACTION")


@frozen
class Say:
    """Answer in text, which ends most agents' work."""

    text: str = "Done."


@frozen
class ToolCall:
    """Call exactly this tool."""

    name: str
    arguments: Mapping[str, Any]
    namespace: str | None = field(default=None, kw_only=True, repr=False)
    """By default, the one in which the agent offers a tool of this name."""


@frozen
class CustomToolCall:
    """Call a tool that takes free text in place of JSON. Only OpenAI's APIs have such tools."""

    name: str
    input: str
    namespace: str | None = field(default=None, kw_only=True, repr=False)


@frozen
class Shell:
    """Run a command with the agent's shell tool."""

    command: str


@frozen
class Read:
    """Read a file, with whichever tool the agent has for that."""

    path: str


@frozen
class Write:
    """Create or replace a file."""

    path: str
    text: str


@frozen
class Edit:
    """Replace the first `old` in a file with `new`."""

    path: str
    old: str
    new: str


Action = Say | ToolCall | CustomToolCall | Shell | Read | Write | Edit


@frozen
class Thinking:
    """Reason, then do `action`. The reasoning is signed on Messages and encrypted on Responses."""

    action: Action
    text: str = "Let me think."


@frozen
class Fault:
    """Answer with an error. With status 200 it comes inside the body or stream."""

    status: int
    message: str = "A scripted fault."
    headers: Mapping[str, str] = field(factory=dict)
    code: str | int | None = None
    body: Any = None
    """The whole error as some provider words it, in place of `message` and `code`."""


@frozen
class Stale:
    """Close the connection without an answer, as a server does with one that it had kept open."""


@frozen
class Cut:
    """Break off half-way through a reply: by dropping the connection, or as if it were whole."""

    cleanly: bool = False


@frozen
class Stall:
    """Begin a reply, then send only keep-alives until the caller gives up."""


@frozen
class Unbilled:
    """Do `action`, but leave the usage out of the reply."""

    action: Action | Thinking


@frozen
class Billed:
    """Do `action`, and bill a prompt of this size, as a cheap way to fill an agent's window."""

    action: Action | Thinking
    prompt_tokens: int
    output_tokens: int | None = None
    """By default, as for any reply."""


Step = Action | Thinking | Fault | Stale | Cut | Stall | Unbilled | Billed


@frozen
class Conversation:
    """The request that a script must answer."""

    wire: Wire
    body: Mapping[str, Any] = field(repr=False)
    messages: list[Message] = field(repr=False)
    """In Chat Completions form whatever the wire, with text content."""

    @property
    def prompt(self) -> str:
        """The user's messages before the first reply. An agent may put its own before the task."""
        from_the_first = dropwhile(lambda each: each["role"] != "user", self.messages)
        return _users_text(takewhile(lambda each: each["role"] != "assistant", from_the_first))

    @property
    def tool_results(self) -> list[str]:
        """The text of each, in order."""
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def turn(self) -> int:
        """How many replies came before. Call ids count, since a miner may drop old messages."""
        replies = [message for message in self.messages if message["role"] == "assistant"]
        ids = " ".join(str(c["id"]) for reply in replies for c in reply.get("tool_calls") or ())
        turns = [int(number) + 1 for number in re.findall(r"\bturn(\d+)\b", ids)]
        said = (message["content"] for message in self.messages if message["role"] != "tool")
        summarised = [int(number) for text in said for number in _TURNS_SO_FAR.findall(text)]
        return max([len(replies), *turns, *summarised])

    @property
    def tools(self) -> dict[str, set[str]]:
        """The parameter names of each tool on offer."""
        found = {}
        for tool in self._offered():
            schema = tool.get("parameters") or tool.get("input_schema") or {}
            found[tool["name"]] = set(schema.get("properties", ()))
        return found

    @property
    def custom_tools(self) -> set[str]:
        """The names of those that take free text."""
        custom = (tool for tool in self._offered() if tool.get("type") == "custom")
        return {tool["name"] for tool in custom if "input_schema" not in tool}

    def namespace_of(self, name: str) -> str | None:
        """The namespace in which that tool is on offer, if it is in one."""
        return next((tool["namespace"] for tool in self._offered() if tool["name"] == name), None)

    def _offered(self) -> Iterator[dict[str, Any]]:
        """Responses also takes tools as items of the history."""
        yield from _named_tools(self.body.get("tools") or ())
        for item in messages_of(self.wire, self.body):
            if isinstance(item, dict):
                yield from _named_tools(item.get("tools") or ())


def _named_tools(
    tools: Iterable[Mapping[str, Any]], namespace: str | None = None
) -> Iterator[dict[str, Any]]:
    for offered in tools:
        tool = {**offered, **(offered.get("function") or offered.get("custom") or {})}
        if tool.get("type") == "namespace":
            yield from _named_tools(tool["tools"], tool["name"])
        elif "name" in tool:
            yield tool | {"namespace": namespace}


def _users_text(messages: Iterable[Message]) -> str:
    return "\n".join(str(each["content"]) for each in messages if each["role"] == "user")


Script = Callable[[Conversation], Step]


def steps(*sequence: Step) -> Script:
    """One step a turn, then `Say()`."""
    return lambda talk: sequence[talk.turn] if talk.turn < len(sequence) else Say()


def summarising(script: Script) -> Script:
    """For long tasks: also answer an agent that asks for a summary, and go on from it."""

    def answer(talk: Conversation) -> Step:
        if not _asks_for_a_summary(talk):
            return script(talk)
        return Say(
            f"A summary of the work on: {talk.prompt[:500]}\nScripted turns so far: {talk.turn}"
        )

    return answer


def _asks_for_a_summary(talk: Conversation) -> bool:
    """Most agents take their tools away for it. The others are known by their words."""
    if not talk.tools or talk.body.get("tool_choice") == "none":
        return True
    since_last_reply = takewhile(lambda each: each["role"] != "assistant", reversed(talk.messages))
    asked = _users_text(since_last_reply)
    return any(words in asked for words in _REQUESTS_FOR_A_SUMMARY)


def by_prompt(scripts: Mapping[str, Script]) -> Script:
    """The first script whose key occurs in the prompt, or else in any user message."""

    def choose(talk: Conversation) -> Step:
        for text in (talk.prompt, _users_text(talk.messages)):
            for needle, script in scripts.items():
                if needle in text:
                    return script(talk)
        return Fault(400, "The scripted model has no script for this prompt.")

    return choose
