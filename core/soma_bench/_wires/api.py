"""What the proxy needs to know of a model API, so that nothing else asks which one a call is on."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from attrs import frozen

from soma_bench._model.work import Message, Wire
from soma_bench._wires.view import View

Json = dict[str, Any]
Body = Mapping[str, Any]
FieldPath = tuple[str, ...]

ODD_SHAPE = (ValueError, LookupError, TypeError, AttributeError)
"""What reading JSON of an unexpected shape raises. Such an event still reaches the agent."""


class Progress(enum.IntEnum):
    """How far a streamed reply has come."""

    OPENED = 0
    """Nothing that the model wrote has come yet."""
    WRITING = 1
    FINISHED = 2
    """The model has ended, but the usage may follow."""
    CLOSED = 3
    """No further event can follow."""


@frozen(kw_only=True)
class UsageFields:
    """Where the API's own specification puts each count. `_providers.usage` has the dialects."""

    prompt: str
    output: str
    cache_read: FieldPath
    cache_write: FieldPath
    prompt_includes_cache: bool


@frozen
class Tool:
    """A function that a model may call. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: Json


class Api(Protocol):
    """One model API. Requests are never changed in place: each `with_` method returns a new one."""

    wire: Wire
    path: str
    """The route without its version."""
    counting_subpaths: tuple[str, ...]
    """Routes below `path` that count a request's tokens. They call no model and cost nothing."""
    header_prefix: str
    """How the names of its own headers begin."""
    required_headers: Mapping[str, str]
    """Those that a request must have, beside its key. An agent sends its own."""
    history_field: str
    system_field: str | None
    """Where the system prompt is, if it is not a message of the history."""
    preamble_fields: tuple[str, ...]
    """What the model reads ahead of the history."""
    output_cap_fields: tuple[str, ...]
    """Each of these limits the length of the reply."""
    server_history_fields: tuple[str, ...]
    """A request with one of these continues a history that the provider holds."""
    usage_fields: UsageFields
    splits_replies: bool
    """Each part of one reply is an item of the history, so a reader must join them."""
    opens_with_instructions: bool
    """Its agents spread their task, context and summary over the user messages before a reply."""

    def view(self, history: list[Message], *, as_chat: bool) -> View:
        """The history as a miner is shown it. An API whose items are no messages has only Chat."""

    def samples(self) -> list[list[Message]]:
        """Made-up histories to try a miner on, if miners can be shown a form other than Chat."""

    def unseen_history(self, request: Body) -> str | None:
        """What in the request refers to history that only the provider holds, if anything."""

    def url(self, base_url: str) -> str:
        """The address of its route at an endpoint."""

    def key_headers(self, key: str) -> dict[str, str]:
        """The headers that carry a key."""

    def agents_request(self, system: str, history: list[Message], tool: Tool, cap: int) -> Json:
        """A streamed request as agents make it, without the model. `cap` limits the output."""

    def tool_results(self, call_ids: Sequence[str], text: str) -> list[Message]:
        """What answers these calls of tools in a history, each with the same text."""

    def with_effort(self, request: Body, effort: str) -> Json:
        """With this level of reasoning effort."""

    def with_usage_asked(self, request: Body) -> Json:
        """With whatever makes the reply report its usage."""

    def with_cache_marks(self, request: Body, mark: Body) -> Json:
        """With the fields of `mark` wherever a prompt cache entry should end."""

    def overflow_error(self, reason: str) -> Json:
        """The body by which this API's own provider says that a prompt is too long."""

    def progress(self, event: Body) -> Progress:
        """How far a stream has come by this event."""

    def reply_part(self, event: Body) -> Body:
        """The part of an event that has the fields of a whole reply."""

    def assemble(self, events: Sequence[Json]) -> Json:
        """The reply as it would have come without streaming, with nothing left out."""

    def is_whole(self, reply: Body) -> bool:
        """Whether a body that came without streaming is a model's reply."""

    def error(self, reply: Body) -> object:
        """The error that a reply with a good status holds, or None."""

    def finish_reason(self, reply: Body) -> str | None:
        """Why the model stopped. An output limit is `length` in every API."""

    def usage(self, reply: Body) -> Body:
        """The reply's counts of tokens, or nothing."""

    def history_items(self, reply: Body) -> list[Message]:
        """What the reply adds to the history."""


def dig(holder: object, *path: str) -> Any:
    """The value at a path of keys, or None if any is missing."""
    for name in path:
        holder = holder.get(name) if isinstance(holder, dict) else None
    return holder


def merged(base: Body, addition: Body) -> Json:
    """`addition` over `base`, object by object."""
    result = dict(base)
    for name, value in addition.items():
        if isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], value)
        else:
            result[name] = value
    return result


def update_present(whole: Json, part: Body) -> None:
    """Take a stream's later values. Counts are cumulative, so they overwrite and never add."""
    for name, value in part.items():
        if isinstance(value, dict) and isinstance(whole.get(name), dict):
            update_present(whole[name], value)
        elif value is not None or name not in whole:
            whole[name] = value
