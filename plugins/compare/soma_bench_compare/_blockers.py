"""What must be put right before the arms may be compared, and what a reader should know."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from soma_bench import Result
from soma_bench.scores import is_scored
from soma_bench_compare._figures import count, host_shares
from soma_bench_compare._records import Blocker, Row
from soma_bench_compare._sides import Side
from soma_bench_compare._spend import Compared

ABOUT_WHOLE_ARMS = (
    "single_arm",
    "different_models",
    "different_agents",
    "different_settings",
    "different_providers",
)
MOST_ESTIMATED = 0.05
"""The share of an arm's weighted tokens that may be an estimate."""
_MOST_CALLS_ELSEWHERE = 0.1
"""The share of an arm's calls that may have gone to other hosts than the baseline's did."""
_UNDER_TEST = ("miner", "plugin", "compress", "protect")
"""Settings with these words in their names are what a comparison varies on purpose."""


def blockers(
    sides: Sequence[Side], baselines: Mapping[Side, Side], *, product_trial: bool
) -> Iterator[Blocker]:
    if len(sides) < 2:
        message = "There is one arm. Add --baseline or another --miner, or name a second run."
        yield _about_arms("single_arm", message, sides)
    if not product_trial:
        yield from _unlike_setups(sides, baselines)
        yield from _unlike_hosts(baselines)
    yield from _unlike_tasks(sides)
    for code, message, applies in _ROW_CHECKS:
        rows = [_row(side, r) for side in sides for r in side.results if applies(side, r)]
        yield from _about_rows(code, message, rows)
    yield from _about_rows(
        "unknown_usage",
        f"with unknown usage, which is not free and is over {MOST_ESTIMATED:.0%} of the arm's "
        "weighted tokens or cannot be estimated. Run those again with --redo unknown-usage.",
        [_row(side, result) for side in sides for result in _too_uncertain(side)],
    )


def _unlike_setups(sides: Sequence[Side], baselines: Mapping[Side, Side]) -> Iterator[Blocker]:
    remedy = "Use --product-trial if that is what you compare."
    if len({model for side in sides for model in side.models}) > 1 or len(_providers(sides)) > 1:
        used = "; ".join(
            f"{side.name}: {' '.join([*_providers([side]), *side.models]) or 'none'}"
            for side in sides
        )
        yield _about_arms("different_models", f"The models differ ({used}). {remedy}", sides)
    for side, baseline in baselines.items():
        # The targets of a manifest are meant to differ in all but the model.
        if any(_target(result) for result in side.results):
            continue
        pair = [baseline, side]
        agents = [f"{each.backend} {_version(each)}".strip() for each in pair]
        if side.backend != baseline.backend:
            if side.miner != baseline.miner:
                message = f"Both the agent ({' and '.join(agents)}) and the miner differ. {remedy}"
                yield _about_arms("different_agents", message, pair)
        elif all(map(_version, pair)) and agents[0] != agents[1]:
            message = f"The agent's version differs: {' and '.join(agents)}. {remedy}"
            yield _about_arms("different_agents", message, pair)
        elif _setups(side) and _setups(baseline) and _setups(side) != _setups(baseline):
            message = (
                f"{baseline.name} and {side.name} are from releases of SOMA Bench that set "
                f"{side.backend} up differently. Run both in a new folder. {remedy}"
            )
            yield _about_arms("different_agents", message, pair)
        if _only_one_got_cache_marks(baseline, side):
            message = f"Only one of {baseline.name} and {side.name} was given cache marks. {remedy}"
            yield _about_arms("different_settings", message, pair)
        before, after = map(_settings, pair)
        if differing := [
            f"{name} ({before[name]!r} and {after[name]!r})"
            for name in before
            if after.get(name, before[name]) != before[name]
            and not any(word in name for word in _UNDER_TEST)
        ]:
            message = f"{baseline.name} and {side.name} differ in {', '.join(differing)}. {remedy}"
            yield _about_arms("different_settings", message, pair)


def _only_one_got_cache_marks(one: Side, other: Side) -> bool:
    """The proxy adds none where an agent sends its own, so the calls decide."""
    same_setting = bool(one.record.get("cache_marks")) == bool(other.record.get("cache_marks"))
    if same_setting and _repairs(one) == _repairs(other):
        return False
    marked = [
        any(call.has_cache_marks for calls in side.calls for call in calls) for side in (one, other)
    ]
    return one.models == other.models and marked[0] != marked[1]


def _repairs(side: Side) -> set[str]:
    return {each for result in side.results for each in result.metadata.get("request_repairs", ())}


def _setups(side: Side) -> set[object]:
    return {result.agent_setup for result in side.results if result.usage.calls}


def _unlike_hosts(baselines: Mapping[Side, Side]) -> Iterator[Blocker]:
    for side, baseline in baselines.items():
        if not (side.hosts and baseline.hosts) or side.models != baseline.models:
            continue
        alike = sum(min(share, baseline.hosts.get(host, 0)) for host, share in side.hosts.items())
        if 1 - alike > _MOST_CALLS_ELSEWHERE:
            pair = [baseline, side]
            served = "; ".join(f"{each.name}: {host_shares(each.hosts)}" for each in pair)
            message = (
                f"Different hosts served the arms ({served}), and hosts differ in price and "
                "quality. Run them with one --provider, or use --product-trial."
            )
            yield _about_arms("different_providers", message, pair)


def _unlike_tasks(sides: Sequence[Side]) -> Iterator[Blocker]:
    wanted: dict[str, int] = defaultdict(int)
    hashes, files, images = defaultdict(set), defaultdict(set), defaultdict(set)
    for side in sides:
        for task, repetitions in side.planned.items():
            wanted[task] = max(wanted[task], repetitions)
        for result in side.results:
            if result.task_sha256:
                hashes[result.benchmark_id].add(result.task_sha256)
            if digest := result.metadata.get("task_files_sha256"):
                files[result.benchmark_id].add(digest)
            for name, image in _named_images(result).items():
                images[result.benchmark_id, name].add(image)
    absent: list[Row] = []
    missing: list[Row] = []
    changed, rebuilt, twice = [], [], []
    for side in sides:
        have = Counter((result.benchmark_id, result.repetition) for result in side.results)
        twice += [Row(side.name, *key) for key, rows in have.items() if rows > 1]
        for task, repetitions in wanted.items():
            rows = [Row(side.name, task, n) for n in range(1, repetitions + 1)]
            gaps = [row for row in rows if (task, row.repetition) not in have]
            (missing if task in side.planned else absent).extend(gaps)
        for result in side.results:
            task = result.benchmark_id
            if len(hashes[task]) > 1 or len(files[task]) > 1:
                changed.append(_row(side, result))
            if any(len(images[task, name]) > 1 for name in _named_images(result)):
                rebuilt.append(_row(side, result))
    yield from _about_rows(
        "different_tasks", "on tasks that only another arm was given. Run the same tasks.", absent
    )
    yield from _about_rows(
        "missing_attempts", "not run yet. Resume, with the same --repetitions for all.", missing
    )
    yield from _about_rows("duplicate_attempts", "with several rows. Keep one of each.", twice)
    yield from _about_rows(
        "changed_tasks", "on tasks whose content differs under one id. Run those again.", changed
    )
    yield from _about_rows(
        "different_images", "in images that differ under one name. Run those again.", rebuilt
    )


def _named_images(result: Result) -> dict[str, str]:
    """One that we built is named after its recipe, and has another id on each machine."""
    images = result.images.items()
    return {name: id_ for name, id_ in images if id_ and not name.startswith("soma-bench-build:")}


def _too_uncertain(side: Side) -> Iterator[Result]:
    attempts = [attempt for task in side.spending.values() for attempt in task]
    total = sum((compared for _, compared in attempts if compared), Compared())
    for result, compared in attempts:
        if _target(result).get("self_reported"):  # such a target gives a cost, and no tokens
            if result.usage.cost is None:
                yield result
        elif compared is None or (compared.estimated and total.estimated_share > MOST_ESTIMATED):
            yield result


def _infrastructure(side: Side, result: Result) -> bool:
    if result.set_aside_for == "infrastructure":
        return True
    return result.evaluation.status == "error" and result.solved is None  # in the oldest rows


def _ungraded(side: Side, result: Result) -> bool:
    explained = _infrastructure(side, result) or result.set_aside_for
    return result.solved is None and not explained and not is_scored(result)


def _miner_never_ran(side: Side, result: Result) -> bool:
    unmeasured = not side.record  # older results say that a miner was on, but not what it did
    failed_first = result.failure is not None and not result.usage.calls
    if side.miner is None or unmeasured or failed_first or not result.ran_its_course:
        return False
    return result.compression.calls == 0


def _miner_bypassed(side: Side, result: Result) -> bool:
    charged = result.failure is not None and result.failure.kind == "miner"
    # The first release counted an agent's own summaries as skipped by the agent's plugin.
    has_plugin = bool((side.record.get("agent") or {}).get("plugin"))
    skipped = result.compression.skipped and not has_plugin
    return bool(skipped or (result.compression.failed and not charged))


_ROW_CHECKS: list[tuple[str, str, Callable[[Side, Result], bool]]] = [
    (
        "infrastructure_errors",
        "hit an infrastructure fault, which is no verdict. Resume the run.",
        _infrastructure,
    ),
    (
        "run_budget",
        "stopped by the whole run's --max-cost. Raise it and resume.",
        lambda side, result: result.set_aside_for == "run_budget",
    ),
    ("ungraded", "without a verdict. Grade them.", _ungraded),
    ("miner_never_ran", "in which the arm's miner was never called.", _miner_never_ran),
    ("miner_bypassed", "in which requests went out without the miner.", _miner_bypassed),
    (
        "unverified_configuration",
        "in which the target did not report its declared provider and model.",
        lambda side, result: _target(result).get("configuration_verified") is False,
    ),
]


def _target(result: Result) -> dict[str, Any]:
    """What a comparison manifest adds to its rows."""
    target: dict[str, Any] = result.metadata.get("target", {})
    return target


def _providers(sides: Sequence[Side]) -> list[str]:
    named = {_target(result).get("provider") for side in sides for result in side.results}
    return sorted(filter(None, named))


def _settings(side: Side) -> dict[str, Any]:
    endpoint = {"endpoint": side.record["endpoint"]} if side.record.get("endpoint") else {}
    settings = {**side.record.get("settings", {}), **side.record.get("grading", {}), **endpoint}
    if url := side.record.get("endpoint_url"):
        settings["endpoint_url"] = url
    variables = side.record.get("variables", {})
    settings |= {f"the hash of {name}": digest for name, digest in variables.items()}
    # What counts is the window that the agent was told, whether it was given or looked up.
    settings.pop("context_window", None)
    if window := side.record.get("context_window"):
        settings["context_window"] = window
    return settings


def _version(side: Side) -> str:
    return str((side.record.get("agent") or {}).get("version") or "")


def _row(side: Side, result: Result) -> Row:
    return Row(side.name, result.benchmark_id, result.repetition)


def _about_arms(code: str, message: str, sides: Iterable[Side]) -> Blocker:
    involved = list(sides)
    rows = tuple(_row(side, result) for side in involved for result in side.results)
    return Blocker(code, message, tuple(side.name for side in involved), rows)


def _about_rows(code: str, message: str, rows: Sequence[Row]) -> Iterator[Blocker]:
    if rows:
        arms = tuple(dict.fromkeys(row.arm for row in rows))
        yield Blocker(code, f"{count(len(rows), 'attempt')} {message}", arms, tuple(rows))
