"""The values of options, from flags, the environment and `.env`."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from attrs import field, frozen

from soma_bench._model.option import Option
from soma_bench.files import Problems, read_text

T = TypeVar("T")


@frozen
class Settings:
    """The value of each option: its flag, else its variables, else its default."""

    values: Mapping[str, Any] = field(factory=dict, repr=False)
    """What flags or keywords gave, by option name."""
    environment: Mapping[str, str] = field(factory=dict, repr=False)
    dotenv: Mapping[str, str] = field(factory=dict, repr=False)
    """What `.env` holds, also where the environment has replaced it."""
    _parsed: dict[str, tuple[Option[Any], Any]] = field(
        factory=dict, init=False, repr=False, eq=False
    )

    @classmethod
    def load(cls, **values: Any) -> Settings:
        """Take `values` as flags, over the process's environment, over `./.env`."""
        exported = {name: value for name, value in os.environ.items() if value.strip()}
        dotenv = read_dotenv(Path(".env"))
        # An empty variable counts as absent, but one of ours may be of an option `may_be_empty`.
        empty = {name: "" for name in os.environ if name.startswith("SOMA_")}
        return cls(values, empty | dotenv | exported, dotenv)

    def __getitem__(self, option: Option[T]) -> T:
        value: T
        parsed_for, value = self._parsed.get(option.name, (None, option.default))
        if parsed_for is not option:  # a command may have an option of its own under this name
            value = self._parse(option)
            self._parsed[option.name] = (option, value)
        return value

    def check(self, options: Iterable[Option[Any]]) -> None:
        """Parse these now, so that a bad value is a `UsageError` before any work is done."""
        for option in options:
            self.__getitem__(option)

    def origin(self, option: Option[Any]) -> str | None:
        """The flag or variable that gave the value; None if it is the default."""
        return option.flag if self.values.get(option.name) is not None else self._variable(option)

    def replace(self, **values: Any) -> Settings:
        """The same settings with these flags on top, by name. None takes a flag away."""
        replaced = Settings({**self.values, **values}, self.environment, self.dotenv)
        parsed = self._parsed.copy()  # another thread may be adding to it
        replaced._parsed.update({name: parsed[name] for name in parsed.keys() - values.keys()})
        return replaced

    def override(self, values: Mapping[Option[Any], Any]) -> Settings:
        """The same as `replace`, for code that has the options and need not spell their names."""
        return self.replace(**{option.name: value for option, value in values.items()})

    def _parse(self, option: Option[T]) -> T:
        if self.values.get(option.name) is not None:
            return option.parse(self.values[option.name], option.flag)
        if variable := self._variable(option):
            return option.parse(self.environment[variable].strip(), variable)
        return option.default

    def _variable(self, option: Option[Any]) -> str | None:
        present = [name for name in option.env if name in self.environment]
        given = (name for name in present if option.may_be_empty or self.environment[name].strip())
        return next(given, None)


def read_dotenv(path: Path) -> dict[str, str]:
    """The variables of a `.env` file; none if there is no such file."""
    if not path.is_file():
        return {}
    from dotenv.parser import parse_stream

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
