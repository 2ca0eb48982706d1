"""Finding plugins, and looking up what they offer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import pluggy

from soma_bench import hookspecs, options
from soma_bench._catalog import Catalog
from soma_bench._declarations import check_offers
from soma_bench._miner_choice import MinerReader, with_variables
from soma_bench._model.capabilities import NamesMiners
from soma_bench._model.commands import Command, NamedMiner, Preset
from soma_bench._model.option import Option, Role
from soma_bench._model.protocols import (
    Backend,
    Compressor,
    Executor,
    Grader,
    Reporter,
    RowFormat,
    SandboxProvider,
    Source,
)
from soma_bench._model.settings import Settings
from soma_bench._model.stopping import StopRule
from soma_bench._model.tasks import Miner
from soma_bench._model.translations import Translation
from soma_bench._sweeps import Sweeper


class Registry:
    """Everything that the plugins offer."""

    def __init__(self) -> None:
        self.broken: dict[str, str] = {}
        """Why each plugin that could not be registered failed, by its name."""
        self.sources = Catalog[Source]("source", self.broken)
        self.row_formats = Catalog[RowFormat]("row format", self.broken)
        self.backends = Catalog[Backend]("backend", self.broken, options.BACKEND)
        self.translations = Catalog[Translation]("translation", self.broken)
        self.compressors = Catalog[Compressor]("compressor", self.broken, options.COMPRESSOR)
        self.miners = Catalog[NamedMiner]("miner", self.broken)
        self.graders = Catalog[Grader]("grader", self.broken)
        self.sandboxes = Catalog[SandboxProvider]("sandbox", self.broken, options.SANDBOX)
        self.executors = Catalog[Executor]("executor", self.broken, options.EXECUTOR)
        self.stop_rules = Catalog[StopRule]("stop rule", self.broken)
        self.reporters = Catalog[Reporter]("reporter", self.broken)
        self.presets = Catalog[Preset]("preset", self.broken)
        self.commands = Catalog[Command]("command", self.broken)
        set_by_runner = (options.RECORDED_IMAGES, options.RESUMED_ARMS, options.KEYS_OF_ARMS)
        core = (*options.ALL, options.DRY_RUN, options.ESTIMATE_FROM, options.JSON, *set_by_runner)
        self._option_owners = {option.name: (option, "SOMA Bench's core") for option in core}
        self._manager = pluggy.PluginManager("soma_bench")
        self._manager.add_hookspecs(hookspecs)

    @classmethod
    def discover(cls) -> Registry:
        """Register every installed plugin."""
        registry = cls()
        # A package that is installed twice, as in the root wheel and alone, counts once.
        found = {(point.name, point.value): point for point in entry_points(group="soma_bench")}
        for point in sorted(found.values(), key=_first_party_first):
            try:
                registry.register(point.load(), point.name)
            except (Exception, SystemExit) as error:  # noqa: BLE001 (one plugin must not stop all)
                registry.broken[point.name] = f"{type(error).__name__}: {error}"
        return registry

    def register(self, plugin: object, name: str) -> None:
        """Add a module or object with hook implementations: all that it offers, or nothing."""
        if self._manager.is_registered(plugin):  # as by its own tests, once it is installed
            return
        self._manager.register(plugin, name)
        try:
            self._manager.check_pending()
            offers = list(self._offers(plugin))
            self._option_owners = self._with_options_of(name, offers)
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
        return [
            option
            for catalog in self.catalogs.values()
            for offered in catalog
            for option in _shared_options(offered)
        ]

    def options_with(self, role: Role) -> list[Option[Any]]:
        """The options of core and of every component that have this role."""
        return [option for option, _ in self._option_owners.values() if option.role is role]

    def miner(self, file_or_name: str | Path, settings: Settings | None = None) -> Miner:
        """Read one value of `--miner`: a file, a folder or a name, with or without `NAME=`."""
        reader = self._miner_reader(settings or Settings())
        return reader.read([str(file_or_name)])[0]

    def chosen_miners(self, given: Iterable[str], settings: Settings) -> list[Miner]:
        """The miners that `given` names, and then those that a compressor's own options name.

        With `--set`, a miner's variants take its place. Each has its variables from `--miner-env`.
        """
        miners = self._miner_reader(settings).read(given)
        for compressor in self.compressors:
            if isinstance(compressor, NamesMiners):
                miners += compressor.miners(settings)
        return with_variables(self._sweeper(settings).sweep(miners), settings)

    def compressor_of(self, miner: Miner, settings: Settings) -> Compressor:
        """The one that runs this miner."""
        if miner.compressor:
            return self.compressors[miner.compressor]
        return self.compressors.chosen(settings)

    def _miner_reader(self, settings: Settings) -> MinerReader:
        return MinerReader(self.miners, self.compressors, self._sweeper(settings), settings)

    def _sweeper(self, settings: Settings) -> Sweeper:
        return Sweeper(lambda miner: self.compressor_of(miner, settings), settings)

    def _offers(self, plugin: object) -> Iterator[tuple[Catalog[Any], Any]]:
        others = [each for each in self._manager.get_plugins() if each is not plugin]
        for plural, catalog in self.catalogs.items():
            hook = self._manager.subset_hook_caller(f"soma_bench_{plural}", others)
            offers = [offered for answer in hook(registry=self) for offered in answer]
            check_offers(catalog, offers, self.catalogs)
            yield from ((catalog, offered) for offered in offers)

    def _with_options_of(
        self, plugin: str, offers: Sequence[tuple[Catalog[Any], Any]]
    ) -> dict[str, tuple[Option[Any], str]]:
        """Components may share one option, but two options may not share one name."""
        owners = dict(self._option_owners)
        for catalog, offered in offers:
            owner = f"the {catalog.kind} {offered.name!r} of the plugin {plugin!r}"
            for option in _shared_options(offered):
                first, first_owner = owners.setdefault(option.name, (option, owner))
                if first != option:
                    raise ValueError(option_clash(option, first_owner, owner))
        return owners


def option_clash(option: Option[Any], first_owner: str, second_owner: str) -> str:
    """The message for two options with one name."""
    return (
        f"{option.flag} is declared by both {first_owner} and {second_owner}. "
        "Begin an option's name with its plugin's."
    )


def _first_party_first(point: EntryPoint) -> tuple[bool, str]:
    """Of two plugins that clash, the later is left out."""
    return not point.value.startswith(("soma_bench.", "soma_bench_")), point.value


def _shared_options(offered: Any) -> Sequence[Option[Any]]:
    """A command's options are its alone, and may stand in for core's of the same name."""
    return () if isinstance(offered, NamedMiner | Preset | Command) else offered.options
