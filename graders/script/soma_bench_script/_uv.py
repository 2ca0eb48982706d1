"""Published test scripts call `uv`, which ready-made images lack or keep off PATH."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from soma_bench import Context, Sandbox, programs

_VERSION = "0.10.5"
_CALLS = re.compile(r"^[^#\n]*\buvx? ", re.M)
_INSTALLS = re.compile(r"^[^#\n]*(astral|pip3? install .*\buv\b)", re.M)
# Its installer uses ~/.local/bin, which only a login shell would search.
_WITH_PATH = 'PATH=$PATH:$HOME/.local/bin:$1; shift; exec "$@"'


def with_uv(argv: Sequence[str], script: str, sandbox: Sandbox, context: Context) -> list[str]:
    """`argv`, wrapped so that it finds `uv`. One is copied in if there is a network to use it."""
    if not _CALLS.search(script):
        return list(argv)
    folder = f"{sandbox.scratch}/uv"
    wrapper = ["sh", "-c", _WITH_PATH, "sh", folder]
    if not (sandbox.facts["network_isolated"] or _INSTALLS.search(script)):
        asked = sandbox.run([*wrapper, "sh", "-c", "command -v uv >/dev/null || uname -m"])
        if machine := re.fullmatch(rb"(x86_64|aarch64)\n", asked.stdout):
            sandbox.upload(_installed(context, machine[1].decode()), folder)
    return [*wrapper, *argv]


def _installed(context: Context, machine: str) -> Path:
    def fill(folder: Path) -> None:
        wanted = ["--only-binary=:all:", f"--platform=manylinux2014_{machine}", f"uv=={_VERSION}"]
        programs.pip(context, "download", "--no-deps", *wanted, cwd=folder)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            for name in ("uv", "uvx"):
                (folder / name).write_bytes(archive.read(f"uv-{_VERSION}.data/scripts/{name}"))
                (folder / name).chmod(0o755)
        wheel.unlink()

    return programs.install(context, f"uv-{_VERSION}-{machine}", fill)
