"""Telling an agent that its prompt is too long, judged by what would really be sent.

An agent goes by its own history, which a miner may have shortened a great deal.
"""

from __future__ import annotations

from collections.abc import Sequence

from soma_bench._model.usage import CallFigures
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._wires import APIS
from soma_bench.files import dumps
from soma_bench.messages import messages_of
from soma_bench.recording import Call

# A request for a summary has no more, and neither has a task that has only begun.
_NOTHING_TO_SUMMARISE = 2


class PromptLimit:
    def __init__(self, tokens: int) -> None:
        self._tokens = tokens
        self._has_just_refused = False

    def check(self, call: Call, earlier: Sequence[CallFigures]) -> ProviderError | None:
        assert call.sent is not None
        history = messages_of(call.wire, call.sent)
        counted = next((each for each in reversed(earlier) if each.prompt_tokens), None)
        if counted is None or len(history) <= _NOTHING_TO_SUMMARISE:
            return None
        preamble = [call.sent.get(name) for name in APIS[call.wire].preamble_fields]
        size = len(dumps([preamble, history]))
        tokens = round(size * (counted.prompt_tokens or 0) / counted.size)
        # This is only an estimate, so if a summary has not helped, the provider decides.
        refuses = tokens > self._tokens and not self._has_just_refused
        self._has_just_refused = refuses
        if not refuses:
            return None
        message = f"The prompt has about {tokens} tokens, and the window leaves {self._tokens}."
        return ProviderError(Meaning.OVERFLOW, message)
