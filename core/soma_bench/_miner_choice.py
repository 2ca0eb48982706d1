"""From what the user typed to miners, each with its name, its compressor and its variables."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import evolve, frozen

from soma_bench import options
from soma_bench._catalog import Catalog
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import ReadsProjects, suffixes_of
from soma_bench._model.commands import NamedMiner
from soma_bench._model.protocols import Compressor
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Miner
from soma_bench._sweeps import Sweeper, answers_to
from soma_bench.files import user_path
from soma_bench.variables import holds_key, read_variable, split_arm
from soma_bench.variants import read_constants, split_variant

_ARM_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


@frozen
class _Choice:
    """One value of `--miner`, in its parts."""

    arm: str | None
    miner: str
    constants: Mapping[str, str]


class MinerReader:
    """Reads the values of `--miner`."""

    def __init__(
        self,
        named: Catalog[NamedMiner],
        compressors: Catalog[Compressor],
        sweeper: Sweeper,
        settings: Settings,
    ) -> None:
        self._named = named
        self._compressors = compressors
        self._sweeper = sweeper
        self._settings = settings

    def read(self, given: Iterable[str]) -> list[Miner]:
        """Each is `MINER` or `NAME=MINER`, and `MINER` may be a variant such as `mask[KEEP=5]`."""
        choices = [_choice(each) for each in given]
        found = self._with_compressors([self._unnamed(each) for each in choices])
        miners = []
        for choice, miner in zip(choices, found, strict=True):
            variant = self._sweeper.variant(miner, choice.constants)
            if choice.arm:
                variant = evolve(variant, name=choice.arm, variant_of=None)
            miners.append(variant)
        return miners

    def _base(self, choice: _Choice) -> str:
        """A variant is printed without its file's suffix, and may be given back that way."""
        if not choice.constants or user_path(choice.miner).exists():
            return choice.miner
        suffixes = [suffix for each in self._by_preference() for suffix in suffixes_of(each)]
        files = [
            choice.miner + each for each in suffixes if user_path(choice.miner + each).is_file()
        ]
        if files and choice.miner in self._named:
            raise UsageError(
                f"{choice.miner}[...] could mean {files[0]} or the installed miner of that name.",
                remedy=f"Write {files[0]}[...] for your file, or {choice.miner} with "
                f"{options.SET.flag} for the installed miner.",
            )
        return files[0] if files else choice.miner

    def _with_compressors(self, miners: Sequence[Miner]) -> list[Miner]:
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

    def _unnamed(self, choice: _Choice) -> Miner:
        given = self._base(choice)
        if not given:
            raise UsageError("A miner's path or name is empty.")
        path = user_path(given)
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
        if choice.constants:
            raise UsageError(
                f"There is no miner {given} in this folder, and none is installed.",
                remedy="If its file is elsewhere, write the file's path before the brackets.",
            )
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
    for_one: dict[str | None, dict[str, str]] = {}
    for text in settings[options.MINER_ENV]:
        arm, assignment = split_arm(text)
        name, value = read_variable(assignment, flag, settings)
        if holds_key(value, settings) or assignment in options.API_KEY.env:
            raise UsageError(
                f"{flag} {name} holds your model's key, which is never given to miners."
            )
        if not miners:
            raise UsageError(f"{flag} {name} is set for miners, but no arm has one.")
        if arm is None:
            for_all[name] = value
        elif any(answers_to(each, arm) for each in miners):
            for_one.setdefault(arm, {})[name] = value
        else:
            raise UsageError(
                f"{flag} {arm}:{name} names no arm with a miner. "
                f"The arms with a miner are: {', '.join(names)}."
            )

    def variables_of(miner: Miner) -> dict[str, str]:
        own = for_one.get(miner.variant_of, {}) | for_one.get(miner.name, {})
        return {**for_all, **miner.variables, **own}

    return [evolve(each, variables=variables_of(each)) for each in miners]


def _choice(given: str) -> _Choice:
    """A path that exists is taken whole, even with a `=` or brackets in it."""
    name, _, rest = given.partition("=")
    has_name = "=" in split_variant(given)[0]
    if not has_name or "/" in name or os.path.lexists(user_path(given)):
        return _with_constants(None, given)
    if not _ARM_NAME.fullmatch(name):
        raise UsageError(
            f"{given} is not a file, and {name!r} cannot name an arm.",
            remedy="Use up to 100 letters, digits and `_`, with `-` and `.` after the first.",
        )
    if not rest:
        raise UsageError(f"{given} names an arm but no miner. Give {name}=PATH.")
    return _with_constants(name, rest)


def _with_constants(arm: str | None, given: str) -> _Choice:
    miner, brackets = split_variant(given)
    if not brackets or os.path.lexists(user_path(given)):
        return _Choice(arm, given, {})
    return _Choice(arm, miner, read_constants(brackets))


def _hides(path: Path, named: NamedMiner) -> bool:
    """The user's own code of that name wins. Any other folder, such as a run's, does not."""
    return path.is_file() or any(path.glob(f"*{named.path.suffix}"))


def _of_file(name: str, path: Path) -> Miner:
    try:
        return Miner(name, path.read_bytes(), str(path.absolute()), suffix=path.suffix)
    except OSError as error:
        raise UsageError(f"The miner {path} cannot be read: {error.strerror}.") from None
