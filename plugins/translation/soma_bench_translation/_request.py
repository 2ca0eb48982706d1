"""A Messages request as a Chat Completions request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from soma_bench import Message, Settings, options
from soma_bench_translation import _options
from soma_bench_translation._history import chat_history
from soma_bench_translation._losses import Losses, malformed, untranslatable

# The Chat name of each field whose value stays as it is.
_CARRIED = {
    "model": "model",
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "stream": "stream",
    "stop_sequences": "stop",
}
_CONVERTED = ("system", "messages", "tools", "tool_choice")
# These say nothing to the model. The proxy adds cache marks of its own where they are needed.
_FOR_ANTHROPICS_SERVICE = ("metadata", "cache_control")
_SENT_BY_HABIT = ("thinking", "output_config.effort", "context_management")
_TOOL_FIELDS = {
    "name": "name",
    "description": "description",
    "input_schema": "parameters",
    "strict": "strict",
}
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def chat_request(request: Mapping[str, Any], settings: Settings, losses: Losses) -> Message:
    """The whole body. The proxy then names the model, asks for usage and applies `--effort`."""
    body = _renamed(request, _CARRIED)
    carries_reasoning = settings[_options.CARRY_REASONING]
    body["messages"] = chat_history(request, losses, carries_reasoning=carries_reasoning)
    if tools := _tools(request.get("tools") or []):
        if settings[_options.SORT_TOOLS]:
            tools.sort(key=lambda tool: tool["function"]["name"])
        body |= {"tools": tools, **_tool_choice(request.get("tool_choice"))}
    for name in _fields_left_out(request):
        losses.add(f"the field {name}", is_routine=name in _SENT_BY_HABIT)
    return body | _reasoning(settings)


def _renamed(fields: Mapping[str, Any], names: Mapping[str, str]) -> Message:
    return {new: fields[old] for old, new in names.items() if fields.get(old) not in (None, [])}


def _tools(tools: object) -> list[Message]:
    if not isinstance(tools, list):
        raise malformed("tools", "a list")
    return [_tool(tool, f"tools.{index}") for index, tool in enumerate(tools)]


def _tool(tool: Any, place: str) -> Message:
    match tool:
        case {"name": str(), "input_schema": dict()}:
            return {"type": "function", "function": _renamed(tool, _TOOL_FIELDS)}
        case {"type": str(kind)} if kind != "custom":
            # Without its web search, say, a model would make the results up.
            raise untranslatable(place, f"Anthropic's own tool {kind!r}")
    raise malformed(place, "a tool with a name and an input_schema")


def _tool_choice(choice: Any) -> Message:
    fields: Message
    match choice:
        case None:
            return {}
        case {"type": "tool", "name": str(name)}:
            fields = {"tool_choice": {"type": "function", "function": {"name": name}}}
        case {"type": str(kind)} if kind in _TOOL_CHOICES:
            fields = {"tool_choice": _TOOL_CHOICES[kind]}
        case _:
            raise malformed("tool_choice", "of the type auto, any, tool or none")
    if choice.get("disable_parallel_tool_use"):
        fields["parallel_tool_calls"] = False
    return fields


def _fields_left_out(request: Mapping[str, Any]) -> list[str]:
    known = (*_CARRIED, *_CONVERTED, *_FOR_ANTHROPICS_SERVICE)
    names = []
    for name, value in request.items():
        if name == "output_config" and isinstance(value, dict):
            names += [f"{name}.{part}" for part in value]
        elif name not in known and value is not None:
            names.append(name)
    return names


def _reasoning(settings: Settings) -> Message:
    if settings[options.EFFORT]:
        return {}
    if not settings[_options.CARRY_REASONING]:
        return {"reasoning": {"enabled": False}}
    effort = settings[_options.EFFORT]
    return {"reasoning": {"effort": effort}} if effort else {}
