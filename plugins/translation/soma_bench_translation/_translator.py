"""The translator that the proxy calls."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from soma_bench import Message, Settings, Translated, Usage
from soma_bench_translation import _events
from soma_bench_translation._choice import MESSAGES
from soma_bench_translation._losses import Losses
from soma_bench_translation._reply import messages_reply
from soma_bench_translation._request import chat_request

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class MessagesTranslator:
    """Takes Anthropic Messages, and gives Chat Completions."""

    agent_wire = MESSAGES
    provider_wire = "chat"
    ping = _events.PING

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Not random, so that arms get the same. Mistral takes only nine letters and digits.
        self._spare_ids = (f"tool{number:05}" for number in itertools.count(1))

    def request(self, request: Mapping[str, Any]) -> Translated:
        losses = Losses()
        return losses.beside(chat_request(request, self._settings, losses))

    def reply(
        self, reply: Mapping[str, Any], request: Mapping[str, Any], usage: Usage
    ) -> Translated:
        losses = Losses()
        return losses.beside(messages_reply(reply, request, usage, self._spare_ids, losses))

    def error(self, status: int, message: str) -> Message:
        usual = "api_error" if status >= 500 else "invalid_request_error"
        error = {"type": _ERROR_TYPES.get(status, usual), "message": message}
        return {"type": "error", "error": error}

    def stream(self, body: Mapping[str, Any]) -> bytes:
        return _events.stream(body)
