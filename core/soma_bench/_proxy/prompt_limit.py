"""Telling an agent that its prompt is too long, judged by what would really be sent.

An agent goes by its own history, which a miner may have shortened a great deal.
"""

from __future__ import annotations

from collections.abc import Sequence

from soma_bench._model.usage import CallFigures
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy.bodies import ListSizer
from soma_bench._wires import APIS
from soma_bench.messages import messages_of
from soma_bench.recording import Call

# Messages. A request for a summary has no more, and neither has a task that has only begun.
_NOTHING_TO_SUMMARISE = 2


class PromptLimit:
    """The most tokens that one attempt's prompts may have."""

    def __init__(self, tokens: int) -> None:
        self._tokens = tokens
        self._has_just_refused = False
        self._preambles = ListSizer()
        self._histories = ListSizer()

    def check(self, call: Call, earlier: Sequence[CallFigures]) -> ProviderError | None:
        """An overflow if the call is too long, at the tokens per byte of the last counted call."""
        assert call.sent is not None
        history = messages_of(call.wire, call.sent)
        counted = next((each for each in reversed(earlier) if each.prompt_tokens), None)
        if counted is None or len(history) <= _NOTHING_TO_SUMMARISE:
            return None
        preamble = [call.sent.get(name) for name in APIS[call.wire].preamble_fields]
        size = self._preambles.size(preamble) + self._histories.size(history)
        tokens = round(size * (counted.prompt_tokens or 0) / counted.size)
        # This is only an estimate, so if a summary has not helped, the provider decides.
        refuses = tokens > self._tokens and not self._has_just_refused
        self._has_just_refused = refuses
        if not refuses:
            return None
        message = f"The prompt has about {tokens} tokens, and the window leaves {self._tokens}."
        return ProviderError(Meaning.OVERFLOW, message)
