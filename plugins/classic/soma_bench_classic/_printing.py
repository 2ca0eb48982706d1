"""What the classic commands print: one JSON object on stdout, and dated lines on stderr."""

import time
from collections.abc import Mapping
from typing import Any

from soma_bench import terminal
from soma_bench.files import dumps


def say(text: str) -> None:
    """Print a remark in the form that SOMA Bench 0.1 gave its progress."""
    terminal.say(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] [soma-bench] {text}")


def show(answer: Mapping[str, Any]) -> None:
    """Print a command's one JSON object."""
    # Unlike `files.dumps`, this writes ASCII, which stays valid JSON in any locale.
    terminal.print_json(answer)


def pretty(value: object) -> bytes:
    """Indented JSON, as the content of a file."""
    return dumps(value, indent=True) + b"\n"
