"""Giving a sandbox its task's repository, and reusing that work where the repository is large.

A provider with `KeepsPrepared` can keep two stages: the repository as copied and checked out, and
the same with its snapshot taken and its later history gone. Both are kept before an agent has run.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import PurePosixPath

from soma_bench import patches
from soma_bench._errors import InfrastructureError
from soma_bench._model.capabilities import KeepsPrepared
from soma_bench._model.protocols import Sandboxes
from soma_bench._model.sandbox import Sandbox, SandboxSpec
from soma_bench._model.services import ROOT
from soma_bench._run.task_files import TaskFiles
from soma_bench._version import __version__
from soma_bench.files import dumps, loads
from soma_bench.patches._capture import snapshot_method

# From either of these sizes on, preparing takes seconds, and longer than keeping the result does.
MANY_FILES = 10_000
MANY_GIT_OBJECTS = 200_000

_CHECKOUT_SECONDS = 600
_SNAPSHOT_NOTE = "snapshot.json"


class Preparation:
    """Of one sandbox. `own` is told of each sandbox that is started here, to remove it later."""

    def __init__(
        self, provider: Sandboxes, spec: SandboxSpec, own: Callable[[Sandbox], Sandbox]
    ) -> None:
        self.files = TaskFiles(spec.environment)
        self._spec = spec
        self._own = own
        self._keeper: KeepsPrepared | None = None
        self._files_state = ""
        self._is_recorded = False
        # A service's start-up may do anything to the repository, and leaves processes running.
        if isinstance(provider, KeepsPrepared) and not spec.environment.service:
            self._keeper = provider
            self._files_state = self.files.state()

    def start_kept(self, keeps_history: bool | None) -> Sandbox | None:
        """A sandbox from the latest stage that was kept. None for `keeps_history`: no snapshot."""
        if keeps_history is not None and (sandbox := self._start(keeps_history)):
            self._is_recorded = True
            return sandbox
        environment = self._spec.environment
        return self._start(None) if environment.files or environment.checkout else None

    def fill(self, sandbox: Sandbox) -> Sandbox:
        """Copy and check out the repository. Returns this sandbox, or one that replaces it."""
        self.files.copy_to(sandbox)
        if self._spec.environment.checkout:
            _check_out(sandbox, self._spec.environment.checkout)
        if self._keeper and self._has_many_files(sandbox) and self._keep(sandbox, None):
            # Kept files get new inodes and times, by which the snapshot must know them.
            return self._start(None) or sandbox
        return sandbox

    def snapshot(self, sandbox: Sandbox, *, keeps_history: bool) -> patches.Snapshot | None:
        """Record the tree, unless the sandbox was started with that done."""
        note = f"{sandbox.scratch}/{_SNAPSHOT_NOTE}"
        if self._is_recorded:
            content = sandbox.read(note)
            if content is None:
                raise InfrastructureError("A prepared image is damaged. Run `soma-bench clean`.")
            folder, warnings = loads(content)
            return patches.Snapshot(folder, tuple(warnings))
        with sandbox.acting_as(ROOT):  # the agent's user may not read it all
            taken = patches.snapshot(sandbox, keeps_history=keeps_history)
        is_large = taken and (taken.files >= MANY_FILES or taken.git_objects >= MANY_GIT_OBJECTS)
        if self._keeper and taken and is_large:
            sandbox.write(note, dumps([taken.folder, taken.warnings]))
            self._keep(sandbox, keeps_history)
        return taken

    def _has_many_files(self, sandbox: Sandbox) -> bool:
        if self._spec.environment.checkout:
            return sandbox.run(["git", "ls-files"]).stdout.count(b"\n") >= MANY_FILES
        return self.files.count >= MANY_FILES

    def _start(self, keeps_history: bool | None) -> Sandbox | None:
        if self._keeper is None:
            return None
        sandbox = self._keeper.start_prepared(self._spec, self._key(keeps_history))
        return sandbox and self._own(sandbox)

    def _keep(self, sandbox: Sandbox, keeps_history: bool | None) -> bool:
        repository = PurePosixPath(sandbox.workdir)
        for target in (PurePosixPath(mount.target) for mount in self._spec.mounts):
            if target.is_relative_to(repository) or repository.is_relative_to(target):
                return False  # what is mounted is not kept, and may change
        if self._keeper is None or self.files.state() != self._files_state:
            return False  # the task's folder was edited while it was copied
        return self._keeper.keep_prepared(sandbox, self._spec, self._key(keeps_history))

    def _key(self, keeps_history: bool | None) -> str:
        """All that the stage depends on, but for the image, which the provider adds."""
        spec = self._spec
        inputs = [__version__, self._files_state, spec.environment.checkout, spec.network]
        inputs += sorted(mount.target for mount in spec.mounts)  # each leaves an empty folder
        if keeps_history is not None:
            inputs.append(snapshot_method(keeps_history=keeps_history))
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _check_out(sandbox: Sandbox, lines: str) -> None:
    # Not as an argument, since the lines may hold a whole patch.
    file = f"{sandbox.scratch}/checkout.sh"
    sandbox.write(file, lines.encode(errors="replace"))
    # The script may give the solution away, so it is gone before an agent starts.
    argv = ["bash", "-c", 'bash -e "$1"; code=$?; rm -f "$1"; exit $code', "bash", file]
    done = sandbox.run(argv, timeout=_CHECKOUT_SECONDS)
    if done.exit_code != 0:
        message = f"Could not check out the task in {sandbox.workdir}: {done.complaint()}"
        raise InfrastructureError(message, retryable=done.timed_out)
