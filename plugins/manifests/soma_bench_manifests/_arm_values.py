"""The options that hold for one target: its own, over the flags, over the manifest's defaults."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from soma_bench import Mount, Option, Registry, Role, Settings, UsageError, options
from soma_bench.files import Problems
from soma_bench.variables import split_arm
from soma_bench_manifests._entries import Target, as_path
from soma_bench_manifests._manifest import Manifest
from soma_bench_manifests._options import PER_TARGET
from soma_bench_manifests._values import OBJECTS, Values, as_flag, named

_PROGRAMS = "/opt/soma/added/bin"
_OF_ONE_MODEL: options.Group = (options.PRICES, options.CONTEXT_WINDOW, options.PROVIDER)


def offered_to(target: Target, registry: Registry) -> list[Option[Any]]:
    """Those that its `options` may name."""
    offered = [*PER_TARGET, *of_compressors(registry)]
    if target.backend:
        offered += registry.backends[target.backend].options
    return offered + [option for each in registry.translations for option in each.options]


def of_compressors(registry: Registry) -> list[Option[Any]]:
    """Those that have an effect only with a miner or a proxy."""
    cores = [each for each in options.ALL if each.role is Role.COMPRESSION]
    plugins = [option for each in registry.compressors for option in each.options]
    return [options.MINER_ENV, *cores, *plugins]


def own_values(
    target: Target, offered: Sequence[Option[Any]], folder: Path, flags: Settings
) -> Values:
    """What its entry gives. Each is checked now, so that a fault names the target."""
    problems, values = Problems(), Values()
    for name, value in target.options.items():
        with problems.collecting():
            option = named(name, offered)
            values[option] = as_flag(option, value, folder)
    problems.raise_if_any()
    if target.model:
        values[options.MODEL] = target.model
    if target.api_key_env:
        values[options.API_KEY] = _key_in(target.api_key_env, values, flags)
    # A command's mounts at their own paths are a part of that command.
    mounts = [each for each in target.mounts if not (target.command and is_in_place(each))]
    mounts += [_program(name, folder) for name in target.programs]
    if mounts:
        listed = [f"{mount.source}:{mount.target}" for mount in mounts]
        values[options.AGENT_MOUNT] = [*(values.get(options.AGENT_MOUNT) or ()), *listed]
    return values


def is_in_place(mount: Mount) -> bool:
    """Whether the agent finds it at its own path."""
    return mount.target == str(mount.source)


def shared_values(manifest: Manifest, registry: Registry, flags: Settings) -> Values:
    """The manifest's `defaults`, with the flags on top."""
    offered = offered_to(manifest.defaults, registry)
    for name in {target.backend for target in manifest.targets}:
        if name and name in registry.backends:
            offered += registry.backends[name].options
    values = own_values(manifest.defaults, offered, manifest.folder, flags)
    given = (each for each in values if flags.origin(each) == each.flag)
    return layered(values, {each: flags.values[each.name] for each in given})


def miner_env_by_target(manifest: Manifest, flags: Settings) -> dict[str, list[str]]:
    """What `--miner-env` gives each target with a miner or proxy, with its own values last."""
    names = [target.name for target in manifest.targets if target.miner or target.proxy]
    given = [split_arm(text) for text in flags[options.MINER_ENV]]
    for arm, _ in given:
        if not names:
            raise UsageError(f"{options.MINER_ENV.flag} is for miners, and no arm has one.")
        if arm not in (None, *names):
            raise UsageError(
                f"{options.MINER_ENV.flag} {arm}: names no arm with a miner. "
                f"The arms with a miner are: {', '.join(names)}."
            )
    for_all = [text for arm, text in given if arm is None]
    return {name: for_all + [text for arm, text in given if arm == name] for name in names}


def keys_of_arms(manifest: Manifest, flags: Settings) -> list[str]:
    """Those that `api_key_env` names anywhere in the manifest."""
    variables = (target.api_key_env for target in (manifest.defaults, *manifest.targets))
    keys = (flags.environment.get(name, "").strip() for name in variables if name)
    return list(filter(None, keys))


def layered(below: Values, above: Values) -> Values:
    """Mounts, variables, headers and the keys of objects add up. Anything else is replaced."""
    values = below | above
    for option in below.keys() & above.keys():
        if not (below[option] and above[option]):
            continue
        if option in OBJECTS:
            values[option] = _joined_objects(option, below[option], above[option])
        elif option.role is Role.MOUNT or option.passes_secrets:
            values[option] = [*below[option], *above[option]]
    return values


def of_another_model(model: str | None, models: Iterable[str | None], shared: Settings) -> Values:
    """Takes back what was given for the run's own model, where the targets have several."""
    distinct = set(models)
    if len(distinct) == 1 or model == shared[options.MODEL]:
        return {}
    given = [option for option in _OF_ONE_MODEL if shared.origin(option)]
    if given and shared[options.MODEL] not in distinct:
        raise UsageError(
            f"{given[0].flag} is for one model, and the targets have several. Give each its own "
            "`prices`, `context_window` and `host`."
        )
    return dict.fromkeys(given)


def _joined_objects(option: Option[Any], *texts: str) -> str:
    joined: dict[str, Any] = {}
    for text in texts:
        try:
            value = json.loads(text)
            joined |= value.get("mcpServers", value) if option is options.MCP_SERVERS else value
        except (ValueError, TypeError, AttributeError):
            return text  # the runner says what is wrong with it
    return json.dumps(joined)


def _key_in(variable: str, values: Values, flags: Settings) -> str:
    if not values.get(options.BASE_URL):
        raise UsageError("api_key_env is the key of a `base_url`, so give that beside it.")
    if key := flags.environment.get(variable, "").strip():
        return key
    # It is not quoted, in case it is the key itself.
    raise UsageError("api_key_env must be the name of a variable that is set, or is in .env.")


def _program(name: str, folder: Path) -> Mount:
    """Beside the manifest, or else on the user's PATH."""
    path = folder / as_path(name)
    if not path.exists() and "/" not in name:
        path = Path(shutil.which(name) or path)
    if not shutil.which(path):
        raise UsageError(f"programs: {path} is missing or not executable.")
    return Mount(path.resolve(), f"{_PROGRAMS}/{path.name}")
