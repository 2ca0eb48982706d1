"""What a scorecard says about its scores: their rows of the table, and the notes under it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from soma_bench_compare import _formats
from soma_bench_compare._records import Estimate, SomaScore
from soma_bench_compare._score.complexity import LEVELS

SCORE_MEANING = (
    "The SOMA score, from -1 to 1, estimates how the SOMA network, a public competition, would "
    "rate the miner. Its stage 1 is a gate on solved tasks and tokens, and stage 2 is a ranking."
)
_GATE_WORDS = {True: "passes", False: "fails", None: _formats.UNKNOWN}
_NONE = "-"


def score_rows(scores: Sequence[SomaScore | None]) -> Iterator[list[str]]:
    """With a column for each comparison."""

    def row(label: str, cell: Callable[[SomaScore], str]) -> list[str]:
        return [label, *(cell(score) if score else _formats.UNKNOWN for score in scores)]

    known = list(filter(None, scores))
    if not known:
        return
    yield row(f"SOMA score (estimate, formula {known[0].version})", _total)
    guess = " (guessed)" if any(score.complexity_is_guessed for score in known) else ""
    for level in LEVELS:
        if any(level in score.by_complexity for score in known):
            yield row(f"Score on {level} tasks{guess}", _cell_of(level))
    yield row("Gate, stage 1", _gate)
    if len(known) > 1:
        yield row("Stage 2 (no gate)", lambda score: f"place {score.rank} among these")
    else:
        yield row("Stage 2 (no gate)", lambda score: "ranked by score")
    if any(score.with_cache_writes for score in known):
        yield row("Score with cache writes as input", lambda s: _total(s.with_cache_writes or s))
        yield row("Gate with cache writes as input", lambda s: _gate(s.with_cache_writes or s))


def score_notes(scores: Mapping[str, SomaScore]) -> Iterator[str]:
    """Each note that applies to these scores, which are by their arms' names."""
    if any(score.with_cache_writes for score in scores.values()):
        yield (
            "We do not know whether the SOMA network counts cache writes as input, so the score is "
            "shown both ways. Providers do bill them, so a gap between the two is not a saving."
        )
    if any(score.complexity_is_guessed for score in scores.values()):
        yield (
            "No task is labelled short, medium or long, so the tasks were split into thirds by the "
            "baseline's mean number of steps. To label them, use `soma-bench report --complexity`."
        )
    unlabelled = {
        task.task
        for score in scores.values()
        for task in score.tasks
        if score.by_complexity and task.complexity is None
    }
    if unlabelled:
        yield (
            f"The scores by complexity leave out {_formats.count(len(unlabelled), 'task')} with "
            "no label of short, medium or long."
        )


def _total(score: SomaScore) -> str:
    return _formats.soma_score(Estimate(score.value, score.low, score.high))


def _cell_of(level: str) -> Callable[[SomaScore], str]:
    def cell(score: SomaScore) -> str:
        estimate = score.by_complexity.get(level)
        return _formats.soma_score(estimate) if estimate else _NONE

    return cell


def _gate(score: SomaScore) -> str:
    return _GATE_WORDS[score.gates[0].passed]
