"""Showing host files to containers, also when the engine cannot see this machine's disk."""

from __future__ import annotations

import os
import posixpath
import tempfile
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from docker import types

from soma_bench import Context, InfrastructureError, Mount, archives
from soma_bench_docker._engine import ERRORS, Engine, explain
from soma_bench_docker._images import Image


class Mounts:
    """Binds host paths if the engine sees them, and else copies each into a volume, once."""

    def __init__(self, engine: Engine, context: Context, labels: Mapping[str, str]) -> None:
        self.can_bind = engine.is_local
        self._engine = engine
        self._api = engine.api
        self._context = context
        self._labels = dict(labels)
        self._copies: dict[tuple[Path, int], tuple[str, str]] = {}
        self._volumes: list[str] = []
        self._lock = threading.Lock()

    def resolve(self, mount: Mount, image: Image) -> types.Mount:
        """The engine's read-only mount. A copy needs some `image`, for a container to fill."""
        source = mount.source.resolve()
        if not source.exists():
            message = f"{source} cannot be mounted: it does not exist."
            raise InfrastructureError(message, retryable=False)
        if self.can_bind:
            return types.Mount(mount.target, str(source), "bind", read_only=True)
        key = source, source.stat().st_mtime_ns
        with self._lock:
            if key not in self._copies:
                self._copies[key] = self._copy(source, image)
            volume, folder = self._copies[key]
        if source.is_dir():
            return types.Mount(mount.target, volume, read_only=True, no_copy=True)
        # Before Docker 26, one file of a volume can be mounted only by its path on the engine.
        return types.Mount(mount.target, f"{folder}/file", "bind", read_only=True)

    def for_volumes_of(self, image: Image, but: Collection[str]) -> list[types.Mount]:
        """The volumes that the engine would make for the image, but with the run's labels."""
        folders = {posixpath.normpath(each) for each in image.volumes if each.startswith("/")}
        return [types.Mount(each, None, labels=self._labels) for each in folders - set(but)]

    def close(self) -> None:
        """Remove the volumes."""
        for volume in self._volumes:
            try:
                self._api.remove_volume(volume, force=True)
            except ERRORS as error:
                self._context.warn(f"The volume {volume} is left: {explain(error)}")

    def _copy(self, source: Path, image: Image) -> tuple[str, str]:
        """Fill a new volume, through a container that never starts. Returns its name and path."""
        self._context.notify(f"Copying {source} to the Docker engine")
        name = f"soma-bench-files-{os.urandom(6).hex()}"
        volume = self._api.create_volume(name, labels=self._labels)
        self._volumes.append(name)
        host = self._api.create_host_config(mounts=[types.Mount("/files", name, no_copy=True)])
        self._api.create_container(
            image.id,
            name=name,
            platform=self._engine.platform_for(image.architecture),
            entrypoint=["true"],
            labels=self._labels,
            host_config=host,
        )
        try:
            with tempfile.TemporaryFile() as archive:
                archives.pack(archive, _members(source), readable_by_all=True)
                archive.seek(0)
                self._api.put_archive(name, "/files", archive)
        finally:
            self._api.remove_container(name, v=True, force=True)
        return name, volume["Mountpoint"]


def _members(source: Path) -> Iterable[tuple[Path, str]]:
    """A folder's content is the volume's, and a lone file is called `file` there."""
    if source.is_dir():
        return archives.entries(source, archives.walk(source))
    return [(source, "file")]
