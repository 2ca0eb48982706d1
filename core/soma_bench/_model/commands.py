"""The things that hooks offer as plain records."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from attrs import field, frozen

from soma_bench._model.option import Option
from soma_bench._model.settings import Settings

if TYPE_CHECKING:
    from soma_bench._registry import Registry

Kind = Literal[
    "source", "backend", "compressor", "grader", "sandbox", "executor", "stop rule", "reporter"
]
"""The kinds of component whose options a command may take.

Row formats come with sources, and translations with backends.
"""


@frozen
class NamedMiner:
    """A miner that `--miner NAME` finds."""

    name: str
    path: Path
    summary: str
    earlier_versions: Sequence[str] = field(default=(), kw_only=True)
    """The SHA-256 of each. A run that began with one of them goes on with its own copy."""


@frozen
class Preset:
    """Values of several options, which `--preset NAME` sets at once."""

    name: str
    summary: str
    values: Mapping[Option[Any], Any]
    """They are printed and stored with the run, so none may be a secret."""

    @property
    def options(self) -> Sequence[Option[Any]]:
        """Those that it sets."""
        return tuple(self.values)


@frozen
class Command:
    """A command of `soma-bench`. A name with a space, such as `miner check`, makes a group."""

    name: str
    summary: str
    """Its first sentence is the command's line in `soma-bench --help`."""
    run: Callable[[Registry, Settings], int]
    """Returns the exit code. Progress goes to stderr and results to stdout."""
    options: Sequence[Option[Any]] = ()
    uses: Sequence[Kind] = field(default=(), kw_only=True)
    """The kinds of component whose options the command also takes."""
    hidden: bool = field(default=False, kw_only=True)
    introduction: str = field(default="", kw_only=True)
    """A sentence for the top of `soma-bench --help`, from a command that is a place to start."""
    group: str = field(default="More commands", kw_only=True)
    """The heading that `soma-bench --help` lists it under."""
    order: int = field(default=100, kw_only=True)
    """Lower numbers are listed first. A group stands where its first command does."""
    examples: Mapping[str, str] = field(factory=dict, kw_only=True, hash=False)
    """Whole command lines, by what each does. Each is in the help of the command it runs."""
