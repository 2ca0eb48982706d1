"""Getting OpenClaw and its Node into the user's cache, and our own scripts into a sandbox."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from attrs import frozen

from soma_bench import Context, InfrastructureError, Mount, Sandbox, UsageError, processes, programs
from soma_bench.host import host_platform
from soma_bench_openclaw._options import VERSION

# Where a sandbox finds them.
NODE = "/opt/soma/node"
OPENCLAW = "/opt/soma/openclaw"
PACKAGE = "node_modules/openclaw"

_FIRST_START_SECONDS = 600


@frozen
class Installation:
    """The two folders in the user's cache."""

    node: Path
    openclaw: Path

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """For a sandbox that runs the gateway or a context engine."""
        return Mount(self.node, NODE), Mount(self.openclaw, OPENCLAW)


def install(context: Context, version: str, platform: str) -> Installation:
    """Install for the sandboxes' platform, which need not be this machine's."""

    def build(folder: Path) -> None:
        system, _, cpu = platform.partition("-")
        target = [f"--os={system}", f"--cpu={cpu}"]
        if system == "linux":
            target.append("--libc=glibc")
        (folder / "package.json").write_text('{"private": true}\n')
        wanted = ["--ignore-scripts", "--prefix=.", f"openclaw@{version}"]
        programs.npm(context, "install", *target, *wanted, cwd=folder)
        _first_start(context, folder)

    node = programs.node(context, platform)
    return Installation(node, programs.install(context, f"openclaw-{version}-{platform}", build))


def _first_start(context: Context, folder: Path) -> None:
    """OpenClaw finishes its own install when first run, and refuses a read-only copy until then."""
    node = programs.node(context, host_platform())
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.defpath, "HOME": home, "TMPDIR": home, "OPENCLAW_OFFLINE": "1"}
        argv = [f"{node}/bin/node", f"{folder}/{PACKAGE}/openclaw.mjs", "--version"]
        done = processes.run(
            argv, env=env, cwd=Path(home), timeout=_FIRST_START_SECONDS, stop=context.stop
        )
    if context.stop.is_set():
        raise InfrastructureError("The install was interrupted.", retryable=False)
    if done.exit_code != 0:
        raise UsageError(
            f"OpenClaw does not start ({done.complaint()})",
            remedy=f"Choose another {VERSION.flag}.",
        )


def upload_scripts(sandbox: Sandbox) -> str:
    """Copy `js/` into a new folder, which is returned. OpenClaw loads only its user's files."""
    home = f"{sandbox.scratch}/openclaw"
    sandbox.upload(Path(__file__).with_name("js"), f"{home}/js")
    return home


def node_argv(sandbox: Sandbox, script: str) -> list[str]:
    """The command that runs a script with our own Node, whatever the image has."""
    return [f"{sandbox.path(NODE)}/bin/node", script]
