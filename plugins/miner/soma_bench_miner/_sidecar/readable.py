"""What a confined miner may read: the system's programs, and what its Python can import."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from attrs import frozen

from soma_bench import Settings, layout
from soma_bench import options as core
from soma_bench_miner._sidecar.interpreter import Interpreter

_SYSTEM = (
    "bin",
    "sbin",
    "lib*",
    "nix/store",
    "etc/ld.so.*",
    "etc/localtime",
    "etc/passwd",
    "etc/group",
    "etc/nsswitch.conf",
    "etc/mime.types",
    "etc/python*",
    "etc/ssl/certs",
    "dev/random",
    "dev/urandom",
    "dev/zero",
    "proc/cpuinfo",
    "proc/meminfo",
    "sys/devices/system/cpu",
    "sys/fs/cgroup",
)
_IN_A_PREFIX = ("bin", "lib*", "share", "nltk_data", "pyvenv.cfg")
_CODE = re.compile(r".*\.(pyc?|so(\.[\d.]+)?)")
# A folder with one of these is a task, a run or another Python, even if it looks importable.
_NOT_A_PACKAGE = ("task.yaml", "task.yml", "task.toml", layout.RECORD, "pyvenv.cfg")
_DEEPEST_NAMESPACE = 3
_VARIABLES_THAT_NAME_DATA = ("LD_LIBRARY_PATH", "NLTK_DATA", "TIKTOKEN_CACHE_DIR")
_SEMAPHORES = Path("/dev/shm")  # `multiprocessing` keeps them there


@frozen
class Readable:
    """The paths that the kernel is to allow. Everything else is refused."""

    paths: Sequence[Path]
    """Files, and folders with all that is in them."""
    listed: Sequence[Path]
    """Folders whose names can be read, which importing needs."""
    shared: Sequence[Path] = ()
    """Folders in which files can be made and used, but not listed."""


def private_paths(settings: Settings) -> list[Path]:
    """Where the key and the tasks are. The run's folder is private too."""
    private = [Path.cwd(), Path(".env")]
    if tasks := settings[core.TASKS]:
        private.append(tasks)
    return private


def data_paths(variables: Mapping[str, str]) -> list[Path]:
    """The folders of libraries and data that the inherited variables name."""
    paths = []
    for name in _VARIABLES_THAT_NAME_DATA:
        entries = map(Path, variables.get(name, "").split(os.pathsep))
        # An empty or relative entry would grant our working folder.
        paths += [entry for entry in entries if entry.is_absolute()]
    return paths


def readable(
    interpreters: Iterable[Interpreter], also: Iterable[Path], private: Iterable[Path]
) -> Readable:
    """`private` paths are cut out of any folder that holds them."""
    prefixes = [Path("/usr"), Path("/usr/local")]
    whole = [path for pattern in _SYSTEM for path in Path("/").glob(pattern)]
    whole += also
    listed = []
    hidden = [path.resolve() for path in private]
    for interpreter in interpreters:
        prefixes += interpreter.prefixes
        whole.append(Path(interpreter.program))
        for entry in interpreter.path:
            if interpreter.is_its_own(entry) or entry.is_file():
                whole.append(entry)
            elif entry.is_dir():  # often the user's whole project, with its keys and tasks
                listed.append(entry)
                whole += _public_modules(entry.resolve(), hidden)
    whole += [path for prefix in prefixes for each in _IN_A_PREFIX for path in prefix.glob(each)]
    paths: list[Path] = []
    for path in dict.fromkeys(path.resolve() for path in whole if path.exists()):
        paths += _without(path, [*hidden, path / ".env"], listed)
    if any(path.is_relative_to(_SEMAPHORES) for path in hidden):  # the user works in there
        return Readable(paths, listed)
    return Readable(paths, listed, shared=[_SEMAPHORES])


def _public_modules(folder: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """A task's tests are Python files too. Only the working folder also holds the user's code."""
    closed = [each for each in hidden if each != Path.cwd() and not folder.is_relative_to(each)]
    for path in _importable(folder, _DEEPEST_NAMESPACE):
        if not any(map(path.resolve().is_relative_to, closed)):
            yield path


def _importable(folder: Path, depth: int) -> Iterator[Path]:
    """The modules and packages in a folder, also those of namespace packages."""
    for path in _entries(folder):
        if path.is_file():
            if _CODE.fullmatch(path.name):
                yield path
        elif any(os.path.lexists(path / name) for name in _NOT_A_PACKAGE):
            continue
        elif os.path.lexists(path / "__init__.py") or path.suffix in (".dist-info", ".libs"):
            yield path
        elif depth > 1 and path.name.isidentifier() and path.name != "node_modules":
            yield from _importable(path, depth - 1)


def _without(path: Path, hidden: Sequence[Path], listed: list[Path]) -> Iterator[Path]:
    """The kernel can only allow, so a folder that holds something private is taken apart."""
    inside = [each for each in hidden if path in each.parents and os.path.lexists(each)]
    if not inside:
        yield path
        return
    listed.append(path)
    for entry in _entries(path):
        # A link is left out, since allowing it would allow its target.
        if entry not in inside and not entry.is_symlink():
            yield from _without(entry, inside, listed)


def _entries(folder: Path) -> list[Path]:
    if folder.is_dir() and os.access(folder, os.R_OK | os.X_OK):
        return list(folder.iterdir())
    return []
