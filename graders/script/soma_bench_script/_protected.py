"""Comparing a task's protected files in a sandbox with its own, and putting them back."""

from __future__ import annotations

import contextlib
import os
import posixpath
import tarfile
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from attrs import frozen

from soma_bench import InfrastructureError, Sandbox
from soma_bench.files import dumps, loads

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store"}
_MANIFEST = "package.json"
# Python would take a planted .pyc in place of a protected module.
_ARCHIVE = """xargs -0 sh -c 'for each; do rm -rf "$(dirname "$each")/__pycache__"; done
find "$@" -name __pycache__ -prune -exec rm -rf {} +
tar -cf - "$@"' sh 2>/dev/null"""


@frozen
class Edits:
    """How the protected files in a sandbox differ from the task's own."""

    changed: list[str]
    """Or deleted."""
    added: list[str]


def edits(seed: Path, paths: Collection[str], sandbox: Sandbox, left_out: Collection[str]) -> Edits:
    """What differs under these paths. `left_out` names the files that the agent never had."""
    if not paths:
        return Edits([], [])
    paths = [*paths, *_link_targets(seed, paths)]
    expected = {name for name in _files(seed, paths) if not _is_under(name, left_out)}
    unchanged = set()
    added = set()
    with _archive_of(paths, sandbox) as tar:
        for member in tar:
            name = posixpath.normpath(member.name)
            if name in expected:
                if _is_same(tar, member, seed / name):
                    unchanged.add(name)
            elif not member.isdir() and _CACHES.isdisjoint(name.split("/")):
                added.add(name)
    return Edits(sorted(expected - unchanged), sorted(added))


def _link_targets(seed: Path, paths: Collection[str]) -> list[str]:
    """A link is protected together with what it leads to."""
    root = seed.resolve()
    ends = [(seed / name).resolve() for name in _files(seed, paths) if (seed / name).is_symlink()]
    return [str(end.relative_to(root)) for end in ends if end.is_relative_to(root)]


@contextlib.contextmanager
def _archive_of(paths: Collection[str], sandbox: Sandbox) -> Iterator[tarfile.TarFile]:
    """These paths as they are in the sandbox, to be read and never extracted.

    `Sandbox.pack` would take the whole repository. And `archives.unpack` skips pipes and raises on
    links that lead outside, whereas here each is an edit that the agent must answer for.
    """
    with tempfile.TemporaryFile() as archive:
        names = b"".join(os.fsencode(f"./{path}\0") for path in paths)
        sandbox.run(["sh", "-c", _ARCHIVE], stdin=names, stdout=archive.write)
        archive.write(bytes(tarfile.RECORDSIZE))  # so that no output is an empty archive
        archive.seek(0)
        # With many paths, xargs makes several archives in a row.
        with tarfile.open(fileobj=archive, mode="r:", ignore_zeros=True) as tar:
            yield tar


def put_back(seed: Path, names: Collection[str], sandbox: Sandbox) -> None:
    """Make these files what they are in the task's folder, or remove those that it lacks."""
    contents = {name: _fair_content(seed, name, sandbox) for name in names}
    listed = b"".join(os.fsencode(f"./{name}\0") for name in names)
    done = sandbox.run(["xargs", "-0", "rm", "-rf"], stdin=listed)
    if done.exit_code != 0:
        raise InfrastructureError(f"Could not restore the task's tests: {done.complaint()}")
    for name, content in contents.items():
        if (seed / name).is_symlink():
            sandbox.run(["ln", "-s", "--", str((seed / name).readlink()), name])
        elif content is not None:
            is_program = bool((seed / name).stat().st_mode & 0o100)
            sandbox.write(f"{sandbox.workdir}/{name}", content, executable=is_program)


def _fair_content(seed: Path, name: str, sandbox: Sandbox) -> bytes | None:
    if not (seed / name).is_file():
        return None
    original = (seed / name).read_bytes()
    if posixpath.basename(name) != _MANIFEST:
        return original
    # Only its scripts judge the task, so the agent's other changes to it are kept.
    try:
        theirs = loads(sandbox.read(f"{sandbox.workdir}/{name}") or b"")
        return dumps(theirs | {"scripts": loads(original).get("scripts", {})})
    except (ValueError, TypeError, AttributeError):  # one of the two is no JSON object
        return original


def _files(seed: Path, paths: Collection[str]) -> Iterator[str]:
    for top in (seed / path for path in paths):
        found = [top]
        if top.is_dir() and not top.is_symlink():
            found = list(top.rglob("*"))
        for path in found:
            name = path.relative_to(seed)
            if (path.is_file() or path.is_symlink()) and _CACHES.isdisjoint(name.parts):
                yield name.as_posix()


def _is_under(name: str, paths: Collection[str]) -> bool:
    return any(f"{name}/".startswith(f"{path}/") for path in paths)


def _is_same(tar: tarfile.TarFile, member: tarfile.TarInfo, original: Path) -> bool:
    if original.is_symlink() or member.issym():
        return original.is_symlink() and member.linkname == str(original.readlink())
    content, expected = tar.extractfile(member), original.read_bytes()
    return content is not None and content.read(len(expected) + 1) == expected
