"""What makes an arm the same as before, so that unlike results are never mixed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model import older_formats
from soma_bench._model.capabilities import (
    DescribesMiners,
    MinerInputs,
    own_compressor,
)
from soma_bench._model.miner_services import ServiceUse
from soma_bench._model.option import Option, flag_of
from soma_bench._model.protocols import Backend, Compressor
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm, Attempt, Miner
from soma_bench._proxy.upstream import read_header
from soma_bench._registry import Registry
from soma_bench._run.additions import describe_additions
from soma_bench._run.extra_body import check_extra_body
from soma_bench._run.model_choice import check_cost_limits, check_miners_model, upstream_of
from soma_bench._run.translation_choice import translation_of
from soma_bench._stored.record import ArmRecord, MinerRecord
from soma_bench.miner_services import require_offered
from soma_bench.redaction import fingerprint, is_secret, passed_values

_FOR_REQUESTS: options.Group = (
    options.PRICES,
    options.API_VERSION,
    options.EFFORT,
    options.EXTRA_BODY,
    options.CONTEXT_WINDOW,
)
_NEW_ARM = "under another name, as in --miner NAME=PATH, it runs as a new arm"


def describe_arm(
    registry: Registry, settings: Settings, attempts: Sequence[Attempt], graders: Sequence[str]
) -> ArmRecord:
    """Check that these attempts of one arm can run, and record all that decides their results."""
    arm = attempts[0].arm
    runs_headers = settings[options.HEADER]
    settings = settings.replace(**arm.options)
    sandbox = registry.sandboxes.chosen(settings)
    online = bool(settings[options.AGENT_NETWORK])  # no answer gives no network
    settings = settings.override({options.SANDBOX: sandbox.name, options.AGENT_NETWORK: online})
    relevant: list[Option[Any]] = [options.SANDBOX, *sandbox.options]
    repetitions = max(attempt.repetition for attempt in attempts)
    record = ArmRecord(backend=arm.backend, repetitions=repetitions)
    if arm.under_test is not None:
        record = evolve(record, under_test=dict(arm.under_test))

    if any(attempt.patch is None for attempt in attempts):
        record = _with_agent(record, arm, registry, settings)
        record = evolve(
            record, additions=describe_additions(registry.backends[arm.backend], settings)
        )
        relevant += [*options.FOR_BUDGETS, options.AGENT_NETWORK]
        relevant += registry.backends[arm.backend].options
    if record.model:
        relevant += _FOR_REQUESTS
        record = evolve(record, headers=_header_hashes(settings, runs_headers))
    if record.translation:
        relevant += registry.translations[record.translation].options
    if arm.miner:
        compressor = registry.compressor_of(arm.miner, settings)
        settings = settings.override({options.COMPRESSOR: compressor.name})
        miner, services = _describe_miner(arm.miner, compressor, settings)
        record = evolve(record, miner=miner)
        relevant += _for_services(arm.miner, services, settings) if record.model else ()
        relevant += [options.COMPRESSOR, options.PROTECT, options.ON_MINER_ERROR, options.SERVICES]
        relevant += [options.MINER_VIEW, *compressor.options]
    if graders:
        of_graders = [option for name in graders for option in registry.graders[name].options]
        record = evolve(record, grading=_values(settings, [*options.FOR_GRADING, *of_graders]))
    return evolve(
        record, settings=_values(settings, relevant), variables=_hashes(settings, relevant)
    )


def arm_changes(old: ArmRecord, new: ArmRecord, *, has_verdict: bool) -> Iterator[str]:
    """Each difference in words. Grading may change until the arm has a verdict."""
    yield from _change("the backend", old.backend, new.backend)
    yield from _change("the model", old.model, new.model)
    yield from _change("the translation", old.translation, new.translation)
    # The first release recorded only the host's name.
    if old.endpoint_url and old.endpoint == new.endpoint:
        yield from _change("the endpoint", old.endpoint_url, new.endpoint_url)
    else:
        yield from _change("the endpoint", old.endpoint, new.endpoint)
    for name in old.variables.keys() & new.variables.keys():
        if old.variables[name] != new.variables[name]:
            yield f"the value of {name} has changed"
    for option in sorted(old.additions.keys() | new.additions.keys()):
        for name in _differing(old.additions.get(option, {}), new.additions.get(option, {})):
            yield f"{flag_of(option)} {name} is not as it was"
    for name in _differing(old.headers, new.headers):
        yield f"the header {name} is not as it was"
    yield from _miner_changes(old.miner, new.miner)
    for name in sorted(old.agent.keys() | new.agent.keys()):
        yield from _change(f"the agent's {name}", old.agent.get(name), new.agent.get(name))
    yield from _flag_changes(old.settings, new.settings)
    if has_verdict:
        yield from _flag_changes(old.grading, new.grading)


def describe_miner(miner: Miner, registry: Registry, settings: Settings) -> MinerRecord:
    """The hashes of its source, and of the files and variables that it depends on."""
    record, _ = _describe_miner(miner, registry.compressor_of(miner, settings), settings)
    return record


def is_same_code(old: MinerRecord, new: MinerRecord) -> bool:
    """Whether the source and files are the same, whatever variables each is given."""
    return old.sha256 == new.sha256 and not _differing(old.files, new.files)


def as_stored(value: Mapping[str, Any]) -> dict[str, Any]:
    """As it will read back from `run.json`, with lists for tuples and text for paths."""
    plain: dict[str, Any] = json.loads(json.dumps(dict(value), default=str))
    return plain


def _with_agent(record: ArmRecord, arm: Arm, registry: Registry, settings: Settings) -> ArmRecord:
    translation = None
    if upstream := upstream_of(registry, settings, arm):
        check_cost_limits(settings, upstream)
        translation = translation_of(registry, settings, arm)
        record = evolve(
            record,
            model=upstream.model,
            endpoint=upstream.address,
            endpoint_url=upstream.base_url,
            host=upstream.chosen_host,
            cache_marks=upstream.adds_cache_marks,
            translation=translation.name if translation else None,
        )
    backend = registry.backends[arm.backend]
    agent, own = as_stored(backend.describe(settings)), own_compressor(backend, settings)
    if own is None and older_formats.own_compressor_in(agent):  # it would pass for a baseline
        raise UsageError(
            f"The {backend.name} backend describes a compressor of its own, but does not declare "
            "it. Upgrade its plugin, which needs the method `own_compressor`."
        )
    if upstream:
        check_extra_body(upstream, backend, settings, translation)
    if arm.miner:
        _check_miner_can_work(backend, settings)
    return evolve(record, agent=agent, own_compressor=own.name if own else None)


def _check_miner_can_work(backend: Backend, settings: Settings) -> None:
    if own := own_compressor(backend, settings):
        switches = " and ".join(option.flag for option in own.off)
        raise UsageError(
            f"Both a miner and the agent's plugin {own.name} would compress the same "
            f"messages, and neither could be measured. Drop --miner, or add {switches}."
        )


def _for_services(miner: Miner, services: ServiceUse, settings: Settings) -> options.Group:
    """Check that the miner will get the services that it needs, and give their options."""
    if not settings[options.SERVICES]:
        return ()
    require_offered(miner.origin, services.needed, settings)
    if not services.may_call_model:
        return ()
    check_miners_model(settings)
    return options.FOR_MINER_MODEL if settings[options.MINER_MODEL] else (options.MINER_MODEL,)


def _describe_miner(
    miner: Miner, compressor: Compressor, settings: Settings
) -> tuple[MinerRecord, ServiceUse]:
    sha256 = hashlib.sha256(miner.source).hexdigest()
    inputs = MinerInputs()
    if isinstance(compressor, DescribesMiners):
        inputs = compressor.describe(miner, settings)
    files = {name: hashlib.sha256(content).hexdigest() for name, content in miner.files.items()}
    variables = {name: fingerprint(name, value) for name, value in miner.variables.items()}
    record = MinerRecord(
        name=miner.name,
        sha256=sha256,
        path=miner.origin,
        files={**inputs.files, **files},
        variables={**inputs.variables, **variables},
    )
    return record, inputs.services


def _values(settings: Settings, chosen: Iterable[Option[Any]]) -> dict[str, Any]:
    values = {}
    for option in chosen:
        value = settings[option]  # read in any case, so that a bad one is refused now
        if option.passes_secrets:
            value = list(passed_values(option, settings))
        if option.affects_results and not option.secret:
            values[option.name] = value
    return as_stored(values)


def _hashes(settings: Settings, chosen: Iterable[Option[Any]]) -> dict[str, str]:
    return {
        name: fingerprint(name, value)
        for option in chosen
        if option.passes_secrets
        for name, value in passed_values(option, settings).items()
    }


def _header_hashes(settings: Settings, of_the_run: Collection[str]) -> dict[str, str]:
    """Of betas and the arm's own. The rest, like any credential, only say who is calling."""
    hashes = {}
    for text in settings[options.HEADER]:
        name, value = read_header(text)
        is_own = text not in of_the_run and not is_secret(name.replace("-", "_"), value)
        if is_own or name.endswith("-beta"):
            hashes[name] = fingerprint(name, value)
    return hashes


def _change(label: str, old: object, new: object) -> Iterator[str]:
    if old != new:
        yield f"{label} was {old!r} and is now {new!r}"


def _flag_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """An option that only one side knows belongs to another release or another grader."""
    for name in sorted(old.keys() & new.keys()):
        yield from _change(flag_of(name), old[name], new[name])


def _miner_changes(old: MinerRecord | None, new: MinerRecord | None) -> Iterator[str]:
    if old is None and new is None:
        return
    if old is None or new is None or old.sha256 != new.sha256:
        yield f"the miner's source has changed ({_NEW_ARM})"
        return
    for name in _differing(old.files, new.files):
        if name in (old.files or {}):
            yield f"the miner's file {name} has changed ({_NEW_ARM})"
        else:
            yield f"the miner did not have the file {name}, and now would (take it away to resume)"
    for name in _differing(old.variables, new.variables):
        if name in (old.variables or {}):
            yield f"the miner's variable {name} has changed ({_NEW_ARM})"
        else:
            yield f"the miner was not passed {name}, and now would be (unset it to resume)"


def _differing(old: Mapping[str, str] | None, new: Mapping[str, str] | None) -> list[str]:
    if old is None or new is None:  # it was not recorded
        return []
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
