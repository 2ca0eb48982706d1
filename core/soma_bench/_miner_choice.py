"""From what the user typed to miners, each with its name, its compressor and its variables."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from soma_bench import options
from soma_bench._catalog import Catalog
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import ReadsProjects, suffixes_of
from soma_bench._model.commands import NamedMiner
from soma_bench._model.protocols import Compressor
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Miner
from soma_bench.variables import holds_key, read_variable, split_arm

_ARM_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


class MinerReader:
    """Reads the values of `--miner`."""

    def __init__(
        self, named: Catalog[NamedMiner], compressors: Catalog[Compressor], settings: Settings
    ) -> None:
        self._named = named
        self._compressors = compressors
        self._settings = settings

    def read(self, given: str) -> Miner:
        """`MINER` or `NAME=MINER`. A path that exists is taken whole, even with a `=` in it."""
        name, equals, rest = given.partition("=")
        if not equals or "/" in name or os.path.lexists(_path(given)):
            return self._unnamed(given)
        if not _ARM_NAME.fullmatch(name):
            raise UsageError(
                f"{given} is no file, and {name!r} cannot name an arm.",
                remedy="Use up to 100 letters, digits and `_`, with `-` and `.` after the first.",
            )
        if not rest:
            raise UsageError(f"{given} names an arm but no miner. Give {name}=PATH.")
        return evolve(self._unnamed(rest), name=name)

    def with_compressors(self, miners: Sequence[Miner]) -> list[Miner]:
        """Each with the compressor that runs it, wherever that is not `--compressor`.

        One that declares no suffixes takes the kinds of file that no other declares. If there
        are none of those, it was meant for the user's other files, or else for the named miners.
        """
        chosen = self._settings[options.COMPRESSOR]
        is_for_any_file = chosen and not suffixes_of(self._compressors[chosen])
        undecided = [each for each in miners if not each.compressor]
        files = [each for each in undecided if not self._is_offered(each)] or undecided
        if is_for_any_file and all(self._declaring(each) for each in files):
            miners = [evolve(each, compressor=chosen) if each in files else each for each in miners]
        return [
            evolve(each, compressor=each.compressor or self._declaring(each)) for each in miners
        ]

    def _unnamed(self, given: str) -> Miner:
        if not given:
            raise UsageError("A miner's path or name is empty.")
        path = _path(given)
        if given in self._named and not _hides(path, self._named[given]):
            return _of_file(given, self._named[given].path)
        for compressor in self._by_preference():
            if not isinstance(compressor, ReadsProjects):
                continue
            if project := compressor.project(given, self._settings):
                return evolve(project, compressor=compressor.name)
        if path.is_file():
            return _of_file(path.stem, path)
        if path.is_dir():
            raise UsageError(f"{path} is a folder, which no installed compressor can run.")
        if path.suffix or len(path.parts) > 1:
            raise UsageError(f"There is no miner file {path}.")
        return _of_file(given, self._named[given].path)  # its error lists the names

    def _declaring(self, miner: Miner) -> str | None:
        able = (each.name for each in self._by_preference() if miner.suffix in suffixes_of(each))
        return next(able, None)

    def _by_preference(self) -> list[Compressor]:
        first = filter(None, [self._settings[options.COMPRESSOR], self._compressors.default])
        names = dict.fromkeys([*first, *(each.name for each in self._compressors)])
        return [self._compressors[name] for name in names]

    def _is_offered(self, miner: Miner) -> bool:
        return any(each.path.absolute() == Path(miner.origin) for each in self._named)


def with_variables(miners: Sequence[Miner], settings: Settings) -> list[Miner]:
    """With those of `--miner-env`. One that is set for a single miner beats one for all."""
    flag, names = options.MINER_ENV.flag, [miner.name for miner in miners]
    for_all: dict[str, str] = {}
    for_one: dict[str, dict[str, str]] = {name: {} for name in names}
    for text in settings[options.MINER_ENV]:
        arm, assignment = split_arm(text)
        name, value = read_variable(assignment, flag, settings)
        if holds_key(value, settings) or assignment in options.API_KEY.env:
            raise UsageError(f"{flag} {name} would hand a miner your model's key, which none gets.")
        if not miners:
            raise UsageError(f"{flag} {name} is set for miners, and no arm has one.")
        if arm is None:
            for_all[name] = value
        elif arm in for_one:
            for_one[arm][name] = value
        else:
            raise UsageError(
                f"{flag} {arm}:{name} names no arm with a miner. Those are: {', '.join(for_one)}."
            )
    return [
        evolve(each, variables={**for_all, **each.variables, **for_one[each.name]})
        for each in miners
    ]


def _path(given: str) -> Path:
    return Path(os.path.expanduser(given))  # noqa: PTH111 (keeps "~typo" as text)


def _hides(path: Path, named: NamedMiner) -> bool:
    """The user's own code of that name wins. Any other folder, such as a run's, does not."""
    return path.is_file() or any(path.glob(f"*{named.path.suffix}"))


def _of_file(name: str, path: Path) -> Miner:
    try:
        return Miner(name, path.read_bytes(), str(path.absolute()), suffix=path.suffix)
    except OSError as error:
        raise UsageError(f"The miner {path} cannot be read: {error.strerror}.") from None
