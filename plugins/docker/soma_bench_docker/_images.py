"""Finding, pulling, building and removing images."""

from __future__ import annotations

import functools
import glob
import hashlib
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any, cast

from attrs import frozen
from docker import auth, utils
from docker.errors import InvalidRepository, NotFound

from soma_bench import Context, Environment, InfrastructureError, Settings, UsageError
from soma_bench.files import folder_sha256, read_text
from soma_bench.options import RECORDED_IMAGES
from soma_bench.private_files import ignored_credentials
from soma_bench_docker import _options
from soma_bench_docker._engine import ERRORS, Engine, explain, failure, reporting

SAVED = "soma-bench-saved"
"""The repository of agents' containers that are kept until they have been graded."""
_PROGRESS_SECONDS = 10
_THROTTLED = re.compile(r"toomanyrequests|too many requests|rate limit", re.IGNORECASE)
_PASSING = re.compile(
    r"time(d )?out|deadline exceeded|connection reset|\bEOF\b|temporar|misbehaving"
    r"|(status|code):? 5\d\d|unavailable|bad gateway",
    re.IGNORECASE,
)


@frozen
class Image:
    name: str
    id: str
    workdir: str
    architecture: str
    variables: frozenset[str]


class Images:
    def __init__(self, engine: Engine, context: Context) -> None:
        self._engine = engine
        self._context = context
        self._settings = context.settings
        self._login = _login(context.settings)
        self._fetches: dict[str, Future[Image]] = {}
        self._pulled: set[str] = set()
        self._recorded = dict(each.rsplit("=", 1) for each in context.settings[RECORDED_IMAGES])
        self._lock = threading.Lock()
        self._build_tag = functools.cache(_build_tag)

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
        with self._lock:
            self._fetches.pop(self._name(environment), None)

    def discard(self, environment: Environment) -> None:
        """Remove an image, unless it is in use or could not be fetched again."""
        if not (environment.image or environment.build):
            return
        name = self._name(environment)
        self.forget(environment)
        try:
            found = self._inspect(name)
            # The containerd store gives digests also to images that were built or loaded here.
            pushed = found.get("RepoDigests") and not self._engine.uses_containerd_store
            is_ours = name in self._pulled or name.startswith(f"{SAVED}:")
            if environment.image and not (pushed or is_ours):
                self._context.notify(f"Kept {name}: it is not known to be in a registry.")
            else:
                self._engine.api.remove_image(name)
        except NotFound:
            pass
        except ERRORS as error:
            self._context.notify(f"Kept {name}: {explain(error)}")

    def _inspect(self, name: str) -> dict[str, Any]:
        return self._engine.api.inspect_image(name)  # type: ignore[no-untyped-call,no-any-return]

    def _name(self, environment: Environment) -> str:
        if environment.image:
            return environment.image
        if environment.build:
            platform = self._settings[_options.PLATFORM]
            return self._build_tag(environment.build, environment.exclude, platform)
        return self._settings[_options.DEFAULT_IMAGE]

    def _obtain(self, name: str, environment: Environment) -> Image:
        if not re.fullmatch(r"\w[\w.:/@-]*", name, re.ASCII) or ".." in name or "//" in name:
            raise InfrastructureError(f"{name!r} is not the name of an image.", retryable=False)
        inspect = functools.partial(self._inspect, name)
        try:
            found = self._engine.patiently(inspect)
        except ERRORS as error:
            if not isinstance(error, NotFound):
                raise self._pull_failure(name, explain(error), error) from error
            if name.startswith(f"{SAVED}:"):
                raise InfrastructureError(f"{name} is gone.", retryable=False) from None
            self._check_free_space(name)
            if environment.build and not environment.image:
                self._build(name, environment.build, environment.exclude)
            else:
                self._pull(name)
                self._pulled.add(name)
            with reporting(f"find the image {name}"):
                found = inspect()
        # A built image is named after its recipe, and gets a new id each time that it is built.
        if environment.image or not environment.build:
            found = self._as_recorded(name, found)
        config = found.get("Config") or {}
        variables = frozenset(each.partition("=")[0] for each in config.get("Env") or ())
        workdir = config.get("WorkingDir") or "/"
        return Image(name, found["Id"], workdir, found.get("Architecture", ""), variables)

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
                    f"{name} is now another. Bring that one back, or choose another --output-dir."
                ) from None
        self._context.notify(f"{name} has changed; this run keeps to its own {recorded[:19]}.")
        return found

    def _check_free_space(self, name: str) -> None:
        free, wanted = self._engine.free_bytes() / 1e9, self._settings[_options.MIN_FREE]
        if free < wanted:
            raise InfrastructureError(
                f"Only {free:.1f} GB are free in {self._engine.info['DockerRootDir']}, and "
                f"{wanted:g} GB are wanted before fetching {name}. Free some disk space "
                "(--remove-images helps) or lower --docker-min-free, then run the same command "
                "again.",
                fatal=True,
            )

    def _pull(self, name: str) -> None:
        self._context.notify(f"Pulling {name}")
        layers: dict[str, tuple[int, int]] = {}
        shown = time.monotonic()
        try:
            for event in self._engine.api.pull(
                name,
                stream=True,
                decode=True,
                auth_config=self._login if self._has_login(name) else None,
                platform=self._settings[_options.PLATFORM],
            ):
                if cause := _error_in(event):
                    raise self._pull_failure(name, cause)
                if self._context.stop.is_set():
                    raise InfrastructureError(f"The run was stopped while pulling {name}.")
                _note_progress(layers, event)
                if layers and time.monotonic() - shown >= _PROGRESS_SECONDS:
                    shown = time.monotonic()
                    done, total = (sum(sizes) / 1e6 for sizes in zip(*layers.values(), strict=True))
                    self._context.notify(f"Pulling {name}: {done:.0f} of {total:.0f} MB")
        except ERRORS as error:
            raise self._pull_failure(name, explain(error), error) from error

    def _has_login(self, name: str) -> bool:
        registry, _ = auth.resolve_repository_name(name)
        return self._login is not None and registry.lower() == _registry(self._settings)

    def _pull_failure(
        self, name: str, cause: str, error: BaseException | None = None
    ) -> InfrastructureError:
        plain = failure(f"pull {name}", cause)
        engine_away = error is not None and not hasattr(error, "explanation")
        last_name = re.escape(utils.parse_repository_tag(name)[0].rpartition("/")[2])
        words = re.sub(rf"\b{last_name}\b", "", cause)  # an image may be called `timeout`
        if plain.fatal or (engine_away and not isinstance(error, InvalidRepository)):
            return plain
        if _THROTTLED.search(words):
            remedy = "Set DOCKERHUB_USERNAME and DOCKERHUB_TOKEN for a higher limit, or wait."
            return InfrastructureError(f"{plain} {remedy}")
        if _PASSING.search(words):
            return plain
        if re.search("no match(ing manifest)? for (linux|platform)", words):
            remedy = f"Name the image's platform, as with {_options.PLATFORM.flag} linux/amd64."
            return InfrastructureError(f"{plain} {remedy}", retryable=False)
        remedy = (
            "Check the name, and that DOCKERHUB_USERNAME and DOCKERHUB_TOKEN may read it."
            if self._has_login(name)
            else "Check the name, or build or load the image. For a private one, set "
            "DOCKERHUB_USERNAME and DOCKERHUB_TOKEN (outside Docker Hub, also --docker-registry)."
        )
        return InfrastructureError(f"{plain} {remedy}", retryable=False)

    def _build(self, tag: str, folder: Path, exclude: tuple[str, ...]) -> None:
        self._context.notify(f"Building {folder}")
        log: deque[str] = deque(maxlen=40)
        private = (
            glob.escape(str(each.relative_to(folder))) for each in ignored_credentials(folder)
        )
        exclude = (*exclude, *private)
        with reporting(f"build {folder}"), _build_context(folder, exclude) as archive:
            for event in self._engine.api.build(
                fileobj=archive,
                custom_context=True,
                tag=tag,
                rm=True,
                forcerm=True,
                decode=True,
                platform=self._settings[_options.PLATFORM],
            ):
                log.append(event.get("stream", ""))
                if self._context.stop.is_set():
                    raise InfrastructureError(f"The run was stopped while building {folder}.")
                if cause := _error_in(event):
                    output = re.sub(r"\x1b\[\d*m", "", "".join(log)).strip()[-1000:]
                    error = failure(f"build {folder}", f"{cause}\n{output}")
                    error.retryable &= bool(_THROTTLED.search(cause) or _PASSING.search(cause))
                    raise error


def _build_tag(folder: Path, exclude: tuple[str, ...], platform: str | None) -> str:
    if not (folder / "Dockerfile").is_file():
        raise InfrastructureError(f"{folder} has no Dockerfile.", retryable=False)
    recipe = repr((folder_sha256(folder), exclude, platform))
    return f"soma-bench-build:{hashlib.sha256(recipe.encode()).hexdigest()[:24]}"


def _build_context(folder: Path, exclude: tuple[str, ...]) -> IO[bytes]:
    """`exclude` comes last, so that no line of .dockerignore brings hidden tests back in."""
    listed = folder / ".dockerignore"
    lines = [line.strip() for line in read_text(listed).splitlines()] if listed.is_file() else []
    ignored = [line for line in lines if line and not line.startswith("#")]
    return cast("IO[bytes]", utils.tar(folder, exclude=[*ignored, *exclude]))


def _registry(settings: Settings) -> str:
    host = auth.resolve_index_name(settings[_options.REGISTRY].lower())
    return "docker.io" if host in ("registry-1.docker.io", "hub.docker.com") else str(host)


def _login(settings: Settings) -> dict[str, str] | None:
    username, token = settings[_options.USERNAME], settings[_options.TOKEN]
    if username and token:
        return {"username": username, "password": token, "serveraddress": _registry(settings)}
    if token:
        raise UsageError("DOCKERHUB_TOKEN is set but DOCKERHUB_USERNAME is not. Set both.")
    return None


def _error_in(event: dict[str, Any]) -> str | None:
    return event.get("error") or (event.get("errorDetail") or {}).get("message")


def _note_progress(layers: dict[str, tuple[int, int]], event: dict[str, Any]) -> None:
    layer, detail = event.get("id", ""), event.get("progressDetail") or {}
    if event.get("status") == "Downloading" and detail.get("total"):
        layers[layer] = detail.get("current", 0), detail["total"]
    elif event.get("status") == "Download complete" and layer in layers:
        layers[layer] = layers[layer][1], layers[layer][1]


def _in_background(future: Future[Image], work: Callable[[], Image]) -> None:
    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 (raised again in the threads that wait)
            future.set_exception(error)

    threading.Thread(target=run, name="docker-fetch", daemon=True).start()
