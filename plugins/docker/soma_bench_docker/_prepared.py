"""Images that hold a large repository as it was prepared, for its task's later attempts."""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from typing import Any

from docker.errors import APIError, NotFound

from soma_bench import Context, Environment
from soma_bench_docker import _options
from soma_bench_docker._engine import ERRORS, Engine, explain, reporting

# They are found by this name and not by a label, which the image of a saved container inherits.
PREPARED = "soma-bench-prepared"

_MOST_BYTES_OF_A_RUN = 10 * 10**9
_KEPT_BETWEEN_RUNS = 6


class PreparedImages:
    """Any of them may be removed at any time, since that only makes an attempt prepare again."""

    def __init__(self, engine: Engine, context: Context) -> None:
        self._engine = engine
        self._api = engine.api
        self._context = context
        self._used: set[str] = set()
        self._added_bytes = 0
        self._is_full = False
        self._keeping: dict[str, threading.Lock] = {}

    def find(self, name: str) -> str | None:
        """The image's id, if it is there."""
        with reporting("look for a prepared image"):
            try:
                found: str = self._engine.call_across_restart(lambda: self._inspect_id(name))
            except NotFound:
                return None
        self._used.add(name)
        return found

    def keep(self, container: str, name: str) -> bool:
        """Make the image from a container. Returns whether it now exists."""
        with self._keeping.setdefault(name, threading.Lock()):
            try:
                if self.find(name):  # another attempt was first
                    return True
                if not self._added_bytes:  # a run that was killed has not done this at its end
                    self._remove_old(spared=self._used)
                if not self._has_room():
                    return False
                self._commit(container, name)
            except ERRORS as error:
                self._context.warn(f"A prepared repository was not kept: {explain(error)}")
                return False
        return self.find(name) is not None

    def discard(self, environment: Environment) -> None:
        """Remove those that were made from an image, whose disk space they would hold on to."""
        with suppress(*ERRORS):  # removing that image meets the same fault, and reports it
            self._remove([name for name in self._names() if name.startswith(_prefix(environment))])

    def make_room(self) -> None:
        """Remove those of this run, which must not take the space that a task's image needs."""
        with suppress(*ERRORS):  # the lack of space is then reported
            self._remove(list(self._used))

    def remove_all(self) -> list[str]:
        """Names those that were removed. One that a container uses stays."""
        with reporting("remove the prepared images"):
            return self._remove(self._names())

    def close(self) -> None:
        """Leave only the newest few, for a resumed or later run."""
        if self._used:
            try:
                self._remove_old(spared=set())
            except ERRORS as error:
                self._context.warn(
                    f"Prepared images are left ({explain(error)}). Run `soma-bench clean`."
                )

    def _inspect_id(self, name: str) -> str:
        return str(self._engine.inspect_image(name, None)["Id"])

    def _has_room(self) -> bool:
        wanted = self._context.settings[_options.MIN_FREE] * 1e9
        if self._added_bytes < _MOST_BYTES_OF_A_RUN and self._engine.free_bytes() >= wanted:
            return True
        if not self._is_full:
            self._is_full = True
            self._context.notify("No room for more prepared images, so some attempts take longer.")
        return False

    def _commit(self, container: str, name: str) -> None:
        # If another run took the name meanwhile, committing to it would leave a nameless image.
        draft = f"{name}-{os.urandom(4).hex()}"
        self._api.commit(container, draft, pause=False)
        layers = self._api.history(draft)  # type: ignore[no-untyped-call]
        self._added_bytes += layers[0]["Size"]
        try:
            # One that has died removes itself, and its files may have gone while they were read.
            is_whole = self._api.inspect_container(container)["State"]["Running"]
            if is_whole and not self.find(name):
                self._api.tag(draft, PREPARED, name.removeprefix(f"{PREPARED}:"))
        finally:
            self._remove_one(draft)

    def _images(self) -> list[dict[str, Any]]:
        """The newest first."""
        return sorted(self._api.images(PREPARED), key=lambda image: -image["Created"])

    def _names(self) -> list[str]:
        return [name for image in self._images() for name in _names_of(image)]

    def _remove_old(self, spared: set[str]) -> None:
        self._remove([name for name in self._names()[_KEPT_BETWEEN_RUNS:] if name not in spared])

    def _remove(self, names: list[str]) -> list[str]:
        """One that another was made from stays with that, or it would be left without a name."""
        removed: list[str] = []
        images = self._images() if names else []
        parents = {image["ParentId"] for image in images}
        staying = set()
        for image in sorted(images, key=lambda image: image["Id"] in parents):
            for name in _names_of(image):
                if name in names and image["Id"] not in staying and self._remove_one(name):
                    removed.append(name)
                else:
                    staying.add(image["ParentId"])
        return removed

    def _remove_one(self, name: str) -> bool:
        try:
            # Pruning would take the task's own image if its name has moved, and a resume needs it.
            self._api.remove_image(name, noprune=True)
        except APIError:  # a container uses it, or another run was first
            return False
        return True


def _names_of(image: dict[str, Any]) -> list[str]:
    return [name for name in image["RepoTags"] or () if name.startswith(f"{PREPARED}:")]


def prepared_name(environment: Environment, *inputs: object) -> str:
    """The name of the image that is made from this environment with these inputs."""
    return _prefix(environment) + _digest(inputs)[:40]


def _prefix(environment: Environment) -> str:
    return f"{PREPARED}:{_digest(environment.image or environment.build)[:12]}-"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
