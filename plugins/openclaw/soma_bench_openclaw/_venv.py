"""The plugin's Python environment: made on this machine for the sandbox's interpreter, since
the sandbox has no network."""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import sys
from pathlib import Path

from attrs import frozen
from filelock import FileLock

from soma_bench import Context, Sandbox, UsageError, programs
from soma_bench.files import read_text
from soma_bench.host import cache_dir
from soma_bench_openclaw._options import REINSTALL_PLUGIN
from soma_bench_openclaw._requirements import refuse_what_builds

_PROBE = (
    "import os, platform, sys; print(*sys.version_info[:2], platform.machine(),"
    " platform.libc_ver()[1] or '-', os.path.realpath(sys.executable))"
)
_EACH = 'probe=$1; shift; for python; do "$python" -c "$probe" 2>/dev/null; done'
_IN_IMAGES = ("python3", "/usr/bin/python3", "/opt/miniconda3/bin/python3")


@frozen
class Python:
    minor: int
    machine: str
    libc: str
    program: str

    @classmethod
    def find(cls, sandbox: Sandbox) -> Python:
        """Our own if the sandbox shares this machine's files, else the newest that it has."""
        moves_paths = sandbox.path("/opt") != "/opt"
        candidates = (sys.executable,) if moves_paths else _IN_IMAGES
        answer = sandbox.run(["sh", "-c", _EACH, "sh", _PROBE, *candidates], timeout=120)
        lines = [line.split(" ", 4) for line in answer.stdout.decode().splitlines()]
        if found := [cls(int(words[1]), *words[2:]) for words in lines if len(words) == 5]:
            return max(found, key=lambda python: python.minor)
        raise UsageError(
            f"The plugin needs Python, and the image {sandbox.facts.get('image')} has none. "
            "Name one that has it, as with --openclaw-gateway-image python:3.12-slim."
        )

    @property
    def version(self) -> str:
        return f"3.{self.minor}"

    def pip_arguments(self) -> list[str]:
        if self.program == os.path.realpath(sys.executable) and self._has_our_libc():
            return ["--only-binary=:all:"]
        newest = int(self.libc.split(".")[1]) if self.libc.startswith("2.") else 28
        platforms = programs.manylinux_platforms(self.machine, newest)
        return ["--only-binary=:all:", f"--python-version={self.version}", *platforms]

    def _has_our_libc(self) -> bool:
        return (self.machine, self.libc) == (platform.machine(), platform.libc_ver()[1] or "-")


def make_venv(context: Context, plugin: Path, python: Python, target: Path) -> str:
    """Fill `target` from the cache. Returns `installed` or `cached`."""
    files = sorted(plugin.glob("requirements*.txt"))
    requirements = plugin / "requirements.txt"
    wanted = [repr(python), *(read_text(file) for file in files)]
    name = "openclaw-plugin-" + hashlib.sha256("\0".join(wanted).encode()).hexdigest()[:16]
    how = "cached"

    def build(folder: Path) -> None:
        nonlocal how
        how = "installed"
        (folder / "bin").mkdir()
        (folder / "pyvenv.cfg").write_text(
            f"home = {Path(python.program).parent}\ninclude-system-site-packages = false\n"
        )
        for alias in ("python", "python3"):
            (folder / "bin" / alias).symlink_to(python.program)
        packages = folder / f"lib/python{python.version}/site-packages"
        packages.mkdir(parents=True)
        (folder / "lib64").symlink_to("lib")
        if requirements.is_file():
            _pip(context, requirements, python, packages)

    cache = cache_dir(context.settings) / "programs"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f".{name}.in-use"):  # another run may be about to reinstall
        if context.settings[REINSTALL_PLUGIN] and (cache / name).is_dir():
            shutil.rmtree(cache / f".{name}.old", ignore_errors=True)
            shutil.rmtree((cache / name).rename(cache / f".{name}.old"))
        cached = programs.install(context, name, build)
        shutil.copytree(cached, target, symlinks=True, copy_function=_link)
    return how


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _pip(context: Context, requirements: Path, python: Python, packages: Path) -> None:
    refuse_what_builds(requirements)
    arguments = [f"--target={packages}", *python.pip_arguments(), "-r", requirements.name]
    try:
        programs.pip(context, "install", *arguments, cwd=requirements.parent)
    except UsageError as error:
        raise UsageError(
            f"Could not install the plugin's requirements.txt for Python {python.version}. "
            f"{error} Only wheels are installed. --openclaw-gateway-image chooses another Python."
        ) from None
