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
    UsageError,
    owners,
)
from soma_bench.host import cache_dir
from soma_bench_openclaw import _options
from soma_bench_openclaw._engine_folder import EngineFolder
from soma_bench_openclaw._engine_host import SOURCE, VENV, EngineHost
from soma_bench_openclaw._install import Installation
from soma_bench_openclaw._peer import CallFailed
from soma_bench_openclaw._state import make_state_folder
from soma_bench_openclaw._venv import Python, make_venv


class Engine:
    """The run's copy of the plugin. Making one proves that it loads, before any model call."""

    def __init__(
        self,
        context: Context,
        sandboxes: Sandboxes,
        installation: Installation,
        folder: EngineFolder,
        environment: Environment,
    ) -> None:
        self.context = context
        self.folder = folder
        self.artifacts = make_state_folder(context.folder) / "plugin-artifacts"
        self._sandboxes = sandboxes
        self._environment = environment
        self._mounts = installation.mounts
        self._copy = _private_folder(context)
        try:
            self.facts = self._install()
            self.owns_compaction = bool(self._load_once()["ownsCompaction"])
        except BaseException:
            self.close()
            raise

    def start(self, log: Path) -> EngineHost:
        """A new sandbox for the plugin, so that no attempt sees another's state."""
        return EngineHost(self._sandbox(), self.folder, log, has_venv="venv_path" in self.facts)

    def close(self) -> None:
        """Remove the run's copy."""
        shutil.rmtree(self._copy, ignore_errors=True)

    def _sandbox(self) -> Sandbox:
        spec = SandboxSpec(
            environment=self._environment, role="miner", mounts=self._mounts, locked_down=True
        )
        return self._sandboxes.start(spec)

    def _install(self) -> dict[str, Any]:
        """Copy the plugin, and make its Python environment. Returns what a row says of them."""
        source = self._copy / "plugin"
        venv = self._copy / "venv"
        self.folder.copy_to(source)
        self._mounts += (Mount(source, SOURCE),)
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
        self._mounts += (Mount(venv, VENV),)
        return facts | {
            "venv_path": str(venv),
            "python": python.version,
            "dependency_install": how,
            "reinstall_performed": reinstall,
        }

    def _load_once(self) -> Any:
        log = self.artifacts / "load.log"
        with closing(self.start(log)) as host:
            try:
                return host.load(self.context.stop)
            except MinerError as error:
                message = f"The plugin {self.folder.path} does not load. {error}\nSee {log}."
                raise UsageError(message) from None
            except CallFailed:
                raise InfrastructureError("The run was stopped.", retryable=False) from None


def _private_folder(context: Context) -> Path:
    """For this run's copy. It is in the cache, where the environment's files can be linked."""
    parent = cache_dir(context.settings) / "openclaw-runs"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers(parent)
        folder = Path(tempfile.mkdtemp(prefix="install-", dir=parent))
        (folder / "owner").write_text(owners.me())
    except OSError as error:
        raise InfrastructureError(f"Could not write to {parent}: {error}", fatal=True) from None
    return folder


def _remove_leftovers(parent: Path) -> None:
    """The copies of runs that were killed."""
    for path in parent.glob("*/owner"):
        try:
            owner = path.read_text()
        except OSError:  # its run has just ended
            continue
        if owner and owners.is_dead(owner):
            shutil.rmtree(path.parent, ignore_errors=True)
