"""Shell completion. Typer writes the scripts, and they call us again for each Tab."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from collections.abc import Sequence

from typer.completion import get_completion_script, install  # type: ignore[attr-defined]

from soma_bench._cli.tree import build
from soma_bench._errors import ExitCode, UsageError
from soma_bench._registry import Registry

_PROGRAM = "soma-bench"
_VARIABLE = "_SOMA_BENCH_COMPLETE"
_SHOW, _INSTALL = "--show-completion", "--install-completion"
_SHELLS = ("bash", "zsh", "fish")


def flag_and_shell(argv: Sequence[str]) -> tuple[str, str] | None:
    """Typer would drop the shell's name after its flag, and go by the shell that we run in."""
    words = [part for word in argv for part in word.split("=", 1)]
    if len(words) == 2 and words[0] in (_SHOW, _INSTALL) and not words[1].startswith("-"):
        return words[0], words[1]
    return None


def set_up(flag: str, shell: str) -> None:
    """Show or install the script for this shell."""
    if shell not in _SHELLS:
        print(f"Error: {flag} is {shell!r}; use one of: {', '.join(_SHELLS)}.", file=sys.stderr)
        sys.exit(ExitCode.USAGE)
    if flag == _SHOW:
        print(get_completion_script(prog_name=_PROGRAM, complete_var=_VARIABLE, shell=shell))
    else:
        _, path = install(shell, _PROGRAM)
        print(f"Completion for {shell} is installed in {path}. It works in each new terminal.")


def is_asked_for() -> bool:
    """Whether a shell has started us to complete a word."""
    return bool(os.environ.get(_VARIABLE))


def answer() -> None:
    """Print the candidates. Anything else that we printed would land in the user's prompt."""
    if "COMP_CWORD" in os.environ:
        _join_flags_to_values()
    line = os.environ.get("_TYPER_COMPLETE_ARGS") or os.environ.get("COMP_WORDS", "")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            app = build(Registry.discover(), line.split()[1:], lambda *_: None)
        except UsageError:
            return
    app(prog_name=_PROGRAM)


def _join_flags_to_values() -> None:
    """Bash cuts `--flag=value` into three words, and typer would take the `=` for the value."""
    before = os.environ.get("COMP_WORDS", "").split("\n")[: int(os.environ["COMP_CWORD"]) + 1]
    joined, count = re.subn(r"(?m)^(--[\w-]+)\n=\n", r"\1\n", "\n".join(before))
    os.environ["COMP_WORDS"] = joined
    os.environ["COMP_CWORD"] = str(int(os.environ["COMP_CWORD"]) - count)
