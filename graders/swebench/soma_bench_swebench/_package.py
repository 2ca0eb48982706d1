"""Asking the swebench and swesmith packages, each time in a new process (see `_child`)."""

import os
import sys
from collections.abc import Mapping, Sequence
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


@cache
def classic_versions(older: Path) -> dict[str, list[str]]:
    """The versions of each repository that the older swebench in this folder can test."""
    return dict(_ask("classic_versions", older))


def classic_columns(rows: Sequence[Mapping[str, Any]], older: Path) -> list[dict[str, str]]:
    """The `eval_script` and `log_parser` that it gives each row."""
    names = ("instance_id", "repo", "version", "base_commit", "test_patch")
    needed = [{name: str(row[name]) for name in names} for row in rows]
    return list(_ask("classic_columns", older, rows=needed))


@cache
def swesmith_repositories() -> frozenset[str]:
    """The names that a SWE-smith row's `repo` may have."""
    return frozenset(_ask("swesmith_repositories"))


def swesmith_command(row: Mapping[str, Any]) -> str:
    """The command that runs a SWE-smith row's tests."""
    return str(_ask("swesmith_command", row=_spec_row(row) | {"patch": row["patch"]}))


def _spec_row(row: Mapping[str, Any]) -> dict[str, Any]:
    lists = {name: list(row.get(name, ())) for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    return {name: row.get(name, "") for name in _COLUMNS} | lists


def _ask(question: str, older: Path | None = None, **arguments: object) -> Any:
    """`older` is a folder with another swebench, which then takes the installed one's place."""
    env = dict(os.environ)
    if older:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(older), env.get("PYTHONPATH")]))
    answer = bytearray()  # a report on many tests may be more than `run` would keep
    done = processes.run(
        # With -P, no file beside the program can take the place of a module.
        [sys.executable, "-P", "-X", "utf8", str(_CHILD), question],
        env=env,
        stdin=dumps(arguments),
        stdout=answer.extend,
        timeout=_SECONDS,
    )
    if done.timed_out:
        message = f"The swebench package did not answer within {_SECONDS} s."
        raise InfrastructureError(message, retryable=False)
    if done.exit_code != 0:
        cause = last_line(done.stderr) or done.exit_code
        raise InfrastructureError(f"The swebench package failed: {cause}")
    return loads(bytes(answer))


def last_line(stderr: bytes) -> str:
    """The line of a Python traceback that names the error."""
    return stderr.decode(errors="replace").strip().rpartition("\n")[2]
