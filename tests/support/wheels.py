"""Building the project's wheels once, and installing them into fresh environments."""

import atexit
import functools
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from support import ROOT

MEMBERS = [ROOT / "core", *sorted(ROOT.glob("plugins/*/")), *sorted(ROOT.glob("graders/*/"))]


def uv(*args):
    done = subprocess.run([sys.executable, "-m", "uv", *map(str, args)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")


@functools.cache
def wheels():
    """A folder with the root wheel and every member's."""
    folder = Path(tempfile.mkdtemp(prefix="soma-wheels-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for project in (ROOT, *MEMBERS):
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder)]
        subprocess.run(build, cwd=project, check=True, capture_output=True)
    return folder


def wheel(name):
    (path,) = wheels().glob(f"{name.replace('-', '_')}-*.whl")
    return path


def with_what_it_declares(name):
    """A member's wheel, and those of the members that it depends on."""
    (folder,) = [each for each in MEMBERS if each.name == name]
    declared = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]
    ours = re.findall(r"soma-bench-([\w-]+)", " ".join(declared))
    needed = [with_what_it_declares(each.replace("-", "_")) for each in ours]
    return {wheel(f"soma-bench-{name}")}.union(*needed)


def install(folder, *requirements):
    """A new environment in `folder`; returns its Python.

    Name our own packages by `wheel(...)`, so that no stranger's package can stand in for one.
    """
    python = Path(folder, "bin", "python")
    uv("venv", "--quiet", "--python", sys.executable, folder)
    uv("pip", "install", "--quiet", "--python", python, "--find-links", wheels(), *requirements)
    return python
