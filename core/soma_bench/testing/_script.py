"""What a scripted model can do, in words that suit any agent's tools."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

from attrs import field, frozen

from soma_bench._model.work import Message, Wire

_TURNS_SO_FAR = re.compile(r"Scripted turns so far: (\d+)")


@frozen
class Say:
    """Answer in text, which ends most agents' work."""

    text: str = "Done."


@frozen
class ToolCall:
    """Call exactly this tool."""

    name: str
    arguments: Mapping[str, Any]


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


Action = Say | ToolCall | Shell | Read | Write | Edit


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

    action: Action


Step = Action | Fault | Stale | Cut | Stall | Unbilled


@frozen
class Conversation:
    """The request that a script must answer."""

    wire: Wire
    body: Mapping[str, Any] = field(repr=False)
    messages: list[Message] = field(repr=False)
    """In Chat Completions form whatever the wire, with text content."""

    @property
    def prompt(self) -> str:
        """The first user message."""
        return next((str(m["content"]) for m in self.messages if m["role"] == "user"), "")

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
        for offered in self.body.get("tools") or ():
            tool = offered.get("function", offered)
            schema = tool.get("parameters") or tool.get("input_schema") or {}
            if "name" in tool:
                found[tool["name"]] = set(schema.get("properties", ()))
        return found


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
    """Most agents take their tools away for it. Claude Code keeps them, and asks for a tag."""
    if not talk.tools or talk.body.get("tool_choice") == "none":
        return True
    since_last_reply = takewhile(lambda each: each["role"] != "assistant", reversed(talk.messages))
    return any(m["role"] == "user" and "<analysis>" in m["content"] for m in since_last_reply)


def by_prompt(scripts: Mapping[str, Script]) -> Script:
    """The first script whose key occurs in the prompt."""

    def choose(talk: Conversation) -> Step:
        for needle, script in scripts.items():
            if needle in talk.prompt:
                return script(talk)
        return Fault(400, "The scripted model has no script for this prompt.")

    return choose


def in_agents_terms(action: Action, talk: Conversation) -> Say | ToolCall:
    """Use the agent's own file tools where it has them, else its shell."""
    tools = talk.tools
    match action:
        case Read(path) if "read" in tools:
            return ToolCall("read", {"path": path})
        case Read(path) if "view" in tools:
            return ToolCall("view", {"path": _absolute(path, talk)})
        case Read(path) if "Read" in tools:
            return ToolCall("Read", {"file_path": path})
        case Read(path):
            return _shell(shlex.join(["cat", path]), tools)
        case Write(path, text) if "write" in tools:
            return ToolCall("write", {"path": path, "content": text})
        case Write(path, text) if "Write" in tools:
            return ToolCall("Write", {"file_path": path, "content": text})
        case Write(path, text):
            script = 'mkdir -p "$(dirname "$1")" && printf %s "$2" > "$1"'
            return _shell(shlex.join(["sh", "-c", script, "sh", path, text]), tools)
        case Edit(path, old, new) if "edits" in tools.get("edit", ()):
            return ToolCall("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]})
        case Edit(path, old, new) if "old_str" in tools.get("edit", ()):
            return ToolCall("edit", {"path": _absolute(path, talk), "old_str": old, "new_str": new})
        case Edit(path, old, new) if "Edit" in tools:
            return ToolCall("Edit", {"file_path": path, "old_string": old, "new_string": new})
        case Edit(path, old, new):
            return _shell(shlex.join(["python3", "-c", _REPLACE, path, old, new]), tools)
        case Shell(command):
            return _shell(command, tools)
        case _:
            return action


_REPLACE = (
    "import os, sys; path, old, new = map(os.fsencode, sys.argv[1:]);"
    " text = open(path, 'rb').read(); assert old in text;"
    " open(path, 'wb').write(text.replace(old, new, 1))"
)


def _shell(command: str, tools: Mapping[str, set[str]]) -> ToolCall:
    name = next((name for name in ("exec", "bash", "Bash", "shell") if name in tools), None)
    if name is None:
        raise LookupError(f"the agent offers no shell tool, only: {', '.join(tools) or 'nothing'}")
    # Both real agents would send a slow command to the background, and the script on without it.
    extras = {"description": "Run a command", "initial_wait": 300, "yieldMs": 120_000}
    return ToolCall(name, {"command": command} | {k: extras[k] for k in extras if k in tools[name]})


def _absolute(path: str, talk: Conversation) -> str:
    """Copilot's file tools take absolute paths; its system prompt says where it is."""
    found = re.search(r"Current working directory: (.+)", str(talk.messages[0]["content"]))
    return path if path.startswith("/") or not found else f"{found[1].strip()}/{path}"
