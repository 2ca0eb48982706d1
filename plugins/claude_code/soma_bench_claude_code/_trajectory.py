"""Claude Code's events in the form that the Agent SDK gives them, which the network stores."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]

_BLOCKS = {
    "text": "TextBlock",
    "thinking": "ThinkingBlock",
    "tool_use": "ToolUseBlock",
    "tool_result": "ToolResultBlock",
    "server_tool_use": "ServerToolUseBlock",
}
_SYSTEM_MESSAGES = {
    "task_started": "TaskStartedMessage",
    "task_progress": "TaskProgressMessage",
    "task_notification": "TaskNotificationMessage",
    "task_updated": "TaskUpdatedMessage",
    "hook_started": "HookEventMessage",
    "hook_response": "HookEventMessage",
}


def as_sdk_message(event: Json) -> Json:
    """With the SDK's class name as its `type`. An event that has no class stays as it is."""
    fields = {name: value for name, value in event.items() if name not in ("type", "message")}
    match event:
        case {"type": "assistant", "message": dict(message)}:
            told = {name: message.get(name) for name in ("model", "usage", "stop_reason")}
            told |= {"message_id": message.get("id"), "content": _content(message)}
            return {"type": "AssistantMessage", **fields, **told}
        case {"type": "user", "message": dict(message)}:
            return {"type": "UserMessage", **fields, "content": _content(message)}
        case {"type": "system", "subtype": str(subtype)}:
            kind = _SYSTEM_MESSAGES.get(subtype, "SystemMessage")
            return {"type": kind, "subtype": subtype, "data": event}
        case {"type": "result"}:
            model_usage = fields.pop("modelUsage", None)
            return {"type": "ResultMessage", **fields, "model_usage": model_usage}
        case _:
            return event


def _content(message: Json) -> Any:
    content = message.get("content")
    return list(map(_block, content)) if isinstance(content, list) else content


def _block(block: Any) -> Any:
    match block:
        case {"type": str(kind)} if kind in _BLOCKS:
            return {**block, "type": _BLOCKS[kind]}
        case _:
            return block
