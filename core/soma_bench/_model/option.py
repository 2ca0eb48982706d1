"""One setting as a plugin declares it, and how its value is parsed."""

from __future__ import annotations

import enum
import math
from pathlib import Path
from typing import Generic, TypeVar, cast

from attrs import field, frozen

from soma_bench._errors import UsageError
from soma_bench.files import user_path

T = TypeVar("T")

KINDS = (str, int, float, bool, Path)
_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")


class Role(enum.Enum):
    """What an option means to core and to other plugins, which never go by its name."""

    COMPRESSION = enum.auto()
    """It belongs to the compressor under test, so the arms of a comparison may differ in it."""
    MOUNT = enum.auto()
    """Each value is `PATH[:TARGET]`, for `Mount.parse`. An executor copies it to its machines."""
    TASK_SET = enum.auto()
    """It chooses among a source's sets of tasks. Each set gets its own default folder."""
    TASK_TEXT = enum.auto()
    """It changes what a source's tasks say. A run's folder keeps its value until it is given.

    A source that settles the value itself puts it in each `Task.info`, under the option's name.
    """
    MEMORY_LIMIT = enum.auto()
    """It limits a sandbox's memory, so it is named as the remedy when that runs out."""
    REPOSITORY_PATH = enum.auto()
    """It says where an image has its repository, so it is named when none is found."""


def flag_of(name: str) -> str:
    """The flag of the option with this name."""
    return "--" + name.replace("_", "-")


@frozen
class Option(Generic[T]):
    """One setting, declared once and read with `settings[OPTION]`.

    `Option[int]("my_limit", int, 10, "What it does.")` gives the flag `--my-limit` and the
    keyword `my_limit` of `soma_bench.run`.
    """

    name: str
    kind: type
    """`str`, `int`, `float`, `bool` or `Path`."""
    default: T
    help: str
    env: tuple[str, ...] = field(default=(), kw_only=True)
    """Variables that give a value when the flag does not. The first non-empty one wins."""
    may_be_empty: bool = field(default=False, kw_only=True)
    """An empty variable gives the empty value, and does not count as absent."""
    choices: tuple[str, ...] = field(default=(), kw_only=True)
    minimum: float | None = field(default=None, kw_only=True)
    below: float | None = field(default=None, kw_only=True)
    """A value must be less than this."""
    multiple: bool = field(default=False, kw_only=True)
    """May be repeated; the value is a tuple."""
    positional: bool = field(default=False, kw_only=True)
    required: bool = field(default=False, kw_only=True)
    metavar: str | None = field(default=None, kw_only=True)
    short: str | None = field(default=None, kw_only=True)
    """A second flag for an option that takes a value, such as `-o`."""
    secret: bool = field(default=False, kw_only=True)
    """Has no flag, since command lines are public, and is never printed or stored."""
    passes_secrets: bool = field(default=False, kw_only=True)
    """Each value is `NAME=VALUE`, `NAME: VALUE` or a variable's `NAME`, and may be a secret.

    The run stores a hash of each, and redacts it wherever it turns up.
    """
    affects_results: bool = field(default=True, kw_only=True)
    """If so it is stored with the run, and resuming with another value is refused."""
    role: Role | None = field(default=None, kw_only=True)
    catalog: str | None = field(default=None, kw_only=True)
    """It takes a name from this catalog of the registry, such as `backends` or `miners`.

    The help lists those names, and a shell completes them.
    """
    in_short_help: bool | None = field(default=None, kw_only=True)
    """Whether `--help` shows it, where a command has many flags; `--help-all` always does.

    By default it shows a command's own options, and not those of core or of a component.
    """

    @property
    def flag(self) -> str:
        """As it is typed on a command line."""
        return flag_of(self.name)

    def parse(self, value: object, origin: str) -> T:
        """Convert and check a value; `origin` names where it came from in errors."""
        if not self.multiple:
            return cast("T", self._parse_one(value, origin))
        values = value if isinstance(value, list | tuple) else [value]
        return cast("T", tuple(self._parse_one(each, origin) for each in values))

    def _parse_one(self, value: object, origin: str) -> object:
        text = str(value)
        if self.choices and text not in self.choices:
            raise UsageError(f"{origin} is {text!r}; use one of: {', '.join(self.choices)}.")
        if self.kind is bool:
            if text.lower() not in (*_TRUE, *_FALSE):
                raise UsageError(f"{origin} is {text!r}; use true or false.")
            return text.lower() in _TRUE
        if self.kind is Path:
            if not text:  # as an unset shell variable gives. It would mean the current folder.
                raise UsageError(f"{origin} is empty; give a path.")
            return user_path(text).absolute()
        if self.kind is str:
            return text
        return self._parse_number(text, origin)

    def _parse_number(self, text: str, origin: str) -> object:
        try:
            number = self.kind(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            wanted = "a whole number" if self.kind is int else "a number"
            raise UsageError(f"{origin} is {text!r}; use {wanted}.")
        if self.minimum is not None and number < self.minimum:
            raise UsageError(f"{origin} is {text}; use {self.minimum:g} or more.")
        if self.below is not None and number >= self.below:
            raise UsageError(f"{origin} is {text}; use less than {self.below:g}.")
        return number
