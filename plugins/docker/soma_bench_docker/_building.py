"""Building a task's image from its Dockerfile."""

from __future__ import annotations

import functools
import glob
import hashlib
import math
import re
import time
from collections import deque
from pathlib import Path
from typing import IO, cast

from attrs import asdict
from docker import utils

from soma_bench import Context, Environment, InfrastructureError, Recipe
from soma_bench.files import folder_sha256, read_text
from soma_bench.private_files import ignored_credentials
from soma_bench_docker import _options
from soma_bench_docker._engine import Engine, failure, reporting
from soma_bench_docker._pulling import error_in, is_temporary

_COLOURS = re.compile(r"\x1b\[\d*m")
_GONE_FROM_CACHE = re.compile(
    r'(unable to find image "|No such image: |failed to (get digest|set parent) )sha256:'
)
_TRIES_WITH_CACHE = 2
_DOCKERFILE = ".soma-bench.Dockerfile"


class Builder:
    """Builds the environments that have a `build` folder."""

    def __init__(self, engine: Engine, context: Context) -> None:
        self._engine = engine
        self._context = context
        self._folder_sha256 = functools.cache(folder_sha256)

    def tag(self, environment: Environment) -> str:
        """A name that follows the folder's content, so that the same recipe is built once."""
        folder, recipe = _folder_and_recipe(environment)
        platform = self._platform(environment)
        inputs = repr((self._folder_sha256(folder), environment.exclude, platform, asdict(recipe)))
        return f"soma-bench-build:{hashlib.sha256(inputs.encode()).hexdigest()[:24]}"

    def build(self, environment: Environment) -> None:
        """Build it under its `tag`. A failure quotes the end of the build's output."""
        self._context.notify(f"Building {environment.build}")
        for _ in range(_TRIES_WITH_CACHE):
            try:
                return self._build_once(environment, uses_cache=True)
            except InfrastructureError as error:
                if not met_a_removal(str(error)):
                    raise
        # This is slower, but looks at no other image, so no removal can get in its way.
        return self._build_once(environment, uses_cache=False)

    def _platform(self, environment: Environment) -> str | None:
        tasks_own = environment.service.container.platform if environment.service else None
        return self._context.settings[_options.PLATFORM] or tasks_own

    def _build_once(self, environment: Environment, *, uses_cache: bool) -> None:
        folder, recipe = _folder_and_recipe(environment)
        platform = self._platform(environment)
        native = f"linux/{self._engine.architecture}"
        deadline = time.monotonic() + (recipe.timeout or math.inf)
        log: deque[str] = deque(maxlen=40)
        with (
            reporting(f"build {folder}"),
            _build_context(folder, environment.exclude, recipe) as archive,
        ):
            for event in self._engine.api.build(
                fileobj=archive,
                custom_context=True,
                dockerfile=_DOCKERFILE,
                buildargs=_platform_arguments(platform or native, native) | dict(recipe.arguments),
                target=recipe.target,
                tag=self.tag(environment),
                nocache=not uses_cache,
                rm=True,
                forcerm=True,
                decode=True,
                platform=platform,
            ):
                log.append(event.get("stream", ""))
                if self._context.stop.is_set():
                    raise InfrastructureError(f"The run was stopped while building {folder}.")
                cause = error_in(event)
                if not cause and time.monotonic() > deadline:
                    cause = f"it took over the task's limit of {recipe.timeout:g} s"
                if cause:
                    output = _COLOURS.sub("", "".join(log)).strip()[-1000:]
                    error = failure(f"build {folder}", f"{cause}\n{output}")
                    if not is_temporary(cause):
                        error.retryable = False
                    raise error


def met_a_removal(message: str) -> bool:
    """A build looks through its base's other images, and fails if one is removed meanwhile."""
    return bool(_GONE_FROM_CACHE.search(message))


def _folder_and_recipe(environment: Environment) -> tuple[Path, Recipe]:
    folder = environment.build
    assert folder, "only an environment with a folder is built"
    if environment.recipe:
        return folder, environment.recipe
    if not (folder / "Dockerfile").is_file():
        raise InfrastructureError(f"{folder} has no Dockerfile.", retryable=False)
    return folder, Recipe(dockerfile=read_text(folder / "Dockerfile"))


def _platform_arguments(target: str, native: str) -> dict[str, str]:
    """BuildKit defines these by itself, and the builder of the engine's API does not."""
    arguments = {}
    for prefix, platform in (("TARGET", target), ("BUILD", native)):
        system, _, architecture = platform.partition("/")
        arguments[f"{prefix}PLATFORM"] = platform
        arguments[f"{prefix}OS"] = system
        arguments[f"{prefix}ARCH"] = architecture.partition("/")[0]
    return arguments


def _build_context(folder: Path, exclude: tuple[str, ...], recipe: Recipe) -> IO[bytes]:
    """The SDK chooses and packs the files, since it knows the rules of .dockerignore."""
    text, own = recipe.dockerignore, folder / ".dockerignore"
    if text is None:
        text = read_text(own) if own.is_file() else ""
    lines = [line.strip() for line in text.splitlines()]
    ignored = [line for line in lines if line and not line.startswith("#")]
    private = [glob.escape(str(each.relative_to(folder))) for each in ignored_credentials(folder)]
    hidden = [*exclude, *(f"!{pattern}" for pattern in recipe.shown), *private]
    # Each list is applied alone, so that no line of .dockerignore brings hidden tests back in.
    paths = utils.exclude_paths(folder, ignored) & utils.exclude_paths(folder, hidden)
    # The engine keeps the Dockerfile from `COPY .` if .dockerignore names it.
    added = [(_DOCKERFILE, recipe.dockerfile), (".dockerignore", f"{_DOCKERFILE}\n.dockerignore")]
    return cast("IO[bytes]", utils.create_archive(str(folder), sorted(paths), extra_files=added))
