"""What some models and endpoints need in a request, or will not take."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from typing import Any

from soma_bench._providers.hosts import Provider
from soma_bench._wires.api import Api, Body, Json, merged
from soma_bench._wires.chat import ChatCompletions


class Repair(enum.Enum):
    """A way round an endpoint's refusal. Its value is what a row says of it."""

    NO_STREAM_OPTIONS = "stream_options left out"
    NO_CACHE_MARKS = "no cache marks added"
    NO_HOST = "no host pinned"
    OLD_CAP_FIELD = "max_completion_tokens sent as max_tokens"
    NEW_CAP_FIELD = "max_tokens sent as max_completion_tokens"
    NO_USER_AFTER_TOOL = "a user message after a tool result joined to it"
    NO_REASONING = "reasoning_effort set to none"


# The words by which an error asks for each repair.
_ASKED_FOR_BY = {
    Repair.NO_STREAM_OPTIONS: r"stream_options|include_usage",
    Repair.NO_CACHE_MARKS: r"cache_control|prompt_cache_breakpoint",
    Repair.NO_HOST: r"""["'`]provider\\?["'`]|(argument|parameter|field|supplied):? provider\b""",
    Repair.OLD_CAP_FIELD: r"max_completion_tokens",
    Repair.NEW_CAP_FIELD: r"use .?max_completion_tokens",
    Repair.NO_USER_AFTER_TOOL: r"role .?user.? after role .?tool",
    Repair.NO_REASONING: r"tools with reasoning_effort",
}
OF_OUR_ADDITIONS = (Repair.NO_STREAM_OPTIONS, Repair.NO_CACHE_MARKS, Repair.NO_HOST)
"""These take back what the proxy added, so they are worth a try even if no error names them."""
REPAIR_WARNINGS = {
    Repair.NO_REASONING: (
        "This model takes tools on Chat Completions only with its reasoning turned off."
    ),
}
"""For the row, since these change what is measured."""

_CLAUDE = re.compile(r"claude|^anthropic/")
_ALIBABAS_OWN = re.compile(r"qwen[\d.]*-(coder-)?(max|plus|flash)(?!-\d)")
_GPT_5_6_OR_LATER = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")
_MISTRALS = re.compile(r"(mis|dev|code|magis|minis|mix|pix)s?tral")
_ANTHROPICS_MARK = {"cache_control": {"type": "ephemeral"}}
_OTHER_FORMS_OF_EFFORT = ("max_tokens", "enabled")
_OPENAIS_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def known_repairs(provider: Provider, model: str) -> frozenset[Repair]:
    """Those that need no refusal to find."""
    found = set()
    if _MISTRALS.search(model.lower()):
        found.add(Repair.NO_USER_AFTER_TOOL)
    if provider.is_openai and _GPT_5_6_OR_LATER.match(model):
        found.add(Repair.NO_REASONING)  # Chat Completions takes no tools otherwise
    return frozenset(found)


def repairs_named_in(error_text: str) -> Iterator[Repair]:
    """The repairs that an error's own words ask for."""
    for repair, pattern in _ASKED_FOR_BY.items():
        if re.search(pattern, error_text, re.IGNORECASE):
            yield repair


def needs_cache_marks(model: str) -> bool:
    """Claude and Alibaba's models cache nothing without marks.

    GPT-5.6 caches only at a request's last message, which some agents do not send again.
    """
    families = (_CLAUDE, _ALIBABAS_OWN, _GPT_5_6_OR_LATER)
    return any(family.search(model.lower()) for family in families)


def with_cache_marks(api: Api, request: Body, provider: Provider, model: str) -> Json:
    """With the kind of mark that this model takes, where this provider wants it."""
    model = model.lower()
    if _CLAUDE.search(model) and provider.places_claudes_marks:
        return {**request, **_ANTHROPICS_MARK}
    if _GPT_5_6_OR_LATER.match(model):
        return api.with_cache_marks(request, _OPENAIS_MARK)
    # Gateways translate Anthropic's mark for the other models.
    return api.with_cache_marks(request, _ANTHROPICS_MARK)


def with_effort(api: Api, request: Body, effort: str, *, nested: bool) -> Json:
    """The effort replaces whatever the agent asked for. `nested` is a router's form of it."""
    changed = api.with_effort(request, effort)
    if nested and "reasoning_effort" in changed:
        asked = changed.get("reasoning")
        fields = asked.items() if isinstance(asked, dict) else ()
        kept = {name: value for name, value in fields if name not in _OTHER_FORMS_OF_EFFORT}
        changed["reasoning"] = kept | {"effort": changed.pop("reasoning_effort")}
    return changed


def with_host(request: Body, host: str) -> Json:
    """Telling a router to use this host and no other."""
    return merged(request, {"provider": {"order": [host], "allow_fallbacks": False}})


def chooses_host(body: Body) -> bool:
    """Whether the body already tells a router which hosts to use."""
    routing = body.get("provider")
    return isinstance(routing, dict) and bool(routing.get("order") or routing.get("only"))


def lets_provider_shorten(request: Body) -> bool:
    """Whether the agent itself asks the provider to cut or edit a long history."""
    return bool(request.get("context_management") or request.get("truncation"))


def repaired(api: Api, request: Body, repairs: frozenset[Repair]) -> Json:
    """With the repairs that alter what the agent itself sent."""
    changed = dict(request)
    if Repair.NO_STREAM_OPTIONS in repairs:
        changed.pop("stream_options", None)
    if isinstance(api, ChatCompletions):
        _repair_chat(changed, repairs)
    return changed


def _repair_chat(changed: Json, repairs: frozenset[Repair]) -> None:
    """Every server has its own reading of this API."""
    if Repair.OLD_CAP_FIELD in repairs and "max_completion_tokens" in changed:
        changed["max_tokens"] = changed.pop("max_completion_tokens")
    elif Repair.NEW_CAP_FIELD in repairs and "max_tokens" in changed:
        changed["max_completion_tokens"] = changed.pop("max_tokens")
    if Repair.NO_USER_AFTER_TOOL in repairs and isinstance(changed.get("messages"), list):
        changed["messages"] = _without_user_after_tool(changed["messages"])
    if Repair.NO_REASONING in repairs and changed.get("tools"):
        changed["reasoning_effort"] = "none"


def _without_user_after_tool(messages: list[Any]) -> list[Any]:
    result: list[Any] = []
    for message in messages:
        match result[-1:], message:
            case [{"role": "tool", "content": output}], {"role": "user", "content": words}:
                result[-1] = result[-1] | {"content": _joined(output, words)}
            case _:
                result.append(message)
    return result


def _joined(first: object, second: object) -> object:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return _blocks(first) + _blocks(second)


def _blocks(content: object) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content or ""}]
