"""Recording all that decides an arm's results. `_stored/arm_changes` compares the records."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model import older_formats
from soma_bench._model.capabilities import (
    DescribesMiners,
    MinerInputs,
    is_local,
    own_compressor,
)
from soma_bench._model.miner_services import ServiceUse
from soma_bench._model.option import Option
from soma_bench._model.protocols import Backend, Compressor
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm, Attempt, Miner
from soma_bench._proxy.upstream import read_header
from soma_bench._registry import Registry
from soma_bench._run.additions import describe_additions
from soma_bench._run.extra_body import check_extra_body
from soma_bench._run.model_choice import check_cost_limits, check_miners_model, upstream_of
from soma_bench._run.named_paths import with_paths
from soma_bench._run.translation_choice import translation_of
from soma_bench._stored.places import placeless, with_replaced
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


def describe_arm(
    registry: Registry, settings: Settings, attempts: Sequence[Attempt], graders: Sequence[str]
) -> ArmRecord:
    """Check that these attempts of one arm can run, and record all that decides their results."""
    arm = attempts[0].arm
    of_the_run, settings = settings, settings.replace(**arm.options)
    sandbox = registry.sandboxes.chosen(settings)
    for option in sandbox.options:  # a provider is opened once, with the run's settings
        if option.name in arm.options and settings[option] != of_the_run[option]:
            raise UsageError(
                f"The arm {arm.name} sets {option.name}, but all arms share the {sandbox.name} "
                "sandbox's options. Set it for the whole run."
            )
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
        record = evolve(record, headers=_header_hashes(settings, of_the_run[options.HEADER]))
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
    of_graders = [option for name in graders for option in registry.graders[name].options]
    if graders:
        record = evolve(record, grading=_values(settings, [*options.FOR_GRADING, *of_graders]))
    record = evolve(
        record, settings=_values(settings, relevant), variables=_hashes(settings, relevant)
    )
    return with_paths(record, settings, [*relevant, *of_graders], on_host=is_local(sandbox))


def describe_miner(miner: Miner, registry: Registry, settings: Settings) -> MinerRecord:
    """The hashes of its source, and of the files and variables that it depends on."""
    record, _ = _describe_miner(miner, registry.compressor_of(miner, settings), settings)
    return record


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
        placeless_sha256=_placeless_sha256(miner.source, inputs.files),
        path=miner.origin,
        files={**inputs.files, **files},
        variables={**inputs.variables, **variables},
    )
    return record, inputs.services


def _placeless_sha256(source: bytes, files: Mapping[str, str]) -> str | None:
    text = os.fsdecode(source).strip()
    outside = {name: digest for name, digest in files.items() if name.startswith("/")}
    # A single line is a command. In code, quotes and spaces count.
    by_content = with_replaced(text, outside) if "\n" in text else placeless(text, outside)
    return hashlib.sha256(ascii(by_content).encode()).hexdigest() if by_content != text else None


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
