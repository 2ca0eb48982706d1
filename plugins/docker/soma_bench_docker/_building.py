"""Building a task's image from its Dockerfile."""

from __future__ import annotations

import glob
import hashlib
import re
from collections import deque
from pathlib import Path
from typing import IO, cast

from docker import utils

from soma_bench import Context, InfrastructureError
from soma_bench.files import folder_sha256, read_text
from soma_bench.private_files import ignored_credentials
from soma_bench_docker import _options
from soma_bench_docker._engine import Engine, failure, reporting
from soma_bench_docker._pulling import error_in, is_temporary

_COLOURS = re.compile(r"\x1b\[\d*m")
_GONE_FROM_CACHE = re.compile(
    r'(unable to find image "|No such image: |failed to (get digest|set parent) )sha256:'
)
_TRIES = 3


def build_tag(folder: Path, exclude: tuple[str, ...], platform: str | None) -> str:
    """A name that follows the folder's content, so that the same recipe is built once."""
    if not (folder / "Dockerfile").is_file():
        raise InfrastructureError(f"{folder} has no Dockerfile.", retryable=False)
    recipe = repr((folder_sha256(folder), exclude, platform))
    return f"soma-bench-build:{hashlib.sha256(recipe.encode()).hexdigest()[:24]}"


def build(
    engine: Engine, context: Context, tag: str, folder: Path, exclude: tuple[str, ...]
) -> None:
    """Build the folder as `tag`. A failure quotes the end of the build's output."""
    context.notify(f"Building {folder}")
    for _ in range(_TRIES - 1):
        try:
            return _build_once(engine, context, tag, folder, exclude)
        except InfrastructureError as error:
            if not met_a_removal(str(error)):
                raise
    return _build_once(engine, context, tag, folder, exclude)


def met_a_removal(message: str) -> bool:
    """A build looks through its base's other images, and fails if one is removed meanwhile."""
    return bool(_GONE_FROM_CACHE.search(message))


def _build_once(
    engine: Engine, context: Context, tag: str, folder: Path, exclude: tuple[str, ...]
) -> None:
    log: deque[str] = deque(maxlen=40)
    with reporting(f"build {folder}"), _build_context(folder, exclude) as archive:
        for event in engine.api.build(
            fileobj=archive,
            custom_context=True,
            tag=tag,
            rm=True,
            forcerm=True,
            decode=True,
            platform=context.settings[_options.PLATFORM],
        ):
            log.append(event.get("stream", ""))
            if context.stop.is_set():
                raise InfrastructureError(f"The run was stopped while building {folder}.")
            if cause := error_in(event):
                output = _COLOURS.sub("", "".join(log)).strip()[-1000:]
                error = failure(f"build {folder}", f"{cause}\n{output}")
                if not is_temporary(cause):
                    error.retryable = False
                raise error


def _build_context(folder: Path, exclude: tuple[str, ...]) -> IO[bytes]:
    """The SDK packs it, since it knows the rules of .dockerignore."""
    ignored = []
    dockerignore = folder / ".dockerignore"
    if dockerignore.is_file():
        lines = [line.strip() for line in read_text(dockerignore).splitlines()]
        ignored = [line for line in lines if line and not line.startswith("#")]
    private = [glob.escape(str(each.relative_to(folder))) for each in ignored_credentials(folder)]
    # Ours come last, so that no line of .dockerignore brings hidden tests back in.
    return cast("IO[bytes]", utils.tar(folder, exclude=[*ignored, *exclude, *private]))
