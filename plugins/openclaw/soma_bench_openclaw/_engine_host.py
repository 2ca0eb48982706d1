"""The process that runs a context-engine plugin: `js/engine.mjs`, in a sandbox of its own."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from soma_bench import MinerError, Sandbox, Stop
from soma_bench_openclaw._engine_folder import EngineFolder
from soma_bench_openclaw._install import OPENCLAW, PACKAGE, node_argv, upload_scripts
from soma_bench_openclaw._peer import CallFailed, Peer, PeerEnded, wait_for

# Where its sandbox finds the run's copy of the plugin, and the plugin's Python environment.
SOURCE = "/opt/soma/plugin"
VENV = "/opt/soma/plugin-venv"

_LOAD_SECONDS = 120


class EngineHost:
    """The plugin's own sandbox and process: no key, no network, and no other attempt's state."""

    def __init__(
        self, sandbox: Sandbox, folder: EngineFolder, log: Path, *, has_venv: bool
    ) -> None:
        self.sandbox = sandbox
        try:
            self._home = upload_scripts(sandbox)
        except BaseException:
            sandbox.close()
            raise
        self.plugin_folder = f"{self._home}/plugin"
        """The copy that the plugin runs in and may write to."""
        self._log = log
        self._starts = 0
        self._peer: Peer | None = None
        self._plugin = {
            "id": folder.name,
            "entry": folder.entry,
            "source": sandbox.path(SOURCE),
            "venv": sandbox.path(VENV) if has_venv else None,
            "openclaw": f"{sandbox.path(OPENCLAW)}/{PACKAGE}",
        }

    def load(self, stop: Stop) -> Any:
        """Start the process and load the plugin. Returns what the engine says of itself."""
        log = self._log
        if self._starts:  # the earlier log says why there is a second start
            log = log.with_suffix(f".{self._starts}.log")
        self._starts += 1
        self._peer = Peer(self.sandbox, node_argv(self.sandbox, f"{self._home}/js/engine.mjs"), log)
        try:
            return self.call("load", self._plugin, stop, _LOAD_SECONDS)
        except MinerError:
            self._end()
            raise

    def call(self, method: str, params: dict[str, Any], stop: Stop, timeout: float) -> Any:
        """Its answer. The plugin's own fault is a `MinerError`, and `stop` gives `CallFailed`."""
        if not self._peer:  # the first call, or one after a hang that the user lets pass
            self.load(stop)
        assert self._peer
        answer = self._peer.call(method, **params)
        try:
            if wait_for(answer, stop, timeout):
                return answer.result()
            fault = f"It gave no answer in {timeout:g} s."
        except CallFailed as error:
            raise MinerError(f"It threw: {str(error)[:1000]}") from None
        except PeerEnded as error:
            fault = f"Its process died ({error})."
        self._end()
        if stop.is_set():
            raise CallFailed("The attempt is over.")
        raise MinerError(fault)

    def close(self) -> None:
        """Kill the process, and remove its sandbox."""
        if self._peer:
            self._peer.close()
        self.sandbox.close()

    def _end(self) -> None:
        peer, self._peer = self._peer, None
        if peer:
            peer.close()
        self.sandbox.stop_processes()  # raises if it was the sandbox that failed, not the plugin
