"""A context-engine plugin, installed once for the run."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from soma_bench import (
    Context,
    Environment,
    InfrastructureError,
    MinerError,
    Mount,
    Sandbox,
    Sandboxes,
    SandboxSpec,
    Stop,
    UsageError,
    owners,
)
from soma_bench.host import cache_dir
from soma_bench_openclaw import _options
from soma_bench_openclaw._engine_folder import EngineFolder
from soma_bench_openclaw._install import OPENCLAW, PACKAGE, Installation, node_argv, place_scripts
from soma_bench_openclaw._peer import Gone, Peer, Refused, settled
from soma_bench_openclaw._state import make_state_folder
from soma_bench_openclaw._venv import Python, make_venv

_SOURCE = "/opt/soma/plugin"
_VENV = "/opt/soma/plugin-venv"
_LOAD_SECONDS = 120


class Engine:
    """Making one proves that the plugin loads, before any model call."""

    def __init__(
        self,
        context: Context,
        sandboxes: Sandboxes,
        installation: Installation,
        folder: EngineFolder,
        place: Environment,
    ) -> None:
        self.context = context
        self.folder = folder
        self.artifacts = make_state_folder(context.folder) / "plugin-artifacts"
        self._sandboxes = sandboxes
        self._place = place
        self._mounts = installation.mounts
        self._copy = _private_folder(context)
        try:
            self.facts = self._install()
            self.owns_compaction = self._check()
        except BaseException:
            self.close()
            raise

    def start(self, log: Path) -> EngineHost:
        return EngineHost(self._sandbox(), self.folder, log, venv="venv_path" in self.facts)

    def close(self) -> None:
        shutil.rmtree(self._copy, ignore_errors=True)

    def _sandbox(self) -> Sandbox:
        spec = SandboxSpec(
            environment=self._place, role="miner", mounts=self._mounts, locked_down=True
        )
        return self._sandboxes.start(spec)

    def _install(self) -> dict[str, Any]:
        source, venv = self._copy / "plugin", self._copy / "venv"
        self.folder.copy_to(source)
        self._mounts += (Mount(source, _SOURCE),)
        reinstall = self.context.settings[_options.REINSTALL_PLUGIN]
        facts: dict[str, Any] = {
            "enabled": True,
            "id": self.folder.name,
            "sha256": self.folder.sha256,
            "plugin_path": str(self.folder.path),
            "install_id": self._copy.name,
            "dependency_install": "none",
            "reinstall_on_run_start": reinstall,
            "reinstall_performed": False,
        }
        if not any(source.glob("*.py")) and not (source / "requirements.txt").is_file():
            return facts
        with closing(self._sandbox()) as sandbox:
            python = Python.find(sandbox)
        how = make_venv(self.context, source, python, venv)
        self._mounts += (Mount(venv, _VENV),)
        return facts | {
            "venv_path": str(venv),
            "python": python.version,
            "dependency_install": how,
            "reinstall_performed": reinstall,
        }

    def _check(self) -> bool:
        log = self.artifacts / "load.log"
        with closing(self.start(log)) as host:
            try:
                return bool(host.load(self.context.stop)["ownsCompaction"])
            except MinerError as error:
                message = f"The plugin {self.folder.path} does not load. {error}\nSee {log}."
                raise UsageError(message) from None
            except Refused:
                raise InfrastructureError("The run was stopped.", retryable=False) from None


class EngineHost:
    """The plugin's own sandbox and process: no key, no network, and no other attempt's state."""

    def __init__(self, sandbox: Sandbox, folder: EngineFolder, log: Path, *, venv: bool) -> None:
        self.sandbox = sandbox
        try:
            self.home = place_scripts(sandbox)
        except BaseException:
            sandbox.close()
            raise
        self._log = log
        self._starts = 0
        self._peer: Peer | None = None
        self._plugin = {
            "id": folder.name,
            "entry": folder.entry,
            "source": sandbox.path(_SOURCE),
            "venv": sandbox.path(_VENV) if venv else None,
            "openclaw": f"{sandbox.path(OPENCLAW)}/{PACKAGE}",
        }

    def load(self, stop: Stop) -> Any:
        log = self._log.with_suffix(f".{self._starts}.log") if self._starts else self._log
        self._starts += 1
        self._peer = Peer(self.sandbox, node_argv(self.sandbox, f"{self.home}/js/engine.mjs"), log)
        try:
            return self.call("load", self._plugin, stop, _LOAD_SECONDS)
        except MinerError:
            self._end()
            raise

    def call(self, method: str, params: dict[str, Any], stop: Stop, timeout: float) -> Any:
        """Starts the plugin if it is not running, as after a hang that the user lets pass."""
        if not self._peer:
            self.load(stop)
        assert self._peer
        answer = self._peer.call(method, **params)
        try:
            if settled(answer, stop, timeout):
                return answer.result()
            fault = f"It gave no answer in {timeout:g} s."
        except Refused as error:
            raise MinerError(f"It threw: {str(error)[:1000]}") from None
        except Gone as error:
            fault = f"Its process died ({error})."
        self._end()
        if stop.is_set():
            raise Refused("The attempt is over.")
        raise MinerError(fault)

    def close(self) -> None:
        if self._peer:
            self._peer.close()
        self.sandbox.close()

    def _end(self) -> None:
        peer, self._peer = self._peer, None
        if peer:
            peer.close()
        self.sandbox.stop_processes()  # raises if it was the sandbox that failed, not the plugin


def _private_folder(context: Context) -> Path:
    """For this run's copy. It is in the cache, where the environment's files can be linked."""
    parent = cache_dir(context.settings) / "openclaw-runs"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for owner in parent.glob("*/owner"):
            if (name := _text(owner)) and owners.is_dead(name):
                shutil.rmtree(owner.parent, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix="install-", dir=parent))
        (folder / "owner").write_text(owners.me())
    except OSError as error:
        raise InfrastructureError(f"Could not write to {parent}: {error}", fatal=True) from None
    return folder


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # its run has just ended
        return ""
