"""The suite for compressors whose miners are servers."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pytest

from soma_bench import Forwarder, ForwardingSidecar, MeterAccess, Registry, Stop, options
from soma_bench.testing._running import context_for, write_files
from soma_bench.testing._script import Conversation, Fault, Say, Step
from soma_bench.testing._server import ScriptedModel
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json, happens

_LOOPBACK = "127.0.0.1"
_ANSWER = "The café's lamp is lit."
_TOO_MUCH = "Ask for too much."


class _Started(NamedTuple):
    forwarder: Forwarder
    meter: ScriptedModel
    """It stands in for the meter, and its key for the attempt's token."""


Start = Callable[[str], AbstractContextManager[_Started]]


def _script(conversation: Conversation) -> Step:
    return Fault(400, "That is too much.") if _TOO_MUCH in conversation.prompt else Say(_ANSWER)


class ForwarderContract(ComponentContract):
    """For a `ForwardingSidecar`. `options` must name one miner, which serves Chat Completions."""

    kind = "compressor"

    @pytest.fixture(scope="class")
    @classmethod
    def sidecar(
        cls,
        component: Any,
        registry: Registry,
        flags: Mapping[str, Any],
        tmp_path_factory: pytest.TempPathFactory,
    ) -> Iterator[ForwardingSidecar]:
        """That of the miner which the options name."""
        context = context_for(registry, flags, tmp_path_factory.mktemp("run"))
        (miner,) = registry.chosen_miners(context.settings[options.MINER], context.settings)
        with component.open(miner, context) as sidecar:
            assert isinstance(sidecar, ForwardingSidecar)
            yield sidecar

    @pytest.fixture
    def start(self, sidecar: ForwardingSidecar, tmp_path: Path) -> Start:
        """Starts a forwarder, with a meter and a folder of its own."""

        @contextlib.contextmanager
        def start_(name: str) -> Iterator[_Started]:
            with ScriptedModel(_script) as meter:
                access = MeterAccess(port=urlsplit(meter.base_url).port or 0, token=meter.api_key)
                folder = write_files(tmp_path / name, {})
                with sidecar.forwarder(folder, access, Stop()) as forwarder:
                    yield _Started(forwarder, meter)

        return start_

    def test_a_call_goes_through_its_own_attempts_meter(self, start: Start) -> None:
        with start("one") as one, start("other") as other:
            for started, prompt in ((one, "Light it."), (other, "Mend it.")):
                status, answer = self._ask(started, prompt)
                assert status == 200
                assert json.loads(answer)["choices"][0]["message"]["content"] == _ANSWER
            assert one.meter.billed("Light it.").calls and not one.meter.billed("Mend it.").calls
            assert other.meter.billed("Mend it.").calls

    def test_the_meters_refusal_is_passed_on(self, start: Start) -> None:
        with start("one") as started:
            status, answer = self._ask(started, _TOO_MUCH)
        assert status == 400 and b"That is too much." in answer

    def test_it_reports_no_crash_while_it_runs(self, start: Start) -> None:
        with start("one") as started:
            assert started.forwarder.crash() is None

    def test_the_end_of_an_attempt_ends_its_server(self, start: Start) -> None:
        with start("one") as started:
            port = started.forwarder.port
            assert _is_open(port)
        assert happens(lambda: not _is_open(port), self.patience)

    def test_its_metadata_is_plain_json(self, start: Start) -> None:
        with start("one") as started:
            assert_plain_json(started.forwarder.metadata)

    def _ask(self, started: _Started, prompt: str) -> tuple[int, bytes]:
        body = {"model": "scripted", "messages": [{"role": "user", "content": prompt}]}
        headers = {
            "authorization": f"Bearer {started.meter.api_key}",
            "content-type": "application/json",
        }
        client = http.client.HTTPConnection(_LOOPBACK, started.forwarder.port, self.patience)
        with contextlib.closing(client):
            client.request("POST", "/v1/chat/completions", json.dumps(body), headers)
            response = client.getresponse()
            return response.status, response.read()


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_LOOPBACK, port)) == 0
