"""The registered objects of one kind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from soma_bench._errors import UsageError
from soma_bench._model.capabilities import is_default
from soma_bench._model.option import Option
from soma_bench._model.settings import Settings

T = TypeVar("T")


class Catalog(Generic[T]):
    """Objects by name, in the order of their names. An unknown name is a `UsageError`."""

    def __init__(
        self, kind: str, broken: Mapping[str, str], chosen_by: Option[Any] | None = None
    ) -> None:
        self.kind = kind
        self.chosen_by = chosen_by
        """The option with which the user chooses one, for the kinds of which a run has one."""
        self.plugin_of: dict[str, str] = {}
        self._objects: dict[str, T] = {}
        self._broken = broken

    def __iter__(self) -> Iterator[T]:
        return (self._objects[name] for name in sorted(self._objects))

    def __contains__(self, name: str) -> bool:
        return name in self._objects

    def __getitem__(self, name: str) -> T:
        if name not in self._objects:
            raise self._error(f"Unknown {self.kind} {name!r}.")
        return self._objects[name]

    @property
    def default(self) -> str | None:
        """The name of the first that was registered with `is_default`."""
        return next((name for name, each in self._objects.items() if is_default(each)), None)

    def chosen(self, settings: Settings) -> T:
        """The one that the settings name, or else the default."""
        assert self.chosen_by, f"no option chooses a {self.kind}"
        name = settings[self.chosen_by] or self.default
        if name is None:
            raise self._error(f"Choose a {self.kind} with {self.chosen_by.flag}.")
        return self[name]

    def _add(self, plugin: str, offered: Any) -> None:
        self._objects[offered.name] = offered
        self.plugin_of[offered.name] = plugin

    def _error(self, cause: str) -> UsageError:
        known = ", ".join(sorted(self._objects)) or "none"
        lines = [f"{cause} Installed: {known}. See `soma-bench plugins`."]
        lines += [f"The plugin {plugin!r} is broken: {why}" for plugin, why in self._broken.items()]
        return UsageError("\n".join(lines))
