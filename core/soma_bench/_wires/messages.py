"""Anthropic's Messages API."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from soma_bench._model.work import Message, Wire
from soma_bench._wires.api import (
    ODD_SHAPE,
    Body,
    Json,
    Progress,
    Tool,
    UsageFields,
    dig,
    merged,
    update_present,
)
from soma_bench._wires.cache_marks import marked_content, marked_history
from soma_bench._wires.messages_sample import sample_histories
from soma_bench._wires.messages_view import MessagesView
from soma_bench._wires.view import NativeView, View
from soma_bench.files import loads

_PROGRESS = {
    "message_start": Progress.OPENED,
    "ping": Progress.OPENED,
    "content_block_start": Progress.OPENED,
    "message_stop": Progress.CLOSED,
}
_OUT_OF_ROOM = ("max_tokens", "model_context_window_exceeded")


class Messages:
    """A stream opens the reply, then builds its blocks of content one by one."""

    wire: Wire = "anthropic"
    path = "/messages"
    counting_subpaths: tuple[str, ...] = ("/count_tokens",)
    header_prefix = "anthropic-"
    required_headers: Mapping[str, str] = {"anthropic-version": "2023-06-01"}
    history_field = "messages"
    system_field: str | None = "system"
    preamble_fields: tuple[str, ...] = ("tools", "system")
    output_cap_fields: tuple[str, ...] = ("max_tokens",)
    server_history_fields: tuple[str, ...] = ()
    usage_fields = UsageFields(
        prompt="input_tokens",
        output="output_tokens",
        cache_read=("cache_read_input_tokens",),
        cache_write=("cache_creation_input_tokens",),
        prompt_includes_cache=False,
    )
    splits_replies = False
    opens_with_instructions = False

    def view(self, history: list[Message], *, as_chat: bool) -> View:
        return MessagesView(history) if as_chat else NativeView(self.wire, history)

    def samples(self) -> list[list[Message]]:
        return sample_histories()

    def unseen_history(self, request: Body) -> str | None:
        return None

    def url(self, base_url: str) -> str:
        # Anthropic's base URL is given without /v1, and OpenAI's with it.
        return base_url.removesuffix("/v1") + "/v1" + self.path

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def agents_request(self, system: str, history: list[Message], tool: Tool, cap: int) -> Json:
        offer = {"name": tool.name, "description": tool.description}
        request = {
            "system": system,
            "messages": history,
            "tools": [offer | {"input_schema": tool.parameters}],
            "max_tokens": cap,
            "stream": True,
        }
        # This API caches nothing without marks, so its agents send their own.
        return self.with_cache_marks(request, {"cache_control": {"type": "ephemeral"}})

    def tool_results(self, call_ids: Sequence[str], text: str) -> list[Message]:
        blocks = [{"type": "tool_result", "tool_use_id": one, "content": text} for one in call_ids]
        return [{"role": "user", "content": blocks}]

    def with_effort(self, request: Body, effort: str) -> Json:
        return merged(request, {"output_config": {"effort": effort}})

    def with_usage_asked(self, request: Body) -> Json:
        return dict(request)

    def with_cache_marks(self, request: Body, mark: Body) -> Json:
        marked = {**request, "messages": marked_history(request.get("messages"), mark)}
        if request.get("system"):
            marked["system"] = marked_content(request["system"], mark)
        return marked

    def overflow_error(self, reason: str) -> Json:
        error = {"type": "invalid_request_error", "message": f"prompt is too long. {reason}"}
        return {"type": "error", "error": error}

    def progress(self, event: Body) -> Progress:
        return _PROGRESS.get(event.get("type", ""), Progress.WRITING)

    def reply_part(self, event: Body) -> Body:
        part: Body = event
        if event.get("type") == "message_start":
            part = event["message"]
        return part

    def assemble(self, events: Sequence[Json]) -> Json:
        reply: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            with contextlib.suppress(*ODD_SHAPE):
                _add_event(reply, blocks, event)
        return reply | {"content": list(blocks.values())}

    def is_whole(self, reply: Body) -> bool:
        return "content" in reply

    def error(self, reply: Body) -> object:
        return reply.get("error") or None

    def finish_reason(self, reply: Body) -> str | None:
        reason = reply.get("stop_reason") or dig(reply, "delta", "stop_reason")
        if reason in _OUT_OF_ROOM:
            return "length"
        return str(reason) if reason else None

    def usage(self, reply: Body) -> Body:
        usage = reply.get("usage")
        return usage if isinstance(usage, dict) else {}

    def history_items(self, reply: Body) -> list[Message]:
        content = reply.get("content")
        return [{"role": "assistant", "content": content}] if content else []


def _add_event(reply: Json, blocks: dict[int, Json], event: Json) -> None:
    match event.pop("type", None):
        case "message_start":
            reply.update(event["message"])
            # Only a placeholder, which must not pass for the count if the stream is cut.
            reply["usage"].pop("output_tokens", None)
        case "content_block_start":
            blocks[event["index"]] = event["content_block"]
        case "content_block_delta":
            _add_delta(blocks[event["index"]], event["delta"])
        case "content_block_stop":
            block = blocks[event["index"]]
            if block.get("partial_json"):
                block["input"] = loads(block["partial_json"])
            block.pop("partial_json", None)
        case "message_delta":
            update_present(reply, event.pop("delta", {}))
            update_present(reply, event)
        case _:
            update_present(reply, event)


def _add_delta(block: Json, delta: Json) -> None:
    if delta.pop("type", None) == "citations_delta":
        block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        return
    for name, piece in delta.items():
        if isinstance(piece, str):
            block[name] = (block.get(name) or "") + piece
        else:
            block[name] = piece
