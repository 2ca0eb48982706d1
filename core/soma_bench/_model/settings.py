"""Options that plugins declare, and their values from flags, the environment and `.env`."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from attrs import field, frozen

from soma_bench._model.errors import UsageError

T = TypeVar("T")

KINDS = (str, int, float, bool, Path)
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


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
    choices: tuple[str, ...] = field(default=(), kw_only=True)
    minimum: float | None = field(default=None, kw_only=True)
    below: float | None = field(default=None, kw_only=True)
    """A value must be less than this."""
    multiple: bool = field(default=False, kw_only=True)
    """May be repeated; the value is a tuple."""
    positional: bool = field(default=False, kw_only=True)
    required: bool = field(default=False, kw_only=True)
    metavar: str | None = field(default=None, kw_only=True)
    secret: bool = field(default=False, kw_only=True)
    """Has no flag, since command lines are public, and is never printed or stored."""
    passes_secrets: bool = field(default=False, kw_only=True)
    """Each value is `NAME=VALUE`, `NAME: VALUE` or a variable's `NAME`, and may be a secret.

    The run stores a hash of each, and redacts it wherever it turns up.
    """
    affects_results: bool = field(default=True, kw_only=True)
    """If so it is stored with the run, and resuming with another value is refused."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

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
            if text.lower() not in _BOOLEANS:
                raise UsageError(f"{origin} is {text!r}; use true or false.")
            return _BOOLEANS[text.lower()]
        if self.kind is Path:
            return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (keeps "~typo" as text)
        if self.kind is str:
            return text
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


@frozen
class Settings:
    """The value of each option: its flag, else its variables, else its default."""

    values: Mapping[str, Any] = field(factory=dict, repr=False)
    """What flags or keywords gave, by option name."""
    environment: Mapping[str, str] = field(factory=dict, repr=False)
    dotenv: Mapping[str, str] = field(factory=dict, repr=False)
    """What `.env` holds, also where the environment has replaced it."""

    @classmethod
    def load(cls, **values: Any) -> Settings:
        """Take `values` as flags, over the process's environment, over `./.env`."""
        exported = {name: value for name, value in os.environ.items() if value.strip()}
        dotenv = read_dotenv(Path(".env"))
        return cls(values, dotenv | exported, dotenv)

    def __getitem__(self, option: Option[T]) -> T:
        if self.values.get(option.name) is not None:
            return option.parse(self.values[option.name], option.flag)
        if variable := self._variable(option):
            return option.parse(self.environment[variable].strip(), variable)
        return option.default

    def origin(self, option: Option[Any]) -> str | None:
        """The flag or variable that gave the value; None if it is the default."""
        return option.flag if self.values.get(option.name) is not None else self._variable(option)

    def replace(self, **values: Any) -> Settings:
        """The same settings with these flags on top."""
        return Settings({**self.values, **values}, self.environment, self.dotenv)

    def _variable(self, option: Option[Any]) -> str | None:
        return next((name for name in option.env if self.environment.get(name, "").strip()), None)


def read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv.parser import parse_stream

    from soma_bench.files import Problems, read_text

    problems, variables = Problems(), {}
    for binding in parse_stream(io.StringIO(read_text(path), newline=None)):
        if binding.error:
            text = binding.original.string
            blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
            # The line itself is not quoted: it may hold a key.
            where = f"{path}:{binding.original.line + blank_lines}"
            problems.add(where, "expected NAME=value, with any quotes closed")
        elif binding.key and binding.value is not None:
            variables[binding.key] = binding.value
    problems.raise_if_any()
    return variables
