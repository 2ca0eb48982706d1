"""Asking the swebench package, which runs in a process of its own (see `_child`)."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from soma_bench import InfrastructureError, processes
from soma_bench.files import dumps, loads

_CHILD = Path(__file__).with_name("_child.py")
_SECONDS = 900
_COLUMNS = ("instance_id", "repo", "version", "image", "eval_script", "log_parser", "eval_type")


@cache
def parsers() -> frozenset[str]:
    """The names that a row's `log_parser` may have."""
    return frozenset(_ask("parsers"))


def script(row: Mapping[str, Any]) -> str:
    """The shell script that brings in the row's hidden tests and runs them."""
    return str(_ask("script", row=_spec_row(row)))


def report(row: Mapping[str, Any], log: Path) -> dict[str, Any]:
    """What the package reads from that script's log, as `_child.report` gives it."""
    return dict(_ask("report", row=_spec_row(row), log=str(log)))


def _spec_row(row: Mapping[str, Any]) -> dict[str, Any]:
    lists = {name: list(row.get(name, ())) for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    return {name: row.get(name, "") for name in _COLUMNS} | lists


def _ask(question: str, **arguments: object) -> Any:
    answer = bytearray()  # a report on many tests may be more than `run` would keep
    done = processes.run(
        # With -P, no file beside the program can take the place of a module.
        [sys.executable, "-P", "-X", "utf8", str(_CHILD), question],
        env=os.environ,
        stdin=dumps(arguments),
        stdout=answer.extend,
        timeout=_SECONDS,
    )
    if done.timed_out:
        raise InfrastructureError(f"swebench read the log for {_SECONDS} s.", retryable=False)
    if done.exit_code != 0:
        cause = last_line(done.stderr) or done.exit_code
        raise InfrastructureError(f"The swebench package failed: {cause}")
    return loads(bytes(answer))


def last_line(stderr: bytes) -> str:
    """The line of a Python traceback that names the error."""
    return stderr.decode(errors="replace").strip().rpartition("\n")[2]
