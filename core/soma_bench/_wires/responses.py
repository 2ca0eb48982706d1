"""OpenAI's Responses API."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from attrs import asdict

from soma_bench._model.work import Message, Wire
from soma_bench._wires.api import ODD_SHAPE, Body, Json, Progress, Tool, UsageFields, dig, merged
from soma_bench._wires.responses_view import ResponsesView
from soma_bench._wires.view import View

_PROGRESS = {
    "response.created": Progress.OPENED,
    "response.queued": Progress.OPENED,
    "response.in_progress": Progress.OPENED,
    "keepalive": Progress.OPENED,
    "response.completed": Progress.CLOSED,
    "response.incomplete": Progress.CLOSED,
    "response.failed": Progress.CLOSED,
}
_ERROR_EVENTS = ("error", "response.error")


class Responses:
    """A stream sends each item of the reply, and closes with the whole reply."""

    wire: Wire = "responses"
    path = "/responses"
    counting_subpaths: tuple[str, ...] = ()
    header_prefix = "openai-"
    required_headers: Mapping[str, str] = {}
    history_field = "input"
    system_field: str | None = "instructions"
    preamble_fields: tuple[str, ...] = ("tools", "instructions")
    output_cap_fields: tuple[str, ...] = ("max_output_tokens",)
    server_history_fields: tuple[str, ...] = ("previous_response_id", "conversation")
    usage_fields = UsageFields(
        prompt="input_tokens",
        output="output_tokens",
        cache_read=("input_tokens_details", "cached_tokens"),
        cache_write=("input_tokens_details", "cache_write_tokens"),
        prompt_includes_cache=True,
    )
    splits_replies = True
    opens_with_instructions = True

    def view(self, history: list[Message], *, as_chat: bool) -> View:
        return ResponsesView(history)

    def samples(self) -> list[list[Message]]:
        return []

    def unseen_history(self, request: Body) -> str | None:
        for name in self.server_history_fields:
            if request.get(name):
                return f"`{name}`"
        items = request.get(self.history_field)
        if isinstance(items, list) and any(map(_is_reference, items)):
            return "an `item_reference`"
        return None

    def url(self, base_url: str) -> str:
        return base_url + self.path

    def key_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def agents_request(self, system: str, history: list[Message], tool: Tool, cap: int) -> Json:
        return {
            "instructions": system,
            "input": [{"type": "message"} | item for item in history],
            "tools": [{"type": "function", **asdict(tool)}],
            "max_output_tokens": cap,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def tool_results(self, call_ids: Sequence[str], text: str) -> list[Message]:
        result = {"type": "function_call_output", "output": text}
        return [result | {"call_id": each} for each in call_ids]

    def with_effort(self, request: Body, effort: str) -> Json:
        return merged(request, {"reasoning": {"effort": effort}})

    def with_usage_asked(self, request: Body) -> Json:
        return dict(request)

    def with_cache_marks(self, request: Body, mark: Body) -> Json:
        # Gateways take Anthropic's mark for the request as a whole. OpenAI needs none here.
        if "cache_control" in mark:
            return {**request, **mark}
        return dict(request)

    def overflow_error(self, reason: str) -> Json:
        error = {
            "message": f"Your input exceeds the context window of this model. {reason}",
            "type": "invalid_request_error",
            "code": "context_length_exceeded",
        }
        return {"error": error}

    def progress(self, event: Body) -> Progress:
        return _PROGRESS.get(event.get("type", ""), Progress.WRITING)

    def reply_part(self, event: Body) -> Body:
        response = event.get("response")
        return response if isinstance(response, dict) else event

    def assemble(self, events: Sequence[Json]) -> Json:
        reply: Json = {}
        items: dict[int, Json] = {}
        for event in events:
            with contextlib.suppress(*ODD_SHAPE):
                if "item" in event:
                    items[event.get("output_index", len(items))] = event["item"]
                elif "response" in event:
                    reply.update(event["response"])
                elif error := self.error(event):
                    reply["error"] = error
        # A stream that was cut has no closing event to list the items.
        return reply | {"output": reply.get("output") or list(items.values())}

    def is_whole(self, reply: Body) -> bool:
        return "output" in reply

    def error(self, reply: Body) -> object:
        if reply.get("error"):
            return reply["error"]
        if reply.get("type") in _ERROR_EVENTS:
            return reply
        if reply.get("status") == "failed":
            return "The response failed."
        return None

    def finish_reason(self, reply: Body) -> str | None:
        status = reply.get("status")
        if status == "completed":
            return "stop"
        if status != "incomplete":
            return None
        reason = dig(reply, "incomplete_details", "reason")
        if reason in (None, "max_output_tokens"):
            return "length"
        return str(reason)

    def usage(self, reply: Body) -> Body:
        usage = reply.get("usage")
        return usage if isinstance(usage, dict) else {}

    def history_items(self, reply: Body) -> list[Message]:
        output = reply.get("output")
        return output if isinstance(output, list) else []


def _is_reference(item: object) -> bool:
    """The API lets a reference leave out its type."""
    if not isinstance(item, dict):
        return False
    if item.get("type") is None:
        return "id" in item and "role" not in item
    return bool(item["type"] == "item_reference")
