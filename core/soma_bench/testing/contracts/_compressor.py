"""The suite for compression sidecars."""

from __future__ import annotations

import contextlib
import copy
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

import pytest

from soma_bench import (
    Compressor,
    ForwardingSidecar,
    InfrastructureError,
    Miner,
    MinerError,
    ModelRequest,
    Registry,
    SetsConstants,
    Sidecar,
    UsageError,
)
from soma_bench.testing._running import context_for, write_files
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json

Open = Callable[[str], AbstractContextManager[Sidecar]]

_COUNTING = """calls = 0

def compress_messages(messages):
    global calls
    calls += 1
    return [m | {"content": f"call {calls}"} if m["role"] == "tool" else m for m in messages]
"""
_TUNABLE = """KEEP = 1

def compress_messages(messages):
    return [m | {"content": str(KEEP)} if m["role"] == "tool" else m for m in messages]
"""


def _request() -> ModelRequest:
    call = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": "You fix bugs."},
        {"role": "user", "content": [{"type": "text", "text": "The café's lamp 💡 is out."}]},
        {"role": "assistant", "content": None, "tool_calls": [call], "unheard_of": {"n": 1.5}},
        {"role": "tool", "tool_call_id": "c1", "content": "a long line\u2028\r\n" * 20_000},
    ]
    return ModelRequest(wire="chat", path="/chat/completions", messages=messages)


class CompressorContract(ComponentContract):
    """For a sidecar that runs miners from their source."""

    kind = "compressor"
    miners: ClassVar[Mapping[str, str]] = {
        "identity": "def compress_messages(messages):\n    return messages\n",
        "counting": _COUNTING,
        "raising": "def compress_messages(messages):\n    raise ValueError('no luck')\n",
        "hanging": "import time\ndef compress_messages(messages):\n    time.sleep(600)\n",
        "unloadable": "def compress_messages(messages:\n",
    }
    """Override these five if the sidecar runs other miners than Python's `compress_messages`."""
    tunable: ClassVar[str] = _TUNABLE
    """For one that sets constants: a miner that makes each tool result its whole number KEEP."""

    @pytest.fixture
    def open_with(
        self, component: Compressor, registry: Registry, flags: Mapping[str, Any], tmp_path: Path
    ) -> Open:
        @contextlib.contextmanager
        def open_(name: str) -> Iterator[Sidecar]:
            miner = Miner(name, self.miners[name].encode(), str(tmp_path / f"{name}.py"))
            with component.open(miner, context_for(registry, flags, tmp_path)) as sidecar:
                assert not isinstance(sidecar, ForwardingSidecar), "Use ForwarderContract."
                yield sidecar

        return open_

    def test_messages_that_the_miner_keeps_arrive_unchanged(
        self, open_with: Open, tmp_path: Path
    ) -> None:
        with open_with("identity") as sidecar, sidecar.session(tmp_path) as session:
            assert session.compress(_request()) == _request().messages

    def test_the_miners_change_is_returned_and_the_request_left_alone(
        self, open_with: Open, tmp_path: Path
    ) -> None:
        request = _request()
        before = copy.deepcopy(request.messages)
        with open_with("counting") as sidecar, sidecar.session(tmp_path) as session:
            assert session.compress(request) == [*before[:-1], before[-1] | {"content": "call 1"}]
        assert request.messages == before

    def test_each_attempt_has_a_state_of_its_own(self, open_with: Open, tmp_path: Path) -> None:
        with (
            open_with("counting") as sidecar,
            sidecar.session(write_files(tmp_path / "one", {})) as one,
            sidecar.session(write_files(tmp_path / "other", {})) as other,
        ):
            answers = [each.compress(_request())[-1]["content"] for each in (one, one, other)]
        assert answers == ["call 1", "call 2", "call 1"]

    def test_a_miners_fault_is_never_hidden(self, open_with: Open, tmp_path: Path) -> None:
        with (
            open_with("raising") as sidecar,
            sidecar.session(tmp_path) as session,
            pytest.raises(MinerError, match="no luck"),
        ):
            session.compress(_request())

    def test_a_miner_that_does_not_load_is_refused_at_once(self, open_with: Open) -> None:
        with pytest.raises(UsageError, match="unloadable"), open_with("unloadable"):
            pass

    def test_the_end_of_an_attempt_ends_a_call(self, open_with: Open, tmp_path: Path) -> None:
        def call() -> None:
            with contextlib.suppress(MinerError, InfrastructureError):
                session.compress(_request())

        caller = threading.Thread(target=call, daemon=True)
        with open_with("hanging") as sidecar:
            with sidecar.session(tmp_path) as session:
                caller.start()
                caller.join(1)
                assert caller.is_alive()
                deadline = time.monotonic() + self.patience / 2  # before any time limit of its own
            caller.join(deadline - time.monotonic())
            assert not caller.is_alive() and time.monotonic() < deadline

    def test_a_constant_that_is_set_reaches_the_miner(
        self, component: Compressor, registry: Registry, flags: Mapping[str, Any], tmp_path: Path
    ) -> None:
        if not isinstance(component, SetsConstants):
            pytest.skip("it sets no constants")
        miner = Miner("tunable", self.tunable.encode(), str(tmp_path / "tunable.py"))
        assert "KEEP" in component.constants(miner)
        with pytest.raises(UsageError):
            component.with_constants(miner, {"KEEP": "many"})
        variant = component.with_constants(miner, {"KEEP": "25"})
        assert variant.source != miner.source, "A resume knows a variant by its source."
        with component.open(variant, context_for(registry, flags, tmp_path)) as sidecar:
            assert not isinstance(sidecar, ForwardingSidecar)
            with sidecar.session(tmp_path) as session:
                assert session.compress(_request())[-1]["content"] == "25"

    def test_metadata_is_plain_json(self, open_with: Open, tmp_path: Path) -> None:
        with open_with("identity") as sidecar, sidecar.session(tmp_path) as session:
            session.compress(_request())
            assert_plain_json(session.metadata)
