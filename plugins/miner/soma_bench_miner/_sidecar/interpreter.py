"""The Python that runs a miner as a process, and where it imports from."""

from __future__ import annotations

import functools
import os
import shutil
import site
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from attrs import frozen

from soma_bench import Settings, UsageError, files, processes
from soma_bench_miner import _options

INHERITED = (
    "PATH",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "NLTK_DATA",
    "PYTHONPATH",
    "TIKTOKEN_CACHE_DIR",
)
REMEDY = f"Give {_options.PYTHON.flag} an interpreter of Python 3.8 or later."

_PROBE = """import json, site, sys
print(json.dumps([sys.executable, [sys.prefix, sys.base_prefix], sys.path[1:],
    site.getsitepackages() + [site.getusersitepackages()]]))"""


@frozen
class Interpreter:
    """What a Python says of itself when it is started as a miner's would be."""

    program: str
    """The real one, if the user named a wrapper."""
    prefixes: tuple[Path, ...]
    installed: tuple[Path, ...]
    """Its folders of packages."""
    path: tuple[Path, ...]
    """`sys.path`, which also has `PYTHONPATH`, and the projects that are installed as editable."""

    @classmethod
    def of(cls, settings: Settings) -> Interpreter:
        """The one that the settings name. Each is asked only once."""
        wanted = settings[_options.PYTHON] or sys.executable
        found = shutil.which(os.path.expanduser(wanted))  # noqa: PTH111 (keeps a leading ./)
        if not found:
            raise UsageError(
                f"there is no program {wanted}.", where=settings.origin(_options.PYTHON)
            )
        return cls.at(Path(found).absolute(), inherited_variables())

    @classmethod
    def at(cls, program: Path, variables: Mapping[str, str]) -> Interpreter:
        """This one, when it is started with these variables."""
        return _probe(str(program), tuple(variables.items()))

    def is_its_own(self, folder: Path) -> bool:
        """Whether the folder holds only the standard library or installed packages."""
        libraries = (library for prefix in self.prefixes for library in prefix.glob("lib*"))
        return any(folder.is_relative_to(each) for each in (*self.installed, *libraries))


def inherited_variables() -> dict[str, str]:
    """The variables that every miner's process gets from ours."""
    found = {name: os.environ[name] for name in INHERITED if name in os.environ}
    if "PYTHONPATH" in found:  # the miner starts in another folder
        entries = filter(None, found["PYTHONPATH"].split(os.pathsep))
        found["PYTHONPATH"] = os.pathsep.join(str(Path(each).absolute()) for each in entries)
    # The miner has another HOME, under which the user's own packages would not be found.
    return found | {"PYTHONUSERBASE": site.getuserbase()}


@functools.cache
def _probe(program: str, variables: tuple[tuple[str, str], ...]) -> Interpreter:
    try:
        done = processes.run(
            [program, "-c", _PROBE], env=dict(variables), cwd=Path("/"), timeout=120
        )
        # A wrapper may print lines of its own first.
        executable, prefixes, path, installed = files.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, TypeError):
        raise UsageError(f"Python did not start for the miner: {program}", remedy=REMEDY) from None
    folders = tuple(map(Path, installed))
    editable = [project for folder in folders for project in _editable_projects(folder)]
    everything = dict.fromkeys([*map(Path, path), *editable])
    return Interpreter(executable, tuple(map(Path, prefixes)), folders, tuple(everything))


def _editable_projects(installed: Path) -> list[Path]:
    """Some are found by an import hook, and so are not on `sys.path`."""
    projects = []
    for record in installed.glob("*.dist-info/direct_url.json"):
        origin = files.read_json(record)
        if origin.get("dir_info", {}).get("editable"):
            project = Path(unquote(urlsplit(origin["url"]).path))
            projects += [project, project / "src"]
    return projects
