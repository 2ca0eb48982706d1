"""The scorecard, and putting it together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from attrs import asdict, frozen

from soma_bench import Registry, Settings, UsageError
from soma_bench_compare import _options
from soma_bench_compare._arms import ArmResults, have_unlike_models, own_baseline, pick_baseline
from soma_bench_compare._attempt_blockers import attempt_blockers
from soma_bench_compare._compared import add_compared
from soma_bench_compare._markdown import markdown
from soma_bench_compare._notes import notes
from soma_bench_compare._paired import compare_all
from soma_bench_compare._ranking import ranking
from soma_bench_compare._recorded import RecordedFigures
from soma_bench_compare._records import ArmSummary, Blocker, Comparison, Place, Requirements
from soma_bench_compare._score.complexity import read_labels
from soma_bench_compare._setup_blockers import DIFFERENT_MODELS, setup_blockers
from soma_bench_compare._stopping import stored, words
from soma_bench_compare._summary import summarise
from soma_bench_compare._under_test import OptionKinds


@frozen(kw_only=True)
class Scorecard:
    """What a comparison of arms came to. Its JSON form has the same names."""

    comparison_kind: Literal["matched_model", "product_trial"]
    comparison_ready: bool
    """There is no blocker. Until then, each verdict is provisional."""
    comparison_blockers: tuple[Blocker, ...]
    scripted: bool
    """Some arm's figures come from a scripted model, and say nothing about a real one."""
    baseline: str
    margin: float
    """The loss in resolve rate that still counts as no worse, as a fraction."""
    arms: Mapping[str, ArmSummary]
    comparisons: Mapping[str, Comparison]
    notes: tuple[str, ...]
    unfinished: bool = False
    """Planned attempts have no result yet. No figure counts them."""
    ranking: tuple[Place, ...] = ()
    """Best first. Empty unless several arms share a baseline."""
    requirements: Requirements | None = None
    """None without `--require`."""
    format_version: int = 1

    def to_json(self) -> dict[str, Any]:
        """Plain JSON, as `soma-bench report --json` prints it."""
        plain: dict[str, Any] = _plain(asdict(self))
        return plain

    def to_markdown(self) -> str:
        """As `soma-bench report --markdown` prints it."""
        return markdown(self)

    def _repr_markdown_(self) -> str:
        return self.to_markdown()  # what a notebook shows


def build(
    gathered: Sequence[ArmResults],
    registry: Registry,
    settings: Settings,
    recorded: RecordedFigures,
) -> Scorecard:
    """The scorecard of these arms. The registry tells which settings belong to a compressor."""
    baseline = pick_baseline(gathered, settings[_options.AGAINST])
    others = [arm for arm in gathered if arm is not baseline]
    arms = [baseline, *others]
    if settings[_options.AGAINST]:
        baselines = dict.fromkeys(others, baseline)
    else:
        baselines = {arm: own_baseline(arm, arms, baseline) for arm in others}
    add_compared(arms, recorded)
    margin = _margin(others or arms, settings)
    watched = stored.watched_comparisons(baselines, margin)

    product_trial = settings[_options.PRODUCT_TRIAL]
    blockers = (
        *setup_blockers(arms, baselines, OptionKinds.of(registry), product_trial=product_trial),
        *attempt_blockers(arms, partial(stored.bears_on_a_verdict, baselines, watched)),
    )
    models_differ = any(blocker.code == DIFFERENT_MODELS for blocker in blockers)
    models_differ |= any(have_unlike_models(*pair) for pair in baselines.items())
    version = settings[_options.SCORE_VERSION]
    comparisons = compare_all(baselines, watched, margin, version, _labels_in_file(arms, settings))
    scores = {name: each.soma_score for name, each in comparisons.items() if each.soma_score}
    return Scorecard(
        comparison_kind="product_trial" if product_trial or models_differ else "matched_model",
        comparison_ready=not blockers,
        comparison_blockers=blockers,
        scripted=any(arm.scripted for arm in arms),
        baseline=baseline.name,
        margin=margin,
        arms={arm.name: stored.allowing_for_stopping(summarise(arm), arm) for arm in arms},
        comparisons=comparisons,
        unfinished=any(blocker.code == "missing_attempts" for blocker in blockers),
        ranking=ranking(comparisons, baseline.main_score),
        notes=(*words.notes(arms, list(comparisons.values())), *notes(arms, baselines, scores)),
    )


def _margin(arms: Sequence[ArmResults], settings: Settings) -> float:
    """As a fraction. A stopped arm has just enough tasks for the margin that it was run under."""
    points = stored.margin_of(arms)
    if points is None or settings.origin(_options.MARGIN):
        points = settings[_options.MARGIN]
    return points / 100


def _labels_in_file(arms: Sequence[ArmResults], settings: Settings) -> dict[str, str]:
    path = settings[_options.COMPLEXITY]
    if path is None:
        return {}
    labels = read_labels(path)
    results = [result for arm in arms for result in arm.results]
    if not any(each.benchmark_id in labels or each.instance_id in labels for each in results):
        cause = f"it labels none of these tasks. Use their ids, such as {results[0].instance_id}."
        raise UsageError(cause, where=path)
    return labels


def _plain(value: Any) -> Any:
    """With text for keys and lists for tuples, as it would read back from a file."""
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value
