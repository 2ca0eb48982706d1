"""Reading each message as the actions that it takes, or the output that it brings."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import field, frozen

from soma_bench import files
from soma_bench._model.work import Message
from soma_bench.messages import shared_prefix, to_chat

TEXT_TOOL = "bash"
"""The tool of a command that the agent wrote in plain text."""

_COMMAND_FIELDS = ("command", "cmd", "keystrokes")
# With one of these beside it, `command` is an editor's verb, such as "view".
_FILE_FIELDS = ("path", "file_path")
_SHELL_FLAGS = ("-c", "-lc")
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMAND_IN_SCRIPT = re.compile(rf'\b(?:{"|".join(_COMMAND_FIELDS)})"?\s*:\s*({_STRING})')

# The ways in which agents without tool calls write an action.
_FUNCTION = re.compile(r"<function=([\w.-]+)>(.*?)(?:</function>|\Z)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_TAGGED = re.compile(
    r"<(execute_\w+|\w*command|keystrokes)(?: [^>\n]*)?>\n?(.*?)\n?</\1>", re.DOTALL
)
_KEYSTROKES = re.compile(rf'"keystrokes"\s*:\s*({_STRING})')
_FENCED = re.compile(r"```[ \t]*(\w*)[^\n`]*\n(.*?)\r?\n[ \t]*```", re.DOTALL)
_SHELL_LANGUAGE = re.compile(r"sh|shell|zsh|\w*bash\w*")
_OUTPUT = re.compile(r"\s*(<returncode>|<output>|observation:|execution result)", re.IGNORECASE)


@frozen(kw_only=True)
class Action:
    """A tool call, or a command in the agent's text."""

    tool: str
    arguments: Mapping[str, Any] = field(repr=False)
    """Those that are no JSON object, such as a patch, are the text of `input`."""
    command: str | None = None
    """What it runs in a shell, if anything."""
    id: str = ""

    @property
    def file(self) -> str | None:
        """The file or folder that a tool other than a shell works on."""
        named = (self.arguments.get(name) for name in _FILE_FIELDS)
        return next((each for each in named if isinstance(each, str)), None)

    @property
    def title(self) -> str:
        """What a reader knows it by: its command, or else its tool with its file or arguments."""
        if self.command is not None:
            return self.command
        if self.file is not None:
            return f"{self.arguments.get('command') or self.tool} {self.file}"
        return " ".join([self.tool, *map(str, self.arguments.values())])


@frozen(kw_only=True)
class Output:
    """What an action gave back."""

    message: int
    text: str = field(repr=False)
    action: Action | None
    """None if the conversation does not hold it."""


@frozen(kw_only=True)
class Step:
    """One message, or one item of a Responses request."""

    message: int
    role: str
    """As in Chat, so a message that holds nothing but output has the role `tool`."""
    said: str = field(default="", repr=False)
    """Its text that is no output, with any reasoning and any command in plain text."""
    actions: tuple[Action, ...] = ()
    outputs: tuple[Output, ...] = ()


def steps_of(messages: Sequence[Message]) -> list[Step]:
    """One step for each message."""
    return StepReader().read(messages)


class StepReader:
    """Reads the requests of one conversation, and of each only what the last one lacked."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._steps: list[Step] = []

    def read(self, messages: Sequence[Message]) -> list[Step]:
        """One step for each message. A message that the last request had keeps its `Step`."""
        known = shared_prefix(self._messages, messages)
        del self._steps[known:]
        self._messages = list(messages)
        for message in messages[known:]:
            self._steps.append(self.next_step(message))
        return list(self._steps)

    def next_step(self, message: Message) -> Step:
        """What the message is if it follows those last read, as their reply does."""
        index = len(self._steps)
        role, said = "tool", ""
        actions: list[Action] = []
        outputs = []
        for part in to_chat(message):
            text = part["content"]
            if part["role"] == "tool":
                action = self._action_named(part["tool_call_id"])
                outputs.append(Output(message=index, text=text, action=action))
            elif self._is_output(part):
                action = next(iter(self._steps[-1].actions), None)
                outputs.append(Output(message=index, text=text, action=action))
            else:
                role = part["role"]
                said = "\n".join(filter(None, [part.get("reasoning_content"), text]))
                actions = [_tool_call(each) for each in part.get("tool_calls", ())]
                if role == "assistant" and not actions and not self._calls_tools():
                    actions = _written_actions(text)
        return Step(
            message=index, role=role, said=said, actions=tuple(actions), outputs=tuple(outputs)
        )

    def _latest_actions(self) -> Iterator[Action]:
        return (action for step in reversed(self._steps) for action in step.actions)

    def _action_named(self, call_id: str) -> Action | None:
        return next((each for each in self._latest_actions() if each.id == call_id), None)

    def _calls_tools(self) -> bool:
        """Code in the text of such an agent is only shown to the user."""
        latest = next(self._latest_actions(), None)
        return latest is not None and bool(latest.id)

    def _is_output(self, part: Message) -> bool:
        if part["role"] not in ("user", "function") or not self._steps:
            return False
        if part["role"] == "function" or _OUTPUT.match(part["content"]):
            return True
        return any(not action.id for action in self._steps[-1].actions)


def _tool_call(call: Message) -> Action:
    text = call["function"]["arguments"]
    arguments = _parsed(text)
    if not isinstance(arguments, dict):
        arguments = {"input": text}
    tool = call["function"]["name"]
    return Action(tool=tool, arguments=arguments, command=_command(arguments), id=call["id"])


def _command(arguments: Mapping[str, Any]) -> str | None:
    if any(name in arguments for name in _FILE_FIELDS):
        return None
    match next((arguments[name] for name in _COMMAND_FIELDS if name in arguments), None):
        case str(command):
            return command
        case [_, flag, str(command)] if flag in _SHELL_FLAGS:
            return command
        case list(words):
            return shlex.join(map(str, words))
    # Codex's models may write a script that calls the shell tool.
    script = arguments.get("input")
    if isinstance(script, str) and not script.lstrip().startswith("***"):
        return "\n".join(_unquoted(_COMMAND_IN_SCRIPT.findall(script))) or None
    return None


def _written_actions(text: str) -> list[Action]:
    actions = []
    for tool, body in _FUNCTION.findall(text):
        arguments = dict(_PARAMETER.findall(body))
        actions.append(Action(tool=tool, arguments=arguments, command=_command(arguments)))
    return actions or [
        Action(tool=TEXT_TOOL, arguments={"command": command}, command=command)
        for command in _written_commands(text)
    ]


def _written_commands(text: str) -> list[str]:
    if commands := [body for _, body in _TAGGED.findall(text)]:
        return commands
    if commands := _unquoted(_KEYSTROKES.findall(text)):
        return commands
    fenced = _FENCED.findall(text)
    if commands := [body for language, body in fenced if _SHELL_LANGUAGE.fullmatch(language)]:
        return commands
    # SWE-agent runs the last block, which names no language.
    return [body for language, body in fenced[-1:] if not language]


def _unquoted(strings: list[str]) -> list[str]:
    return [text for text in map(_parsed, strings) if isinstance(text, str)]


def _parsed(text: str) -> object:
    with contextlib.suppress(ValueError):
        return files.loads(text)
    return None
