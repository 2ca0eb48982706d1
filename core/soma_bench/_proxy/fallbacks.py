"""Noticing an agent that answers a refusal by asking again in another form.

It may keep that form for the rest of its attempt, which is then unlike the other arms'.
"""

from __future__ import annotations

from typing import Any

from attrs import frozen

from soma_bench._wires import APIS
from soma_bench._wires.cache_marks import unmarked
from soma_bench.messages import messages_of, signed_reasoning
from soma_bench.recording import Call


@frozen
class _Form:
    turn: tuple[int, int]
    """Its replies and its tools, counted. A sub-agent's request is no second try of this one."""
    parts: dict[str, Any]

    @classmethod
    def of(cls, call: Call) -> _Form:
        body, history_field = call.request, APIS[call.wire].history_field
        messages = [each for each in messages_of(call.wire, body) if isinstance(each, dict)]
        roles = [message.get("role") for message in messages]
        parts = {name: unmarked(value) for name, value in body.items() if name != history_field}
        # After an error inside a stream, agents ask once without one. The model reads the same.
        parts.pop("stream", None)
        parts["system messages"] = "system" in roles
        parts["signed reasoning"] = any(map(signed_reasoning, messages))
        tools = body.get("tools")
        return cls((roles.count("assistant"), len(tools) if isinstance(tools, list) else 0), parts)


class Fallbacks:
    """What one attempt's agent changed in the requests that were refused."""

    def __init__(self) -> None:
        self.changed: set[str] = set()
        """Fields of the request, `system messages` or `signed reasoning`."""
        self._refused: _Form | None = None

    def note_refusal(self, call: Call) -> None:
        """The agent is being told that the provider does not take this request."""
        self._refused = _Form.of(call)

    def note_request(self, call: Call) -> None:
        """Compare a new request of the agent's with the refused one, if it takes its place."""
        if self._refused is None:
            return
        before, now = self._refused, _Form.of(call)
        if now.turn == before.turn:
            for name in {*before.parts, *now.parts}:
                if before.parts.get(name) != now.parts.get(name):
                    self.changed.add(name)
            self._refused = None
