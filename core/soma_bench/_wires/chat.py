"""OpenAI's Chat Completions API."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from attrs import asdict

from soma_bench._model.work import Message, Wire
from soma_bench._wires.api import (
    ODD_SHAPE,
    Body,
    Json,
    Progress,
    Tool,
    UsageFields,
    merged,
    update_present,
)
from soma_bench._wires.cache_marks import marked_history
from soma_bench._wires.chat_deltas import add_delta
from soma_bench._wires.view import NativeView, View


class ChatCompletions:
    """A stream is a series of deltas, each shaped like a whole reply."""

    wire: Wire = "chat"
    path = "/chat/completions"
    counting_subpaths: tuple[str, ...] = ()
    header_prefix = "openai-"
    required_headers: Mapping[str, str] = {}
    history_field = "messages"
    system_field: str | None = None
    preamble_fields: tuple[str, ...] = ("tools",)
    output_cap_fields: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
    server_history_fields: tuple[str, ...] = ()
    usage_fields = UsageFields(
        prompt="prompt_tokens",
        output="completion_tokens",
        cache_read=("prompt_tokens_details", "cached_tokens"),
        cache_write=("prompt_tokens_details", "cache_write_tokens"),
        prompt_includes_cache=True,
    )
    splits_replies = False
    opens_with_instructions = False

    def view(self, history: list[Message], *, as_chat: bool) -> View:
        return NativeView(self.wire, history)

    def samples(self) -> list[list[Message]]:
        return []

    def unseen_history(self, request: Body) -> str | None:
        return None

    def url(self, base_url: str) -> str:
        return base_url + self.path

    def key_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def agents_request(self, system: str, history: list[Message], tool: Tool, cap: int) -> Json:
        return {
            "messages": [{"role": "system", "content": system}, *history],
            "tools": [{"type": "function", "function": asdict(tool)}],
            "max_tokens": cap,  # some servers ignore the newer name, and would have no limit
            "stream": True,
        }

    def tool_results(self, call_ids: Sequence[str], text: str) -> list[Message]:
        return [{"role": "tool", "tool_call_id": each, "content": text} for each in call_ids]

    def with_effort(self, request: Body, effort: str) -> Json:
        return {**request, "reasoning_effort": effort}

    def with_usage_asked(self, request: Body) -> Json:
        if request.get("stream") is not True:  # some providers refuse the field then
            return dict(request)
        return merged(request, {"stream_options": {"include_usage": True}})

    def with_cache_marks(self, request: Body, mark: Body) -> Json:
        return {**request, "messages": marked_history(request.get("messages"), mark)}

    def overflow_error(self, reason: str) -> Json:
        error = {
            "message": f"This model's maximum context length is exceeded. {reason}",
            "type": "invalid_request_error",
            "code": "context_length_exceeded",
        }
        return {"error": error}

    def progress(self, event: Body) -> Progress:
        choice = _first_choice(event)
        if choice.get("finish_reason"):
            return Progress.FINISHED
        delta = choice.get("delta") or {}
        if any(value for name, value in delta.items() if name != "role"):
            return Progress.WRITING
        return Progress.OPENED

    def reply_part(self, event: Body) -> Body:
        return event

    def assemble(self, events: Sequence[Json]) -> Json:
        reply: Json = {}
        choices: dict[int, Json] = {}
        for event in events:
            update_present(reply, {name: event[name] for name in event if name != "choices"})
            with contextlib.suppress(*ODD_SHAPE):
                for part in event.get("choices") or ():
                    choice = choices.setdefault(part.get("index", 0), {"message": {}})
                    add_delta(choice["message"], part.pop("delta", None) or {})
                    add_delta(choice, {"logprobs": part.pop("logprobs", None)})
                    update_present(choice, part)
        return reply | {"object": "chat.completion", "choices": list(choices.values())}

    def is_whole(self, reply: Body) -> bool:
        # Gateways answer with no choices when their host fails. With usage, the model did run.
        return bool(reply.get("choices") or self.usage(reply))

    def error(self, reply: Body) -> object:
        return reply.get("error") or _first_choice(reply).get("error") or None

    def finish_reason(self, reply: Body) -> str | None:
        reason = _first_choice(reply).get("finish_reason")
        return str(reason) if reason else None

    def usage(self, reply: Body) -> Body:
        usage = reply.get("usage")
        return usage if isinstance(usage, dict) else {}

    def history_items(self, reply: Body) -> list[Message]:
        message = _first_choice(reply).get("message")
        if not isinstance(message, dict):
            return []
        if not any(value for name, value in message.items() if name != "role"):
            return []
        return [message | {"role": "assistant"}]


def _first_choice(reply: Body) -> Json:
    match reply.get("choices"):
        case [dict(choice), *_]:
            return choice
    return {}
