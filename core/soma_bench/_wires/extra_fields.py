"""Adding the user's own fields to a request, such as those for a provider's context editing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from soma_bench._wires.api import Api, Body, Json, dig, merged
from soma_bench._wires.messages import Messages
from soma_bench._wires.responses import Responses

_EDITING = "context_management"
_BETA_HEADER = "anthropic-beta"
# By how the type of an edit begins. Anthropic refuses the field without its beta.
_BETAS = {"clear_": "context-management-2025-06-27", "compact_20260112": "compact-2026-01-12"}
# The agent relies on its own entries in these.
_JOINED_LISTS = ("tools", "include", _EDITING)


def with_extra_fields(request: Body, extra: Body) -> Json:
    """`extra` over the request, object by object. Lists of tools and edits keep the agent's."""
    result = merged(request, extra)
    for name in _JOINED_LISTS:
        agents, users = request.get(name), extra.get(name)
        if isinstance(agents, list) and isinstance(users, list):
            result[name] = _joined(agents, users)
    if edits := _edits(extra):
        # Anthropic wants the clearing of thinking first.
        edits = sorted(_joined(_edits(request), edits), key=lambda each: not _is_thinking(each))
        result[_EDITING] = {**result[_EDITING], "edits": edits}
    return result


def beta_header(extra: Body, *senders: Mapping[str, str]) -> dict[str, str]:
    """One that holds the betas in each sender's headers, and those that the extra fields need."""
    names = [name.strip() for each in senders for name in each.get(_BETA_HEADER, "").split(",")]
    for edit in _edits(extra):
        kind = str(dig(edit, "type"))
        names += [beta for start, beta in _BETAS.items() if kind.startswith(start)]
    value = ",".join(dict.fromkeys(filter(None, names)))
    return {_BETA_HEADER: value} if value else {}


def other_api_needed(extra: Body, api: Api) -> Api | None:
    """The API whose context editing the fields ask for, if it is not this one."""
    needed: Api | None = None
    if _edits(extra):
        needed = Messages()
    elif isinstance(extra.get(_EDITING), list):
        needed = Responses()
    return needed if needed and needed.wire != api.wire else None


def _edits(body: Body) -> list[Any]:
    edits = dig(body, _EDITING, "edits")
    return edits if isinstance(edits, list) else []


def _is_thinking(edit: object) -> bool:
    return str(dig(edit, "type")).startswith("clear_thinking")


def _joined(agents: list[Any], users: list[Any]) -> list[Any]:
    """An entry of the user's replaces the agent's of the same name, or else of the same type."""

    def identity(entry: object) -> object:
        return dig(entry, "name") or dig(entry, "function", "name") or dig(entry, "type") or entry

    replaced = list(map(identity, users))
    return [*(entry for entry in agents if identity(entry) not in replaced), *users]
