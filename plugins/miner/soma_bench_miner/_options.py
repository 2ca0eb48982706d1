"""The options of the sidecar."""

from pathlib import Path
from typing import Any

from soma_bench import Option, Role

RUNTIME = Option[str](
    "miner_runtime",
    str,
    "process",
    "Where miners run. If a process cannot be confined on this machine, a container is used.",
    choices=("process", "container"),
    env=("SOMA_MINER_RUNTIME",),
    role=Role.COMPRESSION,
)
PYTHON = Option[str | None](
    "miner_python",
    str,
    None,
    "The Python that runs miners outside a container. Default: the one that runs soma-bench.",
    env=("SOMA_MINER_PYTHON",),
    metavar="PROGRAM",
    role=Role.COMPRESSION,
)
FORK = Option[bool](
    "fork_miners",
    bool,
    False,
    "Start a miner's processes as forks of one Python. It has no flag: `miner replay` sets it.",
)
IMAGE = Option[str | None](
    "miner_image",
    str,
    None,
    "An existing image for the miners' container. Default: one is built on first use.",
    env=("SOMA_MINER_IMAGE", "SOMA_COPILOT_COMPRESSION_SERVICE_IMAGE"),
    role=Role.COMPRESSION,
)
BASE_IMAGE = Option[str](
    "miner_base_image",
    str,
    "python:3.12-slim",
    "The base image from which the miners' image is built.",
    env=("SOMA_MINER_BASE_IMAGE",),
    role=Role.COMPRESSION,
)
BUILD_CONTEXT = Option[Path | None](
    "miner_build_context",
    Path,
    None,
    "A folder with your own Dockerfile for the miners' image.",
    env=("SOMA_COPILOT_COMPRESSION_SERVICE_BUILD_CONTEXT",),
    role=Role.COMPRESSION,
)
REBUILD = Option[bool](
    "miner_rebuild",
    bool,
    False,
    "Rebuild the miners' image before starting.",
    env=("SOMA_COPILOT_COMPRESSION_SERVICE_AUTOBUILD",),
    affects_results=False,
    role=Role.COMPRESSION,
)
TIMEOUT = Option[float](
    "miner_timeout",
    float,
    30.0,
    "Seconds that a miner may take per call.",
    env=("PROXY_COMPRESSION_TIMEOUT_SECONDS",),
    minimum=0.1,
    role=Role.COMPRESSION,
)
READ = Option[tuple[Path, ...]](
    "miner_read",
    Path,
    (),
    "A file or folder that miners may read, beside their own code. Repeatable.",
    multiple=True,
    affects_results=False,  # its content is part of the miner's identity
    role=Role.COMPRESSION,
)
CONFINE = Option[bool](
    "confine_miner",
    bool,
    True,
    "Block miners' access to your files and to the network.",
    affects_results=False,
    role=Role.COMPRESSION,
)
UNCONFINED = "--no-confine-miner"
"""The flag that switches `CONFINE` off."""

SIDECAR_OPTIONS: tuple[Option[Any], ...] = (
    RUNTIME,
    PYTHON,
    IMAGE,
    BASE_IMAGE,
    BUILD_CONTEXT,
    REBUILD,
    TIMEOUT,
    READ,
    CONFINE,
)
