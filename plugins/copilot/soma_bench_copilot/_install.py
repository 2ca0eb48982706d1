"""Getting Copilot CLI into the user's cache. Its licence does not let us ship it."""
# ruff: noqa: E501 (a hash is one word)

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import certifi
from attrs import frozen

from soma_bench import Context, Mount, processes, programs

# Where a sandbox finds them.
PROGRAM = "/opt/soma/copilot"
TOOLS = "/opt/soma/copilot-tools"

# The archives of the default release. npm checks any other against the registry's own hash.
_INTEGRITY = {
    "linux-x64@1.0.102": "sha512-eGHPbsP0p2QgfVZCjtbGBFZPBOJQ0DN7xIbBRAo7oG8b1zfLirQIdfI4h8Iy68Dv2cKJGJZg2/EO7W7KpIMJOw==",
    "linux-arm64@1.0.102": "sha512-5rO0B2/AduCekrE+aUzipySKZxZY2b/tVRZ8Suy8ymPFNC0Q7HQiQ8DZhxj+3RhHR8rU2Z8KOJVAbtMlROX6+A==",
    "darwin-arm64@1.0.102": "sha512-M4Jwxvw9CzxQUVoAz4UFbwFw9SpjUXbMzD481ifFJ+o/GXYJy5+sYxWRSfGhPA9e/w4DlWxdpkSQFnagl/AYbA==",
    "darwin-x64@1.0.102": "sha512-n4jBdS+QxrXWiQ9v9tUBZUcJ0hlWVG75Qs3Gzo25BRzlWQSSd5eCNrfOVf4Cr95mAK/L54dne+8rSwASNRG7qA==",
}

# PATH can be extended only here, after the task's own environment has been activated.
_LAUNCHER = """#!/bin/sh
PATH=$PATH:${0%/*}/bin
export PATH
exec "$SOMA_COPILOT_PROGRAM" "$@"
"""
_SWE_EXEC = """#!/bin/sh
[ $# -gt 0 ] || { echo "usage: swe-exec 'COMMAND'" >&2; exit 2; }
cd "$SWE_BENCH_SANDBOX_REPO_PATH" || exit
[ $# -gt 1 ] || set -- bash -c "$1"
command -v timeout >/dev/null || exec "$@"
exec timeout -k 5 "$SOMA_SWE_EXEC_TIMEOUT" "$@"
"""


@frozen
class Installation:
    """Two folders in the user's cache: Copilot itself, and our scripts around it."""

    program: Path
    tools: Path

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """For each task's sandbox."""
        return Mount(self.program, PROGRAM), Mount(self.tools, TOOLS)

    @property
    def unpacked(self) -> bool:
        """Whether the 235 MiB that Copilot unpacks at its first start are in the cache too."""
        return (self.program / "unpacked").is_dir()


def install(context: Context, version: str, platform: str) -> Installation:
    """Install for the sandboxes' platform, which need not be this machine's."""

    def build(folder: Path) -> None:
        release = f"{platform}@{version}"
        package = f"@github/copilot-{release}"
        programs.npm_program(context, package, "copilot", folder, _INTEGRITY.get(release))
        _start_once(context, folder)

    digest = hashlib.sha256((_LAUNCHER + _SWE_EXEC).encode()).hexdigest()[:12]
    return Installation(
        programs.install(context, f"copilot-{version}-{platform}", build),
        programs.install(context, f"copilot-tools-{digest}", _write_tools),
    )


def _start_once(context: Context, folder: Path) -> None:
    """Let Copilot unpack itself, which spares each attempt 3 s. If it fails, each does so."""
    with tempfile.TemporaryDirectory(dir=folder) as home:
        env = {
            "PATH": os.defpath,
            "HOME": home,
            "TMPDIR": home,
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PKG_CACHE_HOME": f"{home}/unpacked",
        }
        argv = [str(folder / "copilot"), "--no-auto-update", "--version"]
        with suppress(OSError):  # this machine may be of another platform
            done = processes.run(argv, env=env, cwd=Path(home), timeout=300, stop=context.stop)
            if done.exit_code == 0:
                Path(home, "unpacked").rename(folder / "unpacked")


def _write_tools(folder: Path) -> None:
    (folder / "bin").mkdir()
    for name, script in {"copilot": _LAUNCHER, "bin/swe-exec": _SWE_EXEC}.items():
        (folder / name).write_bytes(script.encode())
        (folder / name).chmod(0o755)
    # Copilot refuses to start without a trust root, even for plain HTTP, and slim images have none.
    end = "-----END CERTIFICATE-----\n"
    (folder / "ca.pem").write_text(certifi.contents().partition(end)[0] + end)
