"""The context engine in one attempt: each call, its faults, and the proof that it ran."""

from __future__ import annotations

import tempfile
import threading
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from soma_bench import (
    Compression,
    Failure,
    InfrastructureError,
    Message,
    MinerError,
    Stop,
    archives,
    options,
)
from soma_bench.files import dumps, json_lines
from soma_bench.recording import PrefixTracker
from soma_bench_openclaw import _options
from soma_bench_openclaw._config import TOOLS
from soma_bench_openclaw._engine import Engine
from soma_bench_openclaw._engine_messages import checked
from soma_bench_openclaw._peer import CallFailed, in_thread
from soma_bench_openclaw._setup import Setup

_LOGS_LIMIT = 64 << 20


class EngineSession:
    """Calls the plugin before each model call, and counts what it did."""

    def __init__(
        self, engine: Engine, session: Mapping[str, str], setup: Setup, folder: Path, halt: Stop
    ) -> None:
        settings = engine.context.settings
        name = session["sessionId"]
        self._engine = engine
        self._halt = halt
        self._timeout = settings[_options.PLUGIN_TIMEOUT]
        self._passes_through = settings[options.ON_MINER_ERROR] == "passthrough"
        self._params = {
            "sessionId": name,
            "sessionKey": session["sessionKey"],
            "tokenBudget": setup.context_window,
            "availableTools": TOOLS,
            "model": setup.model,
        }
        self._log = folder / "plugin.log"
        self._journal = engine.artifacts / "logs" / f"{name}.jsonl"
        self._journal.parent.mkdir(parents=True, exist_ok=True)
        self._own_logs = engine.artifacts / name / "logs"
        self._counts: Counter[str] = Counter()
        self._seconds = 0.0
        self._prefixes = PrefixTracker()
        self._summary_calls = 0
        self._ignored: list[str] = []
        """The parts of OpenClaw's plugin API that it uses, and that do nothing here."""
        self._fault: MinerError | InfrastructureError | None = None
        self._lock = threading.Lock()
        self._host = engine.start(self._log)

    def assemble(self, messages: list[Message], summary: bool) -> Future[Any]:
        """The `messages` to send instead, or None, and an `addition` to the system prompt.

        `summary` marks OpenClaw's own compaction.
        """
        return in_thread(lambda: self._assemble(messages, summary))

    def failure(self, model_calls: int) -> Failure | None:
        """How the plugin failed the attempt, if it did. Missing a model call counts too."""
        with self._lock:  # a call in progress has been told to halt
            if isinstance(self._fault, InfrastructureError):
                raise self._fault
        name = self._engine.folder.name
        if self._fault and not self._passes_through:
            return Failure("miner", "run", f"The plugin {name} failed. {self._fault}")
        seen = self._counts["calls"] + self._summary_calls
        if seen < model_calls:
            message = f"The plugin {name} was called for {seen} of {model_calls} model calls."
            return Failure("miner", "run", message)
        return None

    @property
    def compression(self) -> Compression:
        """The row's figures. Sizes are those of OpenClaw's own messages."""
        return Compression(miner=self._engine.folder.name, seconds=self._seconds, **self._counts)

    @property
    def warnings(self) -> list[str]:
        """For the row."""
        found = [f"The plugin uses {feature}, which has no effect." for feature in self._ignored]
        if self._fault and self._passes_through:
            failed = self._counts["failed"]
            found.append(f"The plugin failed {failed} calls, sent unchanged. {self._fault}")
        return found

    @property
    def metadata(self) -> dict[str, Any]:
        """The row's `metadata.plugin`."""
        return self._engine.facts | {
            "container_plugin_path": self._host.plugin_folder,
            "network_isolated": self._host.sandbox.facts.get("network_isolated"),
            "log_path": str(self._log),
            "calls_path": str(self._journal),
        }

    def close(self) -> None:
        """Fetch the plugin's own logs, and remove its sandbox."""
        try:
            with suppress(InfrastructureError):  # keep what fits and is there
                self._keep_logs()
        finally:
            self._host.close()

    def _assemble(self, shown: list[Message], summary: bool) -> dict[str, Any]:
        with self._lock:
            if self._halt.is_set():
                raise CallFailed("The attempt is over.")
            if summary:  # no part of the conversation, so nothing that the plugin has missed
                self._summary_calls += 1
                return {"messages": None, "addition": ""}
            started = time.monotonic()
            fault = None
            try:
                sent, addition = self._call_plugin(shown)
            except (MinerError, InfrastructureError) as error:
                self._fault = fault = error
                sent, addition = shown, ""
            self._record(shown, sent, time.monotonic() - started, fault)
            may_pass = self._passes_through and isinstance(fault, MinerError)
            if fault and not may_pass:
                self._halt.set()
                raise CallFailed(str(fault))
            return {"messages": None if sent == shown else sent, "addition": addition}

    def _call_plugin(self, shown: list[Message]) -> tuple[list[Message], str]:
        """The messages to send, and the addition to the system prompt."""
        params = self._params | {"messages": shown}
        answer = self._host.call("assemble", params, self._halt, self._timeout)
        self._ignored = answer["ignored"]
        return checked(answer["messages"], shown), answer["addition"]

    def _record(
        self, shown: list[Message], sent: list[Message], seconds: float, fault: Exception | None
    ) -> None:
        before, after = _as_sent(shown), _as_sent(sent)
        counts = {
            "changed": int(sent != shown),
            "failed": int(isinstance(fault, MinerError)),
            "bytes_before": len(dumps(before)),
            "bytes_after": len(dumps(after)),
            "prefix_breaks": int(self._prefixes.follow(before, after) is not None),
        }
        self._counts.update(counts, calls=1)
        self._seconds += seconds
        line = {
            "call": self._counts["calls"],
            "messages_before": len(shown),
            "messages_after": len(sent),
            **counts,
            "seconds": round(seconds, 4),
            "error": str(fault) if fault else None,
        }
        with self._journal.open("ab") as journal:
            journal.write(json_lines([line]))

    def _keep_logs(self) -> None:
        with tempfile.TemporaryFile() as archive:
            self._host.sandbox.pack(
                f"{self._host.plugin_folder}/logs", archive, limit=_LOGS_LIMIT, timeout=60
            )
            if archive.tell():  # most plugins have no such folder
                # The plugin is not trusted, and a link of its making could name any file here.
                archives.unpack(archive, self._own_logs, lambda member: member.isfile())


def _as_sent(messages: list[Message]) -> list[Message]:
    """Without OpenClaw's bookkeeping, such as usage and timestamps, which no model is sent."""
    sent = ("role", "content", "toolCallId")
    return [{key: each[key] for key in sent if key in each} for each in messages]
