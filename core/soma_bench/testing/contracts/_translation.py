"""The suite for translations."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import pytest

from soma_bench import Registry, Translation, Translator, Usage
from soma_bench._providers.usage import count_tokens
from soma_bench._proxy.reply import Reply as ArrivingReply
from soma_bench._wires import APIS
from soma_bench._wires.api import Body, Json, Progress
from soma_bench.messages import as_chat, prompt_text, shared_prefix
from soma_bench.testing._replies import Reply, render
from soma_bench.testing._running import settings_for
from soma_bench.testing._script import Say, ToolCall
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json

_TASK = "Light the lämp."
_LOOK = ToolCall("look", {"at": "the lämp"})
_USED = Usage(input_tokens=7, cache_read_tokens=500, output_tokens=3, calls=1)


class TranslationContract(ComponentContract):
    """Set `options` to what switches it on for `backend`."""

    kind = "translation"
    backend: ClassVar[str] = "noop"

    @pytest.fixture
    def translator(
        self, component: Translation, registry: Registry, flags: Mapping[str, Any]
    ) -> Translator:
        """The translator under test."""
        found = component.translator(registry.backends[self.backend], settings_for(flags))
        assert found, "`options` must switch it on"
        return found

    def test_it_is_off_for_a_backend_that_asks_for_nothing(
        self, component: Translation, registry: Registry
    ) -> None:
        assert component.translator(registry.backends["noop"], settings_for({})) is None

    def test_a_request_keeps_its_text_and_is_left_alone(self, translator: Translator) -> None:
        request = _first_request(translator)
        translated = translator.request(request)
        assert request == _first_request(translator)
        assert _TASK in prompt_text(as_chat(translator.provider_wire, translated.body))
        assert_plain_json(translated.body)
        assert translated == translator.request(copy.deepcopy(request))

    def test_a_tool_call_comes_back_to_the_provider_after_what_was_sent_before(
        self, translator: Translator
    ) -> None:
        api, request = APIS[translator.agent_wire], _first_request(translator)
        history = [*request[api.history_field], *api.history_items(_reply(translator, _LOOK))]
        first, second = (
            as_chat(translator.provider_wire, translator.request(each).body)
            for each in (request, request | {api.history_field: history})
        )
        assert shared_prefix(first, second) == len(first)
        (call,) = second[-1]["tool_calls"]
        assert call["function"]["name"] == _LOOK.name
        assert "the l" in call["function"]["arguments"]

    def test_a_streamed_reply_has_the_text_and_the_usage(self, translator: Translator) -> None:
        api = APIS[translator.agent_wire]
        arrived = _arrived(translator, _reply(translator, Say("Lit ✓")))
        body = arrived.body()
        assert isinstance(body, dict)
        assert arrived.progress >= Progress.FINISHED
        assert prompt_text(api.history_items(body)) == "Lit ✓"
        told = count_tokens(api, api.usage(body))
        assert (told.input_tokens, told.cache_read_tokens, told.output_tokens) == (7, 500, 3)

    def test_each_reply_has_its_own_id(self, translator: Translator) -> None:
        assert _reply(translator, Say())["id"] != _reply(translator, Say())["id"]

    def test_an_error_shows_also_after_a_ping(self, translator: Translator) -> None:
        error = translator.error(429, "Slow down.")
        assert_plain_json(error)
        assert "Slow down." in str(_arrived(translator, error).error)


def _first_request(translator: Translator) -> Json:
    history = [{"role": "user", "content": _TASK}]
    return {"model": "m", APIS[translator.agent_wire].history_field: history}


def _reply(translator: Translator, action: Say | ToolCall) -> Body:
    """From a provider that gives every reply the same id."""
    whole, _ = render(translator.provider_wire, Reply(action, "id", "m", _USED))
    return translator.reply(whole, _first_request(translator), _USED).body


def _arrived(translator: Translator, body: Body) -> ArrivingReply:
    """As an agent reads it from a stream."""
    arrived = ArrivingReply(APIS[translator.agent_wire])
    arrived.feed(translator.ping + translator.stream(body))
    arrived.end()
    return arrived
