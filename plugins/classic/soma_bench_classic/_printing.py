"""The forms of the classic commands' progress lines and files."""

import time

from soma_bench import terminal
from soma_bench.files import dumps


def say(text: str) -> None:
    """Print a remark in the form that SOMA Bench 0.1 gave its progress."""
    terminal.say(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] [soma-bench] {text}")


def pretty(value: object) -> bytes:
    """Indented JSON, as the content of a file."""
    return dumps(value, indent=True) + b"\n"
