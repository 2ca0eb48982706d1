"""Running this package's shell scripts in a sandbox, each as a single command."""

import os
from functools import cache
from pathlib import Path

from soma_bench._model.sandbox import Sandbox

TIMEOUT = 1800.0
"""Seconds that one script may take."""


@cache
def _text(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sh").read_text(encoding="utf-8")


def command(parts: tuple[str, ...], folder: str, *arguments: object) -> list[str]:
    """The command that runs the named scripts as one, after `common.sh`."""
    script = "".join(map(_text, ("common", *parts)))
    return ["sh", "-c", script, "sh", folder, *map(str, arguments)]


def private_folder(sandbox: Sandbox) -> str:
    """A new name for a script's own files, outside the repository."""
    return f"{sandbox.scratch}/.soma-{os.urandom(6).hex()}"
