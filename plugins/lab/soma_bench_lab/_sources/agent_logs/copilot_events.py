"""What single events of Copilot CLI mean, and the events that its first logs stand for."""

from __future__ import annotations

from collections.abc import Iterator

from soma_bench import Wire
from soma_bench.messages import blocks, text_of, to_chat
from soma_bench_lab._sources.agent_logs.sessions import Row
from soma_bench_lab._sources.agent_logs.turns import Reply, Result, ToolCall


def reply_of(data: Row) -> Reply:
    """Of an `assistant.message`."""
    return Reply(
        text_of(data.get("content")),
        tuple(
            ToolCall(each["toolCallId"], each["name"], each.get("arguments"))
            for each in data.get("toolRequests") or ()
        ),
        text_of(data.get("reasoningText")),
        tuple(blocks(data.get("reasoningBlocks") or {}, field="blocks")),
    )


def result_of(data: Row) -> Result:
    """Of a `tool.execution_complete`. Of a failure, the log may have only a short form."""
    content = (data.get("result") or {}).get("content")
    error = data.get("error")
    if content is None:
        content = error.get("message") if isinstance(error, dict) else error
    return Result(data["toolCallId"], content)


def wire_at(endpoint: str) -> Wire:
    """The API of a usage record. A log that names none is shown as a run has it by default."""
    if endpoint.endswith("/messages"):
        return "anthropic"
    return "responses" if endpoint.endswith("/responses") else "chat"


def events_of(document: Row) -> Iterator[Row]:
    """The first releases kept one document, with the history as Chat Completions messages."""
    yield {"type": "session.start", "data": document}
    for message in (each for logged in document["chatMessages"] for each in to_chat(logged)):
        data = {"content": message["content"]}
        if message["role"] == "tool":
            data = {"toolCallId": message["tool_call_id"], "result": data}
            yield {"type": "tool.execution_complete", "data": data}
        else:
            calls = message.get("tool_calls", ())
            data["toolRequests"] = [
                {"toolCallId": each["id"], **each["function"]} for each in calls
            ]
            yield {"type": f"{message['role']}.message", "data": data}
