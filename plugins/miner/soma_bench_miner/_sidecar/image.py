"""The container runtime's image.

Its packages are fetched on the host, where the user's pip settings, mirrors and certificates
apply, so the build itself needs no network.
"""

from __future__ import annotations

import hashlib
import re
import shutil
from contextlib import closing
from pathlib import Path

from soma_bench import (
    Context,
    Environment,
    InfrastructureError,
    Miner,
    Sandboxes,
    SandboxSpec,
    UsageError,
    programs,
)
from soma_bench_miner import _contract, _options
from soma_bench_miner._sidecar import vocabulary

_DOCKERFILE = """\
FROM {base}
USER root
COPY wheels /tmp/wheels
RUN python3 -m venv /opt/miner \\
 && /opt/miner/bin/pip install --no-cache-dir --no-index --no-deps /tmp/wheels/*.whl \\
 && rm -r /tmp/wheels
COPY tiktoken /opt/tiktoken
RUN chmod -R a+rX /opt/tiktoken
ENV PATH=/opt/miner/bin:$PATH TIKTOKEN_CACHE_DIR=/opt/tiktoken
WORKDIR /app
"""
# Importing ensurepip shows that the image can make a venv.
_PROBE = (
    "import platform as p, ensurepip;"
    "print('.'.join(p.python_version_tuple()[:2]), p.machine(), p.libc_ver()[1])"
)
# pip downloads only wheels for another platform, so these are built here. They are pure Python.
_WITHOUT_WHEELS = ("summa",)


def miner_environment(miner: Miner, context: Context, sandboxes: Sandboxes) -> Environment:
    """The image that the settings ask for, pulled or built."""
    try:
        return _fetched(miner, context, sandboxes)
    except InfrastructureError as error:
        if error.retryable or error.fatal:
            raise
        raise UsageError(
            f"The miner has no image to run in. {error}",
            remedy=f"Or give {_options.IMAGE.flag} an image that has python3, or run the miner "
            f"without a container, with {_options.RUNTIME.flag} process.",
        ) from error


def _fetched(miner: Miner, context: Context, sandboxes: Sandboxes) -> Environment:
    settings = context.settings
    folder = settings[_options.BUILD_CONTEXT]
    image = settings[_options.IMAGE]
    if folder and not (folder / "Dockerfile").is_file():
        raise UsageError(
            f"{folder} has no Dockerfile.", where=settings.origin(_options.BUILD_CONTEXT)
        )
    if image and not (folder or settings[_options.REBUILD]):
        environment = Environment(image=image)
    else:
        if image:
            context.notify(f"The miner's image is built as asked, so {image} is not used.")
        environment = Environment(build=folder or _build_context(miner, context, sandboxes))
        if settings[_options.REBUILD]:
            sandboxes.discard(environment)
    sandboxes.fetch(environment)
    return environment


def _build_context(miner: Miner, context: Context, sandboxes: Sandboxes) -> Path:
    base = context.settings[_options.BASE_IMAGE]
    if not re.fullmatch(r"[\w./:@-]+", base):  # it is written into the Dockerfile
        raise UsageError(
            f"{base!r} is not an image name.", where=context.settings.origin(_options.BASE_IMAGE)
        )
    dockerfile = _DOCKERFILE.format(base=base)
    cache = vocabulary.cache_for(miner, context)

    def fill(folder: Path) -> None:
        (folder / "Dockerfile").write_text(dockerfile)
        _download_wheels(context, folder / "wheels", _pip_target(base, sandboxes))
        (folder / "tiktoken").mkdir()
        if cache:
            shutil.copy(vocabulary.file_in(cache), folder / "tiktoken")

    recipe = repr((dockerfile, _contract.PACKAGES, sandboxes.platform, bool(cache)))
    name = f"miner-image-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    return programs.install(context, name, fill)


def _pip_target(base: str, sandboxes: Sandboxes) -> list[str]:
    """The flags that make pip choose wheels for the base image's Python."""
    spec = SandboxSpec(environment=Environment(image=base), role="miner")
    with closing(sandboxes.start(spec)) as sandbox:
        done = sandbox.run(["python3", "-c", _PROBE], timeout=60)
    found = re.fullmatch(r"(3\.\d+) (\w+) 2\.(\d+)\s*", done.stdout.decode(errors="replace"))
    if not found:
        raise UsageError(
            f"The miner's base image {base} needs python3 with venv, on glibc "
            f"({done.complaint()}). Choose another with {_options.BASE_IMAGE.flag}."
        )
    python, machine, glibc_minor = found.groups()
    return [f"--python-version={python}", *programs.manylinux_platforms(machine, int(glibc_minor))]


def _download_wheels(context: Context, folder: Path, target: list[str]) -> None:
    folder.mkdir()
    programs.pip(context, "wheel", "--no-deps", *_WITHOUT_WHEELS, cwd=folder)
    wanted = ["--only-binary=:all:", f"--find-links={folder}", *target, *_contract.PACKAGES]
    programs.pip(context, "download", *wanted, cwd=folder)
