"""The blockers about whole arms: they differ in more than the compressor under test."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from soma_bench import ArmRecord, Option, options, terminal
from soma_bench_compare._arms import ArmResults, Baselines
from soma_bench_compare._fallbacks import unlike_counts, unlike_fallbacks
from soma_bench_compare._formats import host_shares
from soma_bench_compare._records import Blocker
from soma_bench_compare._targets import TargetFacts
from soma_bench_compare._under_test import OptionKinds, UnderTest

SINGLE_ARM = "single_arm"
DIFFERENT_MODELS = "different_models"
DIFFERENT_AGENTS = "different_agents"
DIFFERENT_SETTINGS = "different_settings"
DIFFERENT_PROVIDERS = "different_providers"
MISSING_SHARDS = "missing_shards"
CODES = (
    SINGLE_ARM,
    MISSING_SHARDS,
    DIFFERENT_MODELS,
    DIFFERENT_AGENTS,
    DIFFERENT_SETTINGS,
    DIFFERENT_PROVIDERS,
)

_REMEDY = "If you meant to compare that, use --product-trial."
_SHARDS_LISTED = 20
_MOST_CALLS_ELSEWHERE = 0.1
"""The share of an arm's calls that may have gone to other hosts than the baseline's did."""


def setup_blockers(
    arms: Sequence[ArmResults], baselines: Baselines, kinds: OptionKinds, *, product_trial: bool
) -> Iterator[Blocker]:
    """For each difference that is not under test."""
    if len(arms) < 2:
        message = "There is one arm. Add --baseline or another --miner, or name a second run."
        yield _blocker(SINGLE_ARM, message, arms)
    yield from _missing_shards(arms)
    if product_trial:
        return
    meant = {arm: UnderTest.of(baseline, arm, kinds) for arm, baseline in baselines.items()}
    on_one_model = [arm for arm in arms if not (arm in meant and meant[arm].has(options.MODEL))]
    for message in _unlike_models(on_one_model, meant):
        yield _blocker(DIFFERENT_MODELS, f"{message} {_REMEDY}", on_one_model)
    for arm, baseline in baselines.items():
        if meant[arm].is_all_but_the_model:
            continue
        for message in _unlike_agents(baseline, arm, meant[arm]):
            yield _blocker(DIFFERENT_AGENTS, f"{message} {_REMEDY}", [baseline, arm])
        for message in _unlike_settings(baseline, arm, meant[arm]):
            yield _blocker(DIFFERENT_SETTINGS, f"{message} {_REMEDY}", [baseline, arm])
    for arm, baseline in baselines.items():
        if meant[arm].has(options.PROVIDER, options.BASE_URL):
            continue
        for message in _unlike_hosts(baseline, arm):
            yield _blocker(DIFFERENT_PROVIDERS, message, [baseline, arm])


def _blocker(code: str, message: str, arms: Sequence[ArmResults]) -> Blocker:
    rows = tuple(arm.row_of(result) for arm in arms for result in arm.results)
    return Blocker(code, message, tuple(arm.name for arm in arms), rows)


def _missing_shards(arms: Sequence[ArmResults]) -> Iterator[Blocker]:
    missing: dict[ArmResults, list[str]] = {}
    for arm in arms:
        records = [run.setup for run in arm.runs]
        given = set(arm.planned).union(*([*each.tasks, *each.skipped_tasks] for each in records))
        splits = (split for record in records for split in record.splits)
        if shards := [shard for split in splits for shard in split.missing(given)]:
            missing[arm] = shards
    if missing:
        names = list(dict.fromkeys(shard for shards in missing.values() for shard in shards))
        message = (
            f"This is only a part of the suite, without the shard(s) "
            f"{terminal.some(names, _SHARDS_LISTED)}. Join all shards with `soma-bench merge`."
        )
        yield _blocker(MISSING_SHARDS, message, list(missing))


def _unlike_models(
    arms: Sequence[ArmResults], meant: Mapping[ArmResults, UnderTest]
) -> Iterator[str]:
    models = {model for arm in arms for model in arm.models}
    elsewhere = [arm for arm in meant if meant[arm].has(options.BASE_URL, options.PROVIDER)]
    providers = {
        provider for arm in arms if arm not in elsewhere for provider in _declared_providers(arm)
    }
    if len(models) > 1 or len(providers) > 1:
        used = []
        for arm in arms:
            names = " ".join([*_declared_providers(arm), *arm.models])
            used.append(f"{arm.name}: {names or 'none'}")
        yield f"The models differ ({'; '.join(used)})."


def _declared_providers(arm: ArmResults) -> list[str]:
    targets = filter(None, map(TargetFacts.of, arm.results))
    return sorted({facts.provider for facts in targets if facts.provider})


def _unlike_agents(baseline: ArmResults, arm: ArmResults, meant: UnderTest) -> Iterator[str]:
    agents = " and ".join(f"{each.backend} {_version(each)}".strip() for each in (baseline, arm))
    if arm.backend != baseline.backend:
        # Two agents with the same miner, or with none, are a fair comparison of agents.
        if arm.miner != baseline.miner and not meant.has(options.BACKEND):
            yield f"Both the agent ({agents}) and the miner differ."
    elif _known_to_differ(_version(baseline), _version(arm)):
        # Each backend has its own option for it, so this goes by the value.
        if {_version(baseline), _version(arm)}.isdisjoint(meant.declared.values()):
            yield f"The agent's version differs: {agents}."
    elif edited := baseline.setup.edited_programs(arm.setup):
        yield f"{baseline.name} and {arm.name} ran different versions of {terminal.some(edited)}."
    elif _known_to_differ(_agent_setups(baseline), _agent_setups(arm)):
        yield (
            f"{baseline.name} and {arm.name} are from releases of SOMA Bench that set "
            f"{arm.backend} up differently. Run both in a new folder."
        )


def _known_to_differ(one: object, other: object) -> bool:
    return bool(one and other) and one != other


def _version(arm: ArmResults) -> str:
    return str(arm.setup.agent.get("version") or "")


def _agent_setups(arm: ArmResults) -> set[int | None]:
    return {result.agent_setup for result in arm.results if result.usage.calls}


def _unlike_settings(baseline: ArmResults, arm: ArmResults, meant: UnderTest) -> Iterator[str]:
    if not meant.has_other_requests:
        yield from unlike_fallbacks(baseline, arm)
        yield from unlike_counts(baseline, arm)
        if _only_one_got_cache_marks(baseline, arm) and not meant.has(options.CACHE_MARKS):
            yield f"Only one of {baseline.name} and {arm.name} was given cache marks."
    # Where the agents differ, a translation is a part of what is compared.
    must_translate_alike = baseline.backend == arm.backend and not meant.has_translation
    if must_translate_alike and baseline.setup.translation != arm.setup.translation:
        used = " and ".join(each.setup.translation or "none" for each in (baseline, arm))
        yield f"{baseline.name} and {arm.name} differ in the translation of their calls ({used})."
    under_test = meant.settings()
    before, after = (_settings(each.setup, meant.declared) for each in (baseline, arm))
    # A setting that only one has belongs to its own backend or miner, or to another release.
    shared = [name for name in before if name in after and name not in under_test]
    differing = [
        f"{name} ({before[name]!r} and {after[name]!r})"
        for name in shared
        if not baseline.setup.agrees(before[name], arm.setup, after[name])
    ]
    for option in (*options.FOR_AGENTS, options.HEADER):
        ours, theirs = (_hashes_of(option, each.setup) for each in (baseline, arm))
        if ours is None or theirs is None or option.name in under_test:
            continue
        if not baseline.setup.agrees(ours, arm.setup, theirs):
            names = sorted({name for name, _ in ours.items() ^ theirs.items()})
            differing.append(f"{option.name} ({', '.join(names)})")
    if differing:
        yield f"{baseline.name} and {arm.name} differ in {', '.join(differing)}."


def _hashes_of(option: Option[Any], setup: ArmRecord) -> Mapping[str, str] | None:
    """Of what the option adds, by name. None if that was not recorded."""
    return setup.headers if option is options.HEADER else setup.additions.get(option.name, {})


def _settings(setup: ArmRecord, declared: Mapping[str, str]) -> dict[str, Any]:
    """All that two arms must agree in, under the names that a message gives them."""
    settings = setup.settings | setup.grading
    if setup.endpoint:
        settings["endpoint"] = setup.endpoint
    if setup.endpoint_url:
        settings["endpoint_url"] = setup.endpoint_url
    # An option that passes variables on is stored as the list of their names.
    lists = (settings[option] for option in declared if isinstance(settings.get(option), list))
    meant_to_differ = [name for names in lists for name in names]
    for name, digest in setup.variables.items():
        if name not in meant_to_differ:
            settings[f"the hash of {name}"] = digest
    # What counts is the window that the agent was told, whether it was given or looked up.
    settings.pop(options.CONTEXT_WINDOW.name, None)
    if setup.context_window:
        settings[options.CONTEXT_WINDOW.name] = setup.context_window
    return settings


def _only_one_got_cache_marks(one: ArmResults, other: ArmResults) -> bool:
    """The proxy adds none where an agent sends its own, so the calls decide."""
    if one.setup.cache_marks == other.setup.cache_marks and _repairs(one) == _repairs(other):
        return False
    return one.models == other.models and _has_cache_marks(one) != _has_cache_marks(other)


def _repairs(arm: ArmResults) -> set[str]:
    return {repair for result in arm.results for repair in result.request_repairs}


def _has_cache_marks(arm: ArmResults) -> bool:
    return any(call.has_cache_marks for calls in arm.calls for call in calls)


def _unlike_hosts(baseline: ArmResults, arm: ArmResults) -> Iterator[str]:
    if not arm.hosts or not baseline.hosts or arm.models != baseline.models:
        return
    alike = sum(min(share, baseline.hosts.get(host, 0)) for host, share in arm.hosts.items())
    if 1 - alike > _MOST_CALLS_ELSEWHERE:
        served = "; ".join(f"{each.name}: {host_shares(each.hosts)}" for each in (baseline, arm))
        yield (
            f"Different hosts served the arms ({served}), and hosts differ in price and "
            "quality. Run them with one --provider, or use --product-trial."
        )
