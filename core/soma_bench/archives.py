"""Packing files into a tar archive, and unpacking one that somebody else has made."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from soma_bench._errors import InfrastructureError

if TYPE_CHECKING:
    import tarfile

__all__ = ["entries", "pack", "unpack", "walk"]


def walk(
    path: Path, skip: Callable[[Path], bool] = lambda _: False, *, follow_links: bool = False
) -> Iterator[Path]:
    """`path` and all that is under it, parents first. Sockets and devices are left out."""

    def visit(each: Path, folders_above: tuple[Path, ...]) -> Iterator[Path]:
        if (each.is_symlink() and not follow_links) or each.is_file():
            yield each
        elif each.is_dir() and each.resolve() not in folders_above:  # a link may lead back up
            yield each
            above = (*folders_above, each.resolve())
            with contextlib.suppress(FileNotFoundError):  # a running attempt has removed it
                for child in sorted(each.iterdir()):
                    if not skip(child):
                        yield from visit(child, above)

    return visit(path, ())


def entries(root: Path, paths: Iterable[Path], prefix: str = "") -> Iterator[tuple[Path, str]]:
    """For `pack`: each path, named as it is under `root`, after `prefix`."""
    return ((path, Path(prefix, path.relative_to(root)).as_posix()) for path in paths)


def pack(
    into: IO[bytes],
    members: Iterable[tuple[Path, str]],
    *,
    compress: bool = False,
    follow_links: bool = False,
    readable_by_all: bool = False,
) -> None:
    """Write each path under its name, with no owner. A folder's content must be listed too."""
    import tarfile

    def ownerless(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mode |= 0o700 if member.isdir() else 0o600  # it may come from a read-only place
        if readable_by_all:
            member.mode |= 0o555 if member.mode & 0o100 else 0o444
        return member

    with contextlib.ExitStack() as stack:
        if compress:
            tar = stack.enter_context(tarfile.open(fileobj=into, mode="w:gz", compresslevel=1))
        else:
            tar = stack.enter_context(tarfile.open(fileobj=into, mode="w"))
        tar.dereference = follow_links
        for path, name in members:
            with contextlib.suppress(FileNotFoundError):  # a running attempt has removed it
                tar.add(path, name, recursive=False, filter=ownerless)


def unpack(
    archive: IO[bytes], target: Path, wanted: Callable[[tarfile.TarInfo], bool] = lambda _: True
) -> None:
    """Write an archive's members under `target`, as this user's files.

    Links are kept, wherever they point, but nothing is written through one or outside `target`.
    A damaged or hostile archive raises `InfrastructureError`, after the members before the fault.
    """
    import tarfile

    target.mkdir(parents=True, exist_ok=True)
    archive.seek(0)
    try:
        with tarfile.open(fileobj=archive) as tar:
            # Python's own filters are missing before 3.11.4, as in Debian 12.
            tar.extraction_filter = lambda member, _: member
            tar.extractall(target, _harmless(filter(wanted, tar), target.resolve()))
    except (tarfile.TarError, EOFError, KeyError) as error:
        raise InfrastructureError(
            f"Could not unpack into {target}: {error}", retryable=False
        ) from None


def _harmless(members: Iterable[tarfile.TarInfo], target: Path) -> Iterator[tarfile.TarInfo]:
    """Each is checked just before it is written, so that the links before it count."""
    for member in members:
        if member.isdev():
            continue
        names = [member.name, member.linkname] if member.islnk() else [member.name]
        for name in names:
            if not Path(os.path.realpath(target / name)).is_relative_to(target):
                raise InfrastructureError(f"{name} lies outside {target}.", retryable=False)
        member.mode = member.mode & 0o755 | (0o700 if member.isdir() else 0o600)
        member.uid, member.gid = os.getuid(), os.getgid()
        member.uname = member.gname = ""
        yield member
