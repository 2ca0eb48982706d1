"""Taking an image out of a Docker-in-Docker image, whose own engine is never started."""

from __future__ import annotations

import hashlib
import os
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO

from docker import types
from docker.errors import NotFound
from filelock import FileLock

from soma_bench import Context, InfrastructureError
from soma_bench.host import CACHE_VARIABLE, cache_dir
from soma_bench_docker._engine import Engine, failure, reporting
from soma_bench_docker._image_store import DAMAGED, ImageStore
from soma_bench_docker._pulling import error_in

_DATA_FOLDER = "/var/lib/docker"
_PACKED_DATA_FOLDER = "/prebaked.tar"


class Unpacker:
    """Copies the inner engine's data folder out, and loads one image of it into ours."""

    def __init__(self, engine: Engine, context: Context, labels: Mapping[str, str]) -> None:
        self._engine = engine
        self._context = context
        self._labels = dict(labels)
        # Not in the temporary folder, which may be in memory: the data takes gigabytes.
        self._folder = cache_dir(context.settings) / "images"

    def unpack(self, name: str, outer: str) -> None:
        """Give the engine the image `name`. Of several runs that ask at once, one does the work."""
        lock = FileLock(self._folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock")
        try:
            with lock, tempfile.TemporaryFile(dir=self._folder) as file:
                if not self._engine.has_image(name):
                    self._context.notify(f"Taking {name} out of {outer}")
                    self._load(name, outer, self._copy_store(outer, file))
        except OSError as error:
            raise InfrastructureError(
                f"Could not take {name} out of {outer}: {error}. Free some space, or set "
                f"{CACHE_VARIABLE} to a folder that you can write to.",
                fatal=True,
            ) from error
        except DAMAGED as error:
            raise InfrastructureError(
                f"{outer} holds a damaged copy of {name} ({error}). Remove it and fetch it again.",
                retryable=False,
            ) from error

    def _copy_store(self, outer: str, file: IO[bytes]) -> ImageStore:
        """The outer image has the data folder as one archive, or else in its usual place."""
        with self._container_of(outer) as container, reporting(f"read {outer}"):
            try:
                self._copy(container, _PACKED_DATA_FOLDER, file)
            except NotFound:
                self._copy(container, _DATA_FOLDER, file)
                return ImageStore(tarfile.TarFile(fileobj=file), top="docker")
        copied = tarfile.TarFile(fileobj=file)
        return ImageStore(tarfile.TarFile(fileobj=copied.extractfile(copied.getmembers()[0])))

    @contextmanager
    def _container_of(self, outer: str) -> Iterator[str]:
        """One that never starts, so it needs no privilege."""
        api, name = self._engine.api, f"soma-bench-unpack-{os.urandom(6).hex()}"
        volume = types.Mount(_DATA_FOLDER, None, labels=self._labels)
        with reporting(f"open {outer}"):
            architecture = self._engine.inspect_image(outer, None).get("Architecture", "")
            api.create_container(
                outer,
                name=name,
                platform=self._engine.platform_for(architecture),
                entrypoint=["true"],
                labels=self._labels,
                host_config=api.create_host_config(mounts=[volume], network_mode="none"),
            )
        try:
            yield name
        finally:
            with reporting(f"remove the container {name}"):
                self._engine.remove_container(name)

    def _copy(self, container: str, path: str, file: IO[bytes]) -> None:
        """Write a tar archive of the path to the file."""
        chunks, _ = self._engine.api.get_archive(container, path)
        file.writelines(self._until_stopped(chunks))
        file.seek(0)

    def _load(self, name: str, outer: str, store: ImageStore) -> None:
        image_id = store.id_of(name)
        if image_id is None:
            held = ", ".join(store.names()) or "no image in a classic image store"
            raise InfrastructureError(
                f"{outer} does not hold {name}. It holds {held}. Check that the task's row and "
                "this image were published together.",
                retryable=False,
            )
        archive = self._until_stopped(store.saved(image_id, name))
        with reporting(f"load {name}"):
            for event in self._engine.api.load_image(archive):  # type: ignore[no-untyped-call]
                if cause := error_in(event):
                    raise failure(f"load {name} from {outer}", cause)

    def _until_stopped(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._context.stop.is_set():
                raise InfrastructureError("The run was stopped while an image was unpacked.")
            yield chunk
