"""The plugin's Python environment.

It is made on this machine for the sandbox's interpreter, since the sandbox has no network.
"""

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
from soma_bench_openclaw._options import GATEWAY_IMAGE, REINSTALL_PLUGIN
from soma_bench_openclaw._requirements import refuse_what_builds

_PROBE = (
    "import os, platform, sys; print(*sys.version_info[:2], platform.machine(),"
    " platform.libc_ver()[1] or '-', os.path.realpath(sys.executable))"
)
_PROBE_EACH = 'probe=$1; shift; for python; do "$python" -c "$probe" 2>/dev/null; done'
_OLDEST_GLIBC = 28  # OpenClaw's Node needs 2.28, so the image has at least that
_IN_IMAGES = ("python3", "/usr/bin/python3", "/opt/miniconda3/bin/python3")


@frozen
class Python:
    """An interpreter in the plugin's sandbox. Its `repr` is part of the cache's key."""

    minor: int
    machine: str
    libc: str
    program: str

    @classmethod
    def find(cls, sandbox: Sandbox) -> Python:
        """Our own if the sandbox shares this machine's files, else the newest that it has."""
        candidates = (sys.executable,) if sandbox.is_local else _IN_IMAGES
        answer = sandbox.run(["sh", "-c", _PROBE_EACH, "sh", _PROBE, *candidates], timeout=120)
        found = []
        for line in answer.stdout.decode().splitlines():
            match line.split(" ", 4):
                case [_, minor, machine, libc, program]:
                    found.append(cls(int(minor), machine, libc, program))
        if found:
            return max(found, key=lambda python: python.minor)
        raise UsageError(
            f"The plugin needs Python, and the image {sandbox.facts.get('image')} has none. "
            f"Name one that has it, as with {GATEWAY_IMAGE.flag} python:3.12-slim."
        )

    @property
    def version(self) -> str:
        """Such as `3.12`."""
        return f"3.{self.minor}"

    def pip_arguments(self) -> list[str]:
        """Those that make this machine's pip choose wheels for this interpreter."""
        if self.program == os.path.realpath(sys.executable) and self._has_our_libc():
            return ["--only-binary=:all:"]
        glibc_minor = _OLDEST_GLIBC
        if self.libc.startswith("2."):
            glibc_minor = int(self.libc.split(".")[1])
        platforms = programs.manylinux_platforms(self.machine, glibc_minor)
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
        packages = _lay_out(folder, python)
        if requirements.is_file():
            _pip(context, requirements, python, packages)

    cache = programs.cache_folder(context.settings)
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f".{name}.in-use"):  # another run may be about to reinstall
        if context.settings[REINSTALL_PLUGIN] and (cache / name).is_dir():
            # Renamed first, so that a half-deleted one is never taken for an install.
            shutil.rmtree(cache / f".{name}.old", ignore_errors=True)
            shutil.rmtree((cache / name).rename(cache / f".{name}.old"))
        cached = programs.install(context, name, build)
        shutil.copytree(cached, target, symlinks=True, copy_function=_link)
    return how


def _lay_out(folder: Path, python: Python) -> Path:
    """What `python -m venv` would make, which cannot run here. Returns `site-packages`."""
    (folder / "bin").mkdir()
    (folder / "pyvenv.cfg").write_text(
        f"home = {Path(python.program).parent}\ninclude-system-site-packages = false\n"
    )
    for alias in ("python", "python3"):
        (folder / "bin" / alias).symlink_to(python.program)
    packages = folder / f"lib/python{python.version}/site-packages"
    packages.mkdir(parents=True)
    (folder / "lib64").symlink_to("lib")
    return packages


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
            f"{error} Only wheels are installed. {GATEWAY_IMAGE.flag} chooses another Python."
        ) from None
