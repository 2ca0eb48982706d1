"""`--set`: from miners to their variants, one for each combination of values."""

from __future__ import annotations

import difflib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, frozen

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import SetsConstants
from soma_bench._model.protocols import Compressor
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Miner
from soma_bench.variables import holds_key, split_arm
from soma_bench.variants import split_values, variant_name

MOST_VARIANTS = 128
_FLAG = options.SET.flag


@frozen
class _Sweep:
    """One value of `--set`."""

    arm: str | None
    constant: str
    values: Sequence[str]


@frozen
class Sweeper:
    """Makes variants, with the help of each miner's compressor."""

    compressor_of: Callable[[Miner], Compressor]
    settings: Settings

    def variant(self, miner: Miner, constants: Mapping[str, str]) -> Miner:
        """The miner with these values, which its name then shows."""
        if not constants:
            return miner
        compressor = self.compressor_of(miner)
        for name, value in constants.items():
            if holds_key(value, self.settings):
                raise UsageError(f"{name} holds your model's key, which is never given to miners.")
            if name not in self._constants_of(miner):
                raise self._unknown(name, [miner])
        assert isinstance(compressor, SetsConstants)
        base, constants_so_far = miner.variant_of or miner.name, {**miner.constants, **constants}
        return evolve(
            compressor.with_constants(miner, constants),
            name=variant_name(base, constants_so_far),
            variant_of=base,
            constants=constants_so_far,
        )

    def sweep(self, miners: Sequence[Miner]) -> list[Miner]:
        """Each miner's variants in its place. One with none of the constants stays as it is."""
        sweeps = [_read(text) for text in self.settings[options.SET]]
        for sweep in sweeps:
            self._check(sweep, miners)
        grids = [self._grid(miner, sweeps) for miner in miners]
        count = sum(math.prod(map(len, grid.values())) for grid in grids if grid)
        if count > MOST_VARIANTS:
            raise UsageError(
                f"{_FLAG} would make {count:,} variants, and the limit is {MOST_VARIANTS}.",
                remedy="Give fewer values, or sweep one constant at a time.",
            )
        pairs = zip(miners, grids, strict=True)
        return [variant for miner, grid in pairs for variant in self._variants(miner, grid)]

    def _check(self, sweep: _Sweep, miners: Sequence[Miner]) -> None:
        """It must have an effect on some miner."""
        if not miners:
            raise UsageError(f"{_FLAG} {sweep.constant} is for miners, but no arm has one.")
        meant = [each for each in miners if sweep.arm is None or answers_to(each, sweep.arm)]
        if not meant:
            raise UsageError(
                f"{_FLAG} {sweep.arm}:{sweep.constant} names no arm with a miner. "
                f"The arms with a miner are: {', '.join(each.name for each in miners)}."
            )
        having = [each for each in meant if sweep.constant in self._constants_of(each)]
        if not having:
            raise self._unknown(sweep.constant, meant)
        if all(sweep.constant in each.constants for each in having):
            raise UsageError(
                f"{_FLAG} {sweep.constant} has no effect, since the brackets of {having[0].name} "
                "give it a value. Keep one of the two."
            )

    def _grid(self, miner: Miner, sweeps: Sequence[_Sweep]) -> dict[str, list[str]]:
        """The values of each constant. Those for a single miner beat those for all."""
        grid = {}
        for name in dict.fromkeys(each.constant for each in sweeps):
            given = [each for each in sweeps if each.constant == name]
            own = [each for each in given if each.arm and answers_to(miner, each.arm)]
            chosen = own or [each for each in given if each.arm is None]
            if chosen and name in self._constants_of(miner) and name not in miner.constants:
                grid[name] = list(dict.fromkeys(value for each in chosen for value in each.values))
        return grid

    def _variants(self, miner: Miner, grid: Mapping[str, Sequence[str]]) -> list[Miner]:
        """Two spellings of one value, such as 1 and 1.0, make one variant."""
        by_content: dict[object, Miner] = {}
        for values in itertools.product(*grid.values()):
            variant = self.variant(miner, dict(zip(grid, values, strict=True)))
            by_content.setdefault((variant.source, *variant.files.values()), variant)
        return list(by_content.values())

    def _constants_of(self, miner: Miner) -> Sequence[str]:
        compressor = self.compressor_of(miner)
        return compressor.constants(miner) if isinstance(compressor, SetsConstants) else ()

    def _unknown(self, name: str, miners: Sequence[Miner]) -> UsageError:
        known = {each.upper(): each for miner in miners for each in self._constants_of(miner)}
        near = difflib.get_close_matches(name.upper(), known, n=1)
        near += [each for each in known if name.upper() in each]
        guess = f" Did you mean {known[near[0]]}?" if near else ""
        return UsageError(
            f"There is no constant {name} to set.{guess}",
            remedy="\n".join(map(self._what_it_has, miners)),
        )

    def _what_it_has(self, miner: Miner) -> str:
        compressor = self.compressor_of(miner)
        if not isinstance(compressor, SetsConstants):
            return f"{miner.name} is run by {compressor.name}, which cannot set constants."
        names = ", ".join(compressor.constants(miner)) or "none"
        return f"The constants that {miner.name} assigns at its top level are: {names}."


def answers_to(miner: Miner, arm: str) -> bool:
    """Whether a flag for the arm of this name is meant for the miner."""
    return arm in (miner.name, miner.variant_of)


def _read(text: str) -> _Sweep:
    arm, assignment = split_arm(text)
    name, equals, listed = assignment.partition("=")
    if not equals or not name.strip():
        raise UsageError(f"{_FLAG} takes NAME=VALUE or NAME=V1,V2, and was given {text!r}.")
    values = split_values(listed)
    if len(values) > 1 and "" in values:
        raise UsageError(
            f"{_FLAG} {text} has an empty value.",
            remedy='Remove the extra comma, or write "" for an empty string.',
        )
    return _Sweep(arm, name.strip(), values)
