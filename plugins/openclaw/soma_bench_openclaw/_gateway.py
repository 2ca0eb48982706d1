"""OpenClaw's gateway in a sandbox of its own."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from attrs import evolve

from soma_bench import Context, InfrastructureError, Sandboxes, SandboxSpec
from soma_bench.agent_inputs import read_additions
from soma_bench.files import dumps, write_atomically
from soma_bench.redaction import Redactor
from soma_bench_openclaw._config import gateway_config
from soma_bench_openclaw._install import OPENCLAW, PACKAGE, node_argv, upload_scripts
from soma_bench_openclaw._options import VERSION
from soma_bench_openclaw._peer import CallFailed, Handler, Peer, wait_for
from soma_bench_openclaw._settings import plugin_paths, with_additions
from soma_bench_openclaw._setup import Setup
from soma_bench_openclaw._state import make_state_folder

_START_SECONDS = 600
_COPY = 'mkdir -p "${2%/*}" && cp -RH "$1" "$2" && chmod -R u+w,go-w "$2"'
_ATTEMPTS_CALLS = ("shell", "exec", "input", "cancel", "assemble", "warn")


class Gateway:
    """One process of OpenClaw, under `js/supervisor.mjs`, with a fixed number of agents."""

    def __init__(self, context: Context, sandboxes: Sandboxes, spec: SandboxSpec, agents: int):
        suffix = os.urandom(4).hex()
        self.name = f"gateway-{suffix}"
        self.log = make_state_folder(context.folder) / f"{self.name}.log"
        self.config_path = self.log.with_suffix(".json")
        self.unused = [f"attempt-{suffix}-{number}" for number in range(agents, 0, -1)]
        """The agents that have not run yet. The last is the next."""
        self.attempts: dict[str, Mapping[str, Handler]] = {}
        """What answers each working agent's calls."""
        self.sandbox = sandboxes.start(spec)
        self._context = context
        self._exposed: dict[int, str] = {}
        self._lock = threading.Lock()
        try:
            self._home = upload_scripts(self.sandbox)
        except BaseException:
            self.sandbox.close()
            raise
        argv = node_argv(self.sandbox, f"{self._home}/js/supervisor.mjs")
        handlers = {method: partial(self._route, method) for method in _ATTEMPTS_CALLS}
        self.peer = Peer(self.sandbox, argv, self.log, handlers)

    @property
    def alive(self) -> bool:
        """False once the supervisor has ended, which it does with the gateway."""
        return not self.peer.ended.is_set()

    def boot(self, setup: Setup, *, compaction: bool) -> None:
        """Start OpenClaw, and wait until it takes requests."""
        config = gateway_config(setup, self._home, self.unused, compaction=compaction)
        additions = read_additions(self._context.settings)
        plugins = plugin_paths(additions.settings)
        places = {mount.target: self._place(mount.target, plugins) for mount in additions.mounts}
        config = with_additions(config, evolve(additions, places=places).in_place())
        redactor = Redactor.of(self._context.registry, self._context.settings)
        for path in (self.config_path, self.log.with_name("openclaw.json")):
            write_atomically(path, redactor.data(dumps(config, indent=True)))
        package = f"{self.sandbox.path(OPENCLAW)}/{PACKAGE}"
        if setup.version == VERSION.default:
            args = [f"{self._home}/js/gateway.mjs", package]
            # Bundled plugins are slow to list, and only the user's settings can turn one on.
            bundled_plugins = bool(additions.settings)
        else:
            args = [f"{package}/openclaw.mjs", "gateway", "run", "--port"]
            bundled_plugins = True
        ready = self.peer.call("start", args=args, config=config, bundledPlugins=bundled_plugins)
        if not wait_for(ready, self._context.stop, _START_SECONDS):
            cause = "was stopped" if self._context.stop.is_set() else "did not get ready"
            raise InfrastructureError(f"OpenClaw's gateway {cause}. See {self.log}.")
        ready.result()

    def expose(self, port: int) -> str:
        """The proxy's address in the gateway's sandbox. All attempts share it."""
        with self._lock:
            if port not in self._exposed:
                self._exposed[port] = self.sandbox.expose(port)
            return self._exposed[port]

    def close(self) -> None:
        """Kill it, and remove its sandbox."""
        self.peer.close()
        self.sandbox.close()

    def _place(self, target: str, plugins: Sequence[str]) -> str:
        """Where the gateway finds a mount. One that holds a plugin is copied.

        OpenClaw skips a plugin that belongs to another user, as a mounted one does in a container.
        """
        mounted = self.sandbox.path(target)
        if not any(PurePosixPath(path).is_relative_to(target) for path in plugins):
            return mounted
        copy = f"{self._home}/mounts/{os.urandom(4).hex()}/{PurePosixPath(target).name}"
        done = self.sandbox.run(["sh", "-c", _COPY, "sh", mounted, copy], stop=self._context.stop)
        if done.exit_code != 0:
            raise InfrastructureError(f"Could not copy {target} for OpenClaw ({done.complaint()}).")
        return copy

    def _route(self, method: str, agent: str, **params: Any) -> Any:
        if handlers := self.attempts.get(agent):
            return handlers[method](**params)
        raise CallFailed("The attempt is over.")
