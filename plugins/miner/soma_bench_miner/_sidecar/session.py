"""A miner's state in one attempt: its child, its log and the checks on each answer."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from typing import Any

from soma_bench import InfrastructureError, Message, ModelRequest, Sink
from soma_bench.messages import signed_reasoning
from soma_bench.protection import Unsendable
from soma_bench.recording import PrefixBreak, PrefixTracker
from soma_bench_miner._exchange import UNBINDS_REASONING, Exchange
from soma_bench_miner._faults import MinerFault
from soma_bench_miner._sidecar.loaded import LoadedMiner
from soma_bench_miner._sidecar.structure import StructureCheck

_DROPPED_INSTRUCTION = (
    "added a `system` or `developer` message, which was not sent, since --protect keeps those "
    "roles from it. Give a summary the role `user` or `assistant`"
)


class MinerSession:
    """Passes an attempt's calls to a child, and replaces a child that has hung or died.

    Calls come one at a time, but `abort` and `close` may come from any thread.
    """

    def __init__(
        self, start_child: Callable[[Sink], LoadedMiner], log: Sink, warn: Callable[[str], None]
    ) -> None:
        self.metadata: dict[str, Any] = {}
        self.warnings: tuple[str, ...] = ()
        self.sandbox_facts: dict[str, Any] = {}
        self._start_child = start_child
        self._log = _Log(log)
        self._warn = warn
        self._lock = threading.Lock()
        self._child: LoadedMiner | None = None
        self._has_ended = False
        self._calls = 0
        self._prefixes = PrefixTracker()
        self._structure = StructureCheck()

    def compress(self, request: ModelRequest) -> list[Message]:
        return self.exchange(request).returned

    def exchange(self, request: ModelRequest) -> Exchange:
        """Make one call, check its answer and log it."""
        self._calls += 1
        shown = request.messages
        asked = request.restore(shown)
        facts = _opening_facts(self._calls, request)
        started = time.perf_counter()
        try:
            child = self._usable_child()
            facts["compressor_loaded"] = True
            try:
                returned = child.call(request)
            finally:
                facts |= child.printed
            sent = checked_answer(request, asked, returned, self._structure)
            changed = sent != asked
            count = len(returned)
            facts |= {
                "ok": True,
                "changed": changed,
                "output_messages": count,
                "messages_out": count,
            }
        except MinerFault as fault:
            facts |= {"error": str(fault), "traceback": fault.traceback}
            raise
        finally:
            facts["duration_ms"] = round(1000 * (time.perf_counter() - started), 3)
            # Spaced as in the SOMA network's log, which miners' authors search as text.
            self._log.line(f"[compression-service][compressor.exec] {json.dumps(facts)}")

        prefix_break = self._prefixes.follow(asked, sent)
        unbinds = unbinds_reasoning(sent, prefix_break)
        if unbinds:
            self._note(f"The miner {child.miner.name} {UNBINDS_REASONING}.")
        if _instruction_was_dropped(request, returned, sent):
            self._note(f"The miner {child.miner.name} {_DROPPED_INSTRUCTION}.")
        return Exchange(shown, returned, sent, prefix_break, unbinds)

    def start(self) -> LoadedMiner:
        """Load the miner in a fresh child, in place of any earlier one."""
        with self._lock:
            if self._has_ended:
                raise InfrastructureError("The miner's session has ended.", retryable=False)
            if self._child:
                self._child.pipe.close()
            child = self._child = self._start_child(self._log.write)
            if child.pipe.facts:
                self.sandbox_facts = dict(child.pipe.facts)
        # `abort` takes no lock, so it may have come while there was no child for it to end.
        if self._has_ended:
            child.pipe.abort()
        child.load()
        return child

    def abort(self) -> None:
        """End any call in progress. It never blocks, so a `Stop` may call it."""
        self._has_ended = True
        if self._child:
            self._child.pipe.abort()

    def close(self) -> None:
        """End the child, and wait until it is gone."""
        self.abort()
        with self._lock:
            if self._child:
                self._child.pipe.close()
        self._log.close()

    def _note(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings += (warning,)
            self._warn(warning)

    def _usable_child(self) -> LoadedMiner:
        if self._child and self._child.is_usable:
            return self._child
        return self.start()


def checked_answer(
    request: ModelRequest, asked: list[Message], returned: list[Message], structure: StructureCheck
) -> list[Message]:
    """What the provider is sent in place of `asked`, or `MinerFault` if it would refuse that."""
    try:
        sent = request.restore(returned)
    except Unsendable as error:
        raise MinerFault("structure", error.cause) from None
    if sent != asked:
        structure.require_no_new_flaws(request.provider_wire or request.wire, asked, sent)
    return sent


def _instruction_was_dropped(
    request: ModelRequest, returned: list[Message], sent: list[Message]
) -> bool:
    """Whether the miner wrote such a message, and the same would be sent without it."""
    others = [each for each in returned if each.get("role") not in ("system", "developer")]
    return len(others) < len(returned) and request.restore(others) == sent


def _opening_facts(number: int, request: ModelRequest) -> dict[str, Any]:
    """A call's line in the log, as it stands before the miner has answered."""
    return {
        "request_id": str(number),
        "call": number,
        "path": request.path,
        "ok": False,
        "compressor_loaded": False,
        "input_messages": len(request.messages),
        "messages_in": len(request.messages),
        "output_messages": None,
        "stdout": "",
        "stderr": "",
        "error": None,
        "traceback": None,
    }


def unbinds_reasoning(sent: list[Message], prefix_break: PrefixBreak | None) -> bool:
    """As `Exchange.unbinds_reasoning`."""
    if prefix_break is None:
        return False
    return any(map(signed_reasoning, sent[prefix_break.message + 1 :]))


class _Log:
    """Joins what the miner prints with our own lines, which always start a line."""

    def __init__(self, sink: Sink) -> None:
        self._sink: Sink | None = sink
        self._lock = threading.RLock()
        self._is_mid_line = False

    def write(self, chunk: bytes) -> None:
        with self._lock:
            if self._sink and chunk:
                self._sink(chunk)
                self._is_mid_line = not chunk.endswith(b"\n")

    def line(self, text: str) -> None:
        with self._lock:
            if self._is_mid_line:
                self.write(b"\n")
            self.write(text.encode() + b"\n")

    def close(self) -> None:
        """A call that was cut short still logs its end, perhaps after the file is closed."""
        with self._lock:
            self._sink = None
