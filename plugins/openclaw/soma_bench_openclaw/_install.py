"""Getting OpenClaw and its Node into the user's cache, and our own scripts into a sandbox."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

from attrs import frozen

from soma_bench import Context, Mount, Sandbox, UsageError, programs
from soma_bench.host import host_platform

NODE = "/opt/soma/node"
OPENCLAW = "/opt/soma/openclaw"
PACKAGE = "node_modules/openclaw"


@frozen
class Installation:
    node: Path
    openclaw: Path

    @property
    def mounts(self) -> tuple[Mount, ...]:
        return Mount(self.node, NODE), Mount(self.openclaw, OPENCLAW)


def install(context: Context, version: str, platform: str) -> Installation:
    def build(folder: Path) -> None:
        system, _, cpu = platform.partition("-")
        target = [f"--os={system}", f"--cpu={cpu}", *(["--libc=glibc"] * (system == "linux"))]
        (folder / "package.json").write_text('{"private": true}\n')
        wanted = ["--ignore-scripts", "--prefix=.", f"openclaw@{version}"]
        programs.npm(context, "install", *target, *wanted, cwd=folder)
        _first_start(programs.node(context, host_platform()), folder)

    node = programs.node(context, platform)
    return Installation(node, programs.install(context, f"openclaw-{version}-{platform}", build))


def _first_start(node: Path, folder: Path) -> None:
    """OpenClaw finishes its own install when first run, and refuses a read-only copy until then."""
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.defpath, "HOME": home, "TMPDIR": home, "OPENCLAW_OFFLINE": "1"}
        argv = [f"{node}/bin/node", f"{folder}/{PACKAGE}/openclaw.mjs", "--version"]
        done = subprocess.run(argv, env=env, cwd=home, capture_output=True, check=False)
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()[-600:]
        raise UsageError(f"OpenClaw does not start: {said}\nChoose another --openclaw-version.")


def place_scripts(sandbox: Sandbox) -> str:
    """Copy `js/` into a new folder, which is returned. OpenClaw loads only its user's files."""
    home = f"{sandbox.scratch}/openclaw"
    sandbox.upload(Path(__file__).with_name("js"), f"{home}/js")
    return home


def node_argv(sandbox: Sandbox, script: str) -> list[str]:
    return [f"{sandbox.path(NODE)}/bin/node", script]
