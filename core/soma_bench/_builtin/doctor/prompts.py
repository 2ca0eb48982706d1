"""The short conversation that stands in for an agent's."""

from __future__ import annotations

import contextlib
import secrets
from typing import Any

from soma_bench._model.work import Message
from soma_bench._proxy.meter import message_in
from soma_bench._wires.api import ODD_SHAPE, Api, Body, Json, Tool, dig
from soma_bench.files import loads

MOST_TURNS = 3
OUTPUT_CAP = 2048
"""Far more than the answer needs, since a model that reasons does so first."""
# Ten tokens a line. Some models cache no prefix of fewer than 4,096.
FILLER = "You may skip all the text on this line.\n" * 430

TOOL = Tool(
    "bash",
    "Run a shell command, and get its output.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)
_TASK = "Run `echo ready` with the bash tool. Then answer with its output alone."
_REMINDER = "Call the bash tool now, with the command `echo ready`."
_TOOL_OUTPUT = "ready"


class Conversation:
    """Asks for one call of a tool, and answers it. The command is never run."""

    def __init__(self, api: Api, model: str, cap: int) -> None:
        self._api = api
        self._model = model
        self._cap = cap
        # A prefix of its own, so that an earlier check's cache cannot hide the price of writing.
        self._system = f"You are a coding agent, in check {secrets.token_hex(4)}.\n{FILLER}"
        self._history: list[Message] = [{"role": "user", "content": _TASK}]

    def request(self) -> Json:
        """The next one, with all that was said so far."""
        body = self._api.agents_request(self._system, list(self._history), TOOL, self._cap)
        return {"model": self._model, **body}

    def add(self, reply: Body) -> None:
        """Take the model's reply, and answer it."""
        self._history += map(_as_sent_back, self._api.history_items(reply))
        if calls := tool_calls(self._api, reply):
            self._history += self._api.tool_results([each["id"] for each in calls], _TOOL_OUTPUT)
        else:
            self._history.append({"role": "user", "content": _REMINDER})


def tool_calls(api: Api, reply: Body) -> list[Json]:
    """Those in a reply, in the form of Chat Completions."""
    return list((message_in(api, reply) or {}).get("tool_calls") or ())


def is_usable(call: Json) -> bool:
    """Whether an agent could carry out this call, and answer it."""
    with contextlib.suppress(*ODD_SHAPE):
        command = loads(dig(call, "function", "arguments"))["command"]
        return bool(call["id"] and command and dig(call, "function", "name") == TOOL.name)
    return False


def _as_sent_back(item: Message) -> Message:
    """Without what only a stream has, which strict servers refuse in a request."""
    kept = {name: value for name, value in item.items() if value is not None or name == "content"}
    if isinstance(kept.get("tool_calls"), list):
        kept["tool_calls"] = list(map(_without_index, kept["tool_calls"]))
    return kept


def _without_index(call: Any) -> Any:
    if not isinstance(call, dict):
        return call
    return {name: value for name, value in call.items() if name != "index"}
