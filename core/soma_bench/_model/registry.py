"""Finding plugins, and looking up what they offer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

import pluggy

from soma_bench import hookspecs
from soma_bench._model.errors import UsageError
from soma_bench._model.protocols import (
    Backend,
    Command,
    Compressor,
    Executor,
    Grader,
    NamedMiner,
    Reporter,
    SandboxProvider,
    Source,
)
from soma_bench._model.settings import KINDS, Option
from soma_bench._model.tasks import Miner

T = TypeVar("T")


class Catalog(Generic[T]):
    """The registered objects of one kind. An unknown name is a `UsageError` that lists them."""

    def __init__(self, kind: str, broken: Mapping[str, str]) -> None:
        self.kind = kind
        self.plugin_of: dict[str, str] = {}
        self._objects: dict[str, T] = {}
        self._broken = broken

    def __iter__(self) -> Iterator[T]:
        return (self._objects[name] for name in sorted(self._objects))

    def __contains__(self, name: str) -> bool:
        return name in self._objects

    def __getitem__(self, name: str) -> T:
        if name in self._objects:
            return self._objects[name]
        known = ", ".join(sorted(self._objects)) or "none"
        lines = [f"Unknown {self.kind} {name!r}. Installed: {known}. See `soma-bench plugins`."]
        lines += [f"The plugin {plugin!r} is broken: {why}" for plugin, why in self._broken.items()]
        raise UsageError("\n".join(lines))

    def _add(self, plugin: str, offered: Any) -> None:
        self._objects[offered.name] = offered
        self.plugin_of[offered.name] = plugin


class Registry:
    """Everything that the plugins offer."""

    def __init__(self) -> None:
        self.broken: dict[str, str] = {}
        """Why each plugin that could not be registered failed, by its name."""
        self.sources = Catalog[Source]("source", self.broken)
        self.backends = Catalog[Backend]("backend", self.broken)
        self.compressors = Catalog[Compressor]("compressor", self.broken)
        self.miners = Catalog[NamedMiner]("miner", self.broken)
        self.graders = Catalog[Grader]("grader", self.broken)
        self.sandboxes = Catalog[SandboxProvider]("sandbox", self.broken)
        self.executors = Catalog[Executor]("executor", self.broken)
        self.reporters = Catalog[Reporter]("reporter", self.broken)
        self.commands = Catalog[Command]("command", self.broken)
        self._manager = pluggy.PluginManager("soma_bench")
        self._manager.add_hookspecs(hookspecs)

    @classmethod
    def discover(cls) -> Registry:
        """Register every installed plugin."""
        registry = cls()
        found = {(point.name, point.value): point for point in entry_points(group="soma_bench")}

        def ours_first(key: tuple[str, str]) -> tuple[bool, str]:
            return not key[1].startswith(("soma_bench.", "soma_bench_")), key[1]

        for key in sorted(found, key=ours_first):
            try:
                registry.register(found[key].load(), found[key].name)
            except (Exception, SystemExit) as error:  # noqa: BLE001 (one plugin must not stop all)
                registry.broken[found[key].name] = f"{type(error).__name__}: {error}"
        return registry

    def register(self, plugin: object, name: str) -> None:
        """Add a module or object with hook implementations: all that it offers, or nothing."""
        self._manager.register(plugin, name)
        try:
            self._manager.check_pending()
            offers = list(self._offers(plugin))
        except Exception:
            self._manager.unregister(plugin)
            raise
        for catalog, offered in offers:
            catalog._add(name, offered)

    @property
    def catalogs(self) -> dict[str, Catalog[Any]]:
        """Each catalog by its attribute's name."""
        return {name: each for name, each in vars(self).items() if isinstance(each, Catalog)}

    @property
    def plugin_options(self) -> list[Option[Any]]:
        """The options of every component. A command's own are not among them."""
        catalogs = (each for each in self.catalogs.values() if each is not self.commands)
        components = (component for catalog in catalogs for component in catalog)
        return [option for each in components for option in getattr(each, "options", ())]

    def miner(self, file_or_name: str | Path) -> Miner:
        """Read what `--miner` names: a file if there is one, else a registered miner."""
        path = Path(file_or_name).expanduser()
        name = path.stem
        if not path.is_file():
            if path.suffix or len(path.parts) > 1:
                raise UsageError(
                    f"There is no miner file {path}. `soma-bench miner new` makes one."
                )
            name, path = str(file_or_name), self.miners[str(file_or_name)].path
        return Miner(name, path.read_bytes(), str(path.absolute()))

    def _offers(self, plugin: object) -> Iterator[tuple[Catalog[Any], Any]]:
        others = [each for each in self._manager.get_plugins() if each is not plugin]
        for plural, catalog in self.catalogs.items():
            for answer in self._manager.subset_hook_caller(f"soma_bench_{plural}", others)():
                for offered in answer:
                    _check(catalog, offered)
                    yield catalog, offered


def _check(catalog: Catalog[Any], offered: Any) -> None:
    """Refuse what would otherwise break the command line for every other plugin."""
    for text in (offered.name, offered.summary):
        if not isinstance(text, str) or not text.strip():
            raise TypeError(f"a {catalog.kind}'s `name` and `summary` must be text, and not blank")
    if offered.name in catalog:
        owner = catalog.plugin_of[offered.name]
        raise ValueError(f"the plugin {owner!r} already offers a {catalog.kind} {offered.name!r}")
    for option in () if isinstance(offered, NamedMiner) else offered.options:
        _check_option(offered.name, option)


def _check_option(owner: str, option: object) -> None:
    if not isinstance(option, Option) or not str(option.name).isidentifier():
        raise TypeError(f"the options of {owner!r} must be `Option`s named in snake_case")
    where = f"the option {option.name!r} of {owner!r}"
    if option.kind not in KINDS:
        kinds = ", ".join(kind.__name__ for kind in KINDS)
        raise TypeError(f"the kind of {where} must be one of {kinds}; `multiple` makes a list")
    if not all(isinstance(text, str) for text in (option.help, *option.choices, *option.env)):
        raise TypeError(f"the help, choices and variables of {where} must be text")
    is_number = option.kind is float and not option.multiple
    if is_number and not isinstance(option.default, int | float | None):
        raise TypeError(f"the default of {where} must be a number or None")
