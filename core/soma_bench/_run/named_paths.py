"""Hashing the files that an arm names by their paths, so that it is known by their content."""

from __future__ import annotations

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._model.option import Option, Role
from soma_bench._model.sandbox import Mount
from soma_bench._model.settings import Settings
from soma_bench._stored.record import ArmRecord
from soma_bench.agent_inputs import content_sha256
from soma_bench.files import dumps, file_sha256

_PATH_IN_TEXT = re.compile(r"""(?<![\w./:-])/[^\s'"`;|&<>(),:]+""")
_OUTPUT_IN_TEXT = re.compile(  # as in `>> /log`, `tee /log`, `-o /log` and `--log-file=/log`
    rf"""(?:>|\btee(?: -a)? | -o |--(?:out|output|log)(?:[-_]?(?:file|path))?[ =])[ '"]*"""
    rf"({_PATH_IN_TEXT.pattern})"
)
_INTERPRETER = re.compile(r"(python|pypy|node|deno|bun|ruby|perl|java|(ba|da|z)?sh|env|uvx?)[\d.]*")
_CODE = (".py", ".pyz", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jar")
_SETTINGS = (".yaml", ".yml", ".toml")
_NO_FILES = ("/dev/", "/proc/", "/sys/")
_OF_THE_SYSTEM = (Path("/bin"), Path("/usr/bin"))
_WRITTEN = "written by the agent"
"""In place of a hash, since neither such a file's content nor its place makes another agent."""


def with_paths(
    record: ArmRecord, settings: Settings, relevant: Sequence[Option[Any]], *, on_host: bool
) -> ArmRecord:
    """With `paths` and `programs`. Only an agent `on_host` sees files that are not mounted."""
    paths: dict[str, str] = {}
    programs = []
    mounts: list[Mount] = []
    stored = record.settings | record.grading
    for option in (*relevant, options.AGENT_MOUNT):
        if option.role is Role.MOUNT:
            for text in settings[option]:
                mounts.append(Mount.parse(text, option.flag))
                paths |= _of_mount(text, mounts[-1])
                if option is not options.AGENT_MOUNT:  # `additions` keeps those from changing
                    programs.append(text)
        elif isinstance(value := stored.get(option.name), str):
            if _is_file(value):
                paths[value] = _file_hash(Path(value))
            elif option.kind is Path and Path(value).is_dir():
                paths[value] = content_sha256(Path(value))
    of_agent = list(record.agent.values()) if on_host else []
    paths |= dict.fromkeys(_outputs_in(of_agent), _WRITTEN)
    for path in map(Path, _files_in(of_agent)):
        is_mounted = any(path.is_relative_to(mount.target) for mount in mounts)
        if not is_mounted and paths.get(str(path)) != _WRITTEN:
            paths[str(path)] = _file_hash(path)
            if _is_the_agents_own(path):
                programs.append(str(path))
    return evolve(record, paths=paths, programs=sorted(set(programs)))


def _of_mount(text: str, mount: Mount) -> dict[str, str]:
    """Where the user chose a target, the agent sees it, so it is part of the arm."""
    content = content_sha256(mount.source)
    if Path(mount.target).resolve() == mount.source:
        return {text: content, mount.target: content}
    return {text: _sha256([content, mount.target])}


def _files_in(values: Iterable[Any]) -> Iterator[str]:
    """Those that are words of a command, or are named inside a word."""
    for value in values:
        if isinstance(value, list):
            yield from _files_in(value)
        elif isinstance(value, str):
            candidates = [value, value.partition("=")[2], *_PATH_IN_TEXT.findall(value)]
            yield from filter(_is_file, candidates)


def _outputs_in(values: Iterable[Any]) -> Iterator[str]:
    """The files that a command is told to write, which need not be there yet."""
    for value in values:
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        for path in _OUTPUT_IN_TEXT.findall(text):
            if not path.startswith(_NO_FILES) and not os.path.isdir(path):  # noqa: PTH112
                yield path


def _is_file(text: str) -> bool:
    if not text.startswith("/") or text.startswith(_NO_FILES):
        return False
    # Unlike `Path.is_file`, this takes any text, such as one too long for a file's name.
    return os.path.isfile(text) and os.access(text, os.R_OK)  # noqa: PTH113


def _is_the_agents_own(path: Path) -> bool:
    """Code and settings. The system may be updated, and the agent may write any other file."""
    if _INTERPRETER.fullmatch(path.name) or path.resolve().parent in _OF_THE_SYSTEM:
        return False
    # Some file systems show every file as executable.
    return path.suffix in (*_CODE, *_SETTINGS) or (not path.suffix and os.access(path, os.X_OK))


def _file_hash(path: Path) -> str:
    """Of the file and the code that it brings: a script's helpers, or a Python's packages."""
    if _INTERPRETER.fullmatch(path.name):
        packages = path.parent.parent.glob("lib/python*/site-packages/*.dist-info")
        return _sha256([file_sha256(path), sorted(each.name for each in packages)])
    files = [path.resolve()]
    for file in files:  # the list grows, since a helper may have helpers
        files += sorted(set(_helpers(file, files[0].parent)) - set(files))
    return _sha256([file_sha256(file) for file in files])


def _helpers(script: Path, folder: Path) -> Iterator[Path]:
    """The code beside a script that it imports, or for other languages names."""
    if script.suffix == ".py":
        for name in _imported_names(script.read_bytes()):
            yield from folder.glob(f"{name}.py")
            yield from folder.glob(f"{name}/**/*.py")
    elif script.suffix in _CODE:
        text = script.read_text(errors="replace")
        for path in script.parent.iterdir():
            is_named = f"/{path.name}" in text or f"./{path.stem}" in text
            if is_named and path.suffix in _CODE and path.is_file():
                yield path


def _imported_names(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the agent's Python may be newer than ours
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _sha256(value: object) -> str:
    return hashlib.sha256(dumps(value)).hexdigest()
