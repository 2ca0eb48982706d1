"""A run's images: finding each once, keeping to those that it began with, and removing them."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from attrs import frozen
from docker.errors import NotFound
from docker.utils import parse_repository_tag

from soma_bench import Context, Environment, InfrastructureError, UsageError
from soma_bench.options import DEFAULT_IMAGE, OUTPUT_DIR, RECORDED_IMAGES, REMOVE_IMAGES
from soma_bench_docker import _options
from soma_bench_docker._building import Builder
from soma_bench_docker._engine import ERRORS, Engine, explain, reporting
from soma_bench_docker._pulling import Puller
from soma_bench_docker._unpacking import Unpacker

SAVED = "soma-bench-saved"
"""The repository of agents' containers that are kept until they have been graded."""


@frozen
class Image:
    """What a container's set-up needs to know of its image."""

    name: str
    id: str
    workdir: str
    architecture: str
    variables: frozenset[str]
    """The names of those that it sets."""
    volumes: tuple[str, ...]
    """The folders that it declares as volumes."""
    start_config: Mapping[str, Any]
    """Its entry point, command, user and health check, by the engine's names."""


class Images:
    """Takes each image from the engine, and pulls or builds one that is not there."""

    def __init__(
        self,
        engine: Engine,
        context: Context,
        labels: Mapping[str, str],
        make_room: Callable[[], None],
    ) -> None:
        """`make_room` is called before a lack of disk space stops the run."""
        self._engine = engine
        self._make_room = make_room
        self._context = context
        self._settings = context.settings
        self._puller = Puller(engine, context)
        self._fetches: dict[str, Future[Image]] = {}
        self._pulled: set[str] = set()
        self._recorded = dict(each.rsplit("=", 1) for each in context.settings[RECORDED_IMAGES])
        self._lock = threading.Lock()
        self._builder = Builder(engine, context)
        self._unpacker = Unpacker(engine, context, labels)

    def fetch(self, environment: Environment) -> Image:
        """All who ask at once share one pull, and an interrupt does not wait for it."""
        name = self._name(environment)
        with self._lock:
            future = self._fetches.get(name)
            if future is None or (future.done() and future.exception()):
                future = self._fetches[name] = Future()
                _in_background(future, lambda: self._obtain(name, environment))
        if not future.done():
            woken = threading.Event()
            future.add_done_callback(lambda _: woken.set())
            with self._context.stop.calling(woken.set):
                woken.wait()
            if not future.done():
                raise InfrastructureError(f"The run was stopped while fetching {name}.")
        return future.result()

    def forget(self, environment: Environment) -> None:
        """Make the next `fetch` look again."""
        with self._lock:
            self._fetches.pop(self._name(environment), None)

    def discard(self, environment: Environment) -> None:
        """Remove an image, unless it is in use or could not be fetched again."""
        if not (environment.image or environment.build):
            return
        self.forget(environment)
        for name in filter(None, [self._name(environment), environment.inside, environment.mirror]):
            self._remove(name, was_built=not environment.image)

    def _remove(self, name: str, *, was_built: bool) -> None:
        try:
            found = self._inspect(name)
            # The containerd store gives digests also to images that were built or loaded here.
            pushed = found.get("RepoDigests") and not self._engine.uses_containerd_store
            is_ours = name in self._pulled or name.startswith(f"{SAVED}:")
            if not (was_built or pushed or is_ours):
                self._context.notify(f"Kept {name}: it is not known to be in a registry.")
            else:
                self._engine.api.remove_image(name)
        except NotFound:
            pass
        except ERRORS as error:
            self._context.notify(f"Kept {name}: {explain(error)}")

    def _inspect(self, name: str) -> dict[str, Any]:
        return self._engine.inspect_image(name, self._settings[_options.PLATFORM])

    def _name(self, environment: Environment) -> str:
        if environment.image:
            return environment.image
        if environment.build:
            return self._builder.tag(environment)
        return self._settings[DEFAULT_IMAGE]

    def _obtain(self, name: str, environment: Environment) -> Image:
        _check_name(name)
        try:
            found = self._engine.call_across_restart(lambda: self._inspect(name))
        except NotFound:
            self._pull_or_build(name, environment)
            with reporting(f"find the image {name}"):
                found = self._inspect(name)
        except ERRORS as error:
            raise self._puller.failure(name, error) from error
        # A built image is named after its recipe, and gets a new id each time that it is built.
        if environment.image or not environment.build:
            found = self._as_recorded(name, found)
        if self._engine.uses_containerd_store and found.get("Architecture") == "":
            raise InfrastructureError(
                f"Docker has {name} but does not describe it, so its working folder is unknown. "
                "Remove the image and fetch it again. If it is for another platform than the "
                "engine's, use Docker 28.1 or later.",
                retryable=False,
            )
        config = found.get("Config") or {}
        variables = frozenset(each.partition("=")[0] for each in config.get("Env") or ())
        workdir = config.get("WorkingDir") or "/"
        start = {key: config.get(key) for key in ("Entrypoint", "Cmd", "User", "Healthcheck")}
        architecture, volumes = found.get("Architecture", ""), tuple(config.get("Volumes") or ())
        return Image(name, found["Id"], workdir, architecture, variables, volumes, start)

    def _pull_or_build(self, name: str, environment: Environment) -> None:
        if name.startswith(f"{SAVED}:"):
            raise InfrastructureError(f"{name} is gone.", retryable=False)
        self._check_free_space(name)
        other = environment.inside or environment.mirror
        if environment.build and not environment.image:
            self._builder.build(environment)
        elif other and "@" not in name:  # only a pull gives an image its digest
            self._take_from(other, name, is_inside=bool(environment.inside))
        else:
            self._pull(name)

    def _pull(self, name: str) -> None:
        self._puller.pull(name)
        self._pulled.add(name)

    def _take_from(self, other: str, name: str, *, is_inside: bool) -> None:
        """Make `name` from the image that holds or mirrors it. If there is none, pull `name`."""
        try:
            _check_name(other)
            if not self._engine.has_image(other):
                self._pull(other)
        except InfrastructureError as error:
            if error.retryable or error.fatal:
                raise
            self._pull_instead(name, error)
            return
        if is_inside:
            self._unpacker.unpack(name, other)
        else:
            with reporting(f"give {other} the name {name}"):
                self._engine.api.tag(other, *parse_repository_tag(name))
        self._pulled.add(name)

    def _pull_instead(self, name: str, first: InfrastructureError) -> None:
        self._context.notify(f"{first} Trying {name} itself.")
        try:
            self._pull(name)
        except InfrastructureError as error:
            raise InfrastructureError(
                f"{first} {error}", retryable=error.retryable, fatal=error.fatal
            ) from error

    def _as_recorded(self, name: str, found: dict[str, Any]) -> dict[str, Any]:
        """A name may have moved to another image since the folder's results were made."""
        recorded = self._recorded.get(name, found["Id"])
        if recorded == found["Id"]:
            return found
        with reporting(f"find the image {recorded}"):
            try:
                found = self._inspect(recorded)
            except NotFound:
                raise UsageError(
                    f"This folder's results were made in the image {recorded}, which is gone, and "
                    f"{name} is now another. Bring that one back, or choose another "
                    f"{OUTPUT_DIR.flag}."
                ) from None
        self._context.notify(f"{name} has changed; this run keeps to its own {recorded[:19]}.")
        return found

    def _check_free_space(self, name: str) -> None:
        wanted = self._settings[_options.MIN_FREE]
        if self._engine.free_bytes() / 1e9 < wanted:
            self._make_room()
        for folder, free in self._engine.free_bytes_by_folder().items():
            if free / 1e9 < wanted:
                raise InfrastructureError(
                    f"Only {free / 1e9:.1f} GB are free in {folder}, and {wanted:g} GB are wanted "
                    f"before fetching {name}. Free some disk space ({REMOVE_IMAGES.flag} helps) "
                    f"or lower {_options.MIN_FREE.flag}, then run the same command again.",
                    fatal=True,
                )


def _check_name(name: str) -> None:
    """The name becomes part of a URL of the engine's."""
    if not re.fullmatch(r"\w[\w.:/@-]*", name, re.ASCII) or ".." in name or "//" in name:
        raise InfrastructureError(f"{name!r} is not the name of an image.", retryable=False)


def _in_background(future: Future[Image], work: Callable[[], Image]) -> None:
    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 (raised again in the threads that wait)
            future.set_exception(error)

    threading.Thread(target=run, name="docker-fetch", daemon=True).start()
