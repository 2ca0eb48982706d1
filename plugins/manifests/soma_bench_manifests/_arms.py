"""A manifest's targets as arms, for the runner that `run` uses."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import Arm, Miner, Option, Registry, Settings, Translation, UsageError, options
from soma_bench.files import Problems
from soma_bench.variants import split_variant
from soma_bench_command import COMMAND, MOUNT
from soma_bench_manifests import _arm_values, _target_agent
from soma_bench_manifests._arm_values import layered
from soma_bench_manifests._entries import Target, as_path
from soma_bench_manifests._manifest import Manifest
from soma_bench_manifests._options import REVISION
from soma_bench_manifests._placement import Placement
from soma_bench_manifests._under_test import declaring
from soma_bench_manifests._values import Values

_PROXY_OPTION = "miner_proxy"  # of a plugin that need not be installed


class ArmMaker:
    """Makes the arms of one manifest. `warn` is told of what has no effect, if that is no error."""

    def __init__(
        self,
        manifest: Manifest,
        placement: Placement,
        registry: Registry,
        flags: Settings,
        warn: Callable[[str], None],
    ) -> None:
        self._manifest = manifest
        self._placement = placement
        self._registry = registry
        self._miner_env = _arm_values.miner_env_by_target(manifest, flags)
        self._flags = flags = flags.override({options.MINER_ENV: None})
        self._warn = warn
        self._defaults: Values = {}
        problems = Problems()
        with problems.collecting(f"{manifest.path}: defaults"):
            self._defaults = _arm_values.shared_values(manifest, registry, flags)
        problems.raise_if_any()
        self._shared = flags.override(self._defaults)

    def arms(self) -> list[Arm]:
        """One for each target, or a `UsageError` with the faults of them all."""
        problems, made = Problems(), []
        for target in self._manifest.targets:
            with problems.collecting(self._manifest.places[target.name]):
                made.append(self._arm(target))
        problems.raise_if_any()
        arms = [arm for arm, _ in made]
        for option in self._defaults:
            if not any(option.name in arm.options for arm in arms):
                problems.add(f"{self._manifest.path}: defaults", f"no target uses {option.name}.")
        problems.raise_if_any()
        return [declaring(arm, own, arms, self._flags) for arm, own in made]

    def _arm(self, target: Target) -> tuple[Arm, list[Option[Any]]]:
        """With the options that are its own choice."""
        offered = _arm_values.offered_to(target, self._registry)
        own = _arm_values.own_values(target, offered, self._manifest.folder, self._flags)
        values = self._values(target, offered, own)
        values[options.SANDBOX] = self._placement.providers[target.name].name
        chosen = [*own, options.SANDBOX]
        if target.command:
            of_command = self._command_values(target)
            values |= of_command
            _target_agent.agent_of(self._flags.override(values))  # it refuses a key in the command
            # Each must state its model, so a second one may be a slip. --product-trial says not.
            chosen = [each for each in (*chosen, *of_command) if each is not options.MODEL]
        miner = self._miner(target, self._flags.override(values))
        is_metered = self._is_metered(target, self._flags.override(values))
        arm = Arm(
            target.name, target.backend or _target_agent.BACKEND, miner, uses_model=is_metered
        )
        for option, cause in self._without_effect(arm, values):
            if own.get(option) is not None:
                self._refuse(target, f"{option.name} has no effect, since {cause}.")
            else:
                del values[option]
        by_name = {option.name: value for option, value in values.items()}
        return evolve(arm, options=by_name, origin=self._manifest.places[target.name]), chosen

    def _values(self, target: Target, offered: list[Option[Any]], own: Values) -> Values:
        usual_model = self._shared[options.MODEL]
        models = [each.model or usual_model for each in self._manifest.targets]
        usable = [*offered, options.MODEL, options.API_KEY]
        values = {option: value for option, value in self._defaults.items() if option in usable}
        if options.BASE_URL in own:  # the key of the defaults is another endpoint's
            values.pop(options.API_KEY, None)
        if variables := self._miner_env.get(target.name):
            values = layered(values, {options.MINER_ENV: variables})
        given = {each: self._flags.values.get(each.name) for each in own if each not in values}
        values |= _arm_values.of_another_model(target.model or usual_model, models, self._shared)
        return layered(given | values, own)

    def _without_effect(self, arm: Arm, values: Values) -> Iterator[tuple[Option[Any], str]]:
        settings = self._flags.override(values)
        of_compressors = _arm_values.of_compressors(self._registry)
        of_its_own: list[Option[Any]] = []
        if arm.miner:
            of_its_own += self._registry.compressor_of(arm.miner, settings).options
        translations = {o: each for each in self._registry.translations for o in each.options}
        for option in list(values):
            if option.name == _PROXY_OPTION:
                yield option, "a target's proxy is given as `proxy`"
            elif option in of_compressors and not arm.miner:
                yield option, "the target has no miner or proxy"
            elif option in of_compressors and option not in (*of_its_own, *options.ALL):
                yield option, "it belongs to another kind of compressor"
            elif option in options.FOR_MODEL and option is not options.MODEL and not arm.uses_model:
                yield option, "the target's calls do not go through the proxy"
            elif option in translations and not self._may_translate(
                arm, translations[option], settings
            ):
                yield option, "the target's calls are not translated"

    def _may_translate(self, arm: Arm, translation: Translation, settings: Settings) -> bool:
        """With the arm's options or without them, since one may be there to switch it off."""
        backend = self._registry.backends[arm.backend]
        without = settings.override(dict.fromkeys(translation.options))
        return any(translation.translator(backend, each) for each in (settings, without))

    def _refuse(self, target: Target, cause: str) -> None:
        if self._manifest.is_strict:
            raise UsageError(cause)
        self._warn(f"{self._manifest.places[target.name]}: {cause}")

    def _miner(self, target: Target, settings: Settings) -> Miner | None:
        if target.miner:
            (miner,) = self._registry.chosen_miners([self._located(target.miner)], settings)
            return miner
        if not target.proxy:
            return None
        # Its command's paths are relative to the folder that it is named in.
        with contextlib.chdir(self._manifest.folder):
            named = settings.replace(**{_PROXY_OPTION: [f"proxy={target.proxy}"]})
            found = self._registry.chosen_miners([], named)
        if not found:
            raise UsageError("proxy: no installed plugin runs one. Install soma-bench-forwarding.")
        return evolve(found[0], name=target.name, origin=f"the proxy of {target.name}")

    def _located(self, miner: str) -> str:
        """A path beside the manifest, unless it is the name of a registered or installed miner."""
        beside = self._manifest.folder / as_path(miner)
        base, brackets = split_variant(miner)
        if brackets and not os.path.lexists(beside):
            if (
                base not in self._registry.miners
                and (self._manifest.folder / f"{base}.py").is_file()
            ):
                base += ".py"  # a variant is printed without it
            return self._located(base) + brackets
        if miner in self._registry.miners and not beside.is_file():
            return miner
        is_path = beside.exists() or "/" in miner or miner.endswith(".py")
        return str(beside.resolve()) if is_path else miner

    def _is_metered(self, target: Target, settings: Settings) -> bool:
        """Whether its calls go through the proxy. Otherwise it has its own way to its model."""
        if target.backend or target.miner or target.proxy:
            return True
        # Without the user's environment and a network, the proxy is a command's only way.
        has_endpoint = bool(settings[options.API_KEY] or settings[options.KEYLESS])
        is_on_its_own = self._placement.on_host(target) and self._placement.inherits_environment
        return has_endpoint and not is_on_its_own

    def _command_values(self, target: Target) -> Values:
        mounts: list[Path] = []
        if not self._placement.on_host(target):
            in_place = (mount.source for mount in target.mounts if _arm_values.is_in_place(mount))
            mounts = [*_target_agent.scripts_in(target.command), *in_place]
        return {
            COMMAND: shlex.join(target.command),
            MOUNT: [str(path) for path in dict.fromkeys(mounts)],
            REVISION: target.revision,
        }
