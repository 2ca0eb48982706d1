"""The grid of tasks and arms, in which each square opens an attempt."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from attrs import asdict, frozen

from soma_bench import Result
from soma_bench.scores import is_scored
from soma_bench_compare import _formats
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._report.progress import absent_attempts
from soma_bench_compare._scorecard import Scorecard


@frozen(cache_hash=True)
class State:
    """What an attempt came to, as its square shows it."""

    name: str
    """A class of the page's style."""
    outcome: str
    """For the heading of the opened attempt."""
    meaning: str
    """For the legend."""


_SOLVED = State("solved", "Solved", "Solved")
_UNSOLVED = State("unsolved", "Not solved", "Not solved")
_FAILED = State("failed", "Not solved", "Not solved, and the agent, miner or a budget failed")
_SCORED = State("scored", "Scored", "Scored")
_UNJUDGED = State("unjudged", "No verdict", "No verdict")
_WAITING = State("waiting", "Not run yet", "Not run yet")
_SPARED = State("spared", "Not needed", "Not needed, since the verdict was settled")
_STATES = (_SOLVED, _UNSOLVED, _FAILED, _SCORED, _UNJUDGED, _WAITING, _SPARED)


@frozen
class Square:
    """One attempt."""

    repetition: int
    state: State
    number: int | None = None
    """Its place among the rows of all arms, which is also that of its details."""
    result: Result | None = None
    """These two are None if it has not run."""


@frozen
class Cell:
    """One arm at one task."""

    squares: Sequence[Square]
    figures: Sequence[str]
    """Means over its attempts, or why there are none."""

    @property
    def first_with_cache_break(self) -> int | None:
        """The repetition."""
        with_results = (each.result for each in self.squares if each.result)
        return next((r.repetition for r in with_results if r.compression.prefix_breaks), None)


@frozen
class GridRow:
    """One task, with a cell for each arm."""

    task: str
    cells: Sequence[Cell]
    arms_differ: bool
    has_failure: bool


@frozen
class Filter:
    """A choice of the grid's rows."""

    name: str
    """As links have it."""
    label: str
    rows: Sequence[int] | None
    """Their positions. None is all."""
    arm: str | None = None
    """If it is about one arm, the grid shows only that and its baseline."""


def grid_rows(arms: Sequence[ArmResults], card: Scorecard) -> list[GridRow]:
    """A row for each task, by its name. Those at which nothing has run come last."""
    squares = defaultdict(list)
    attempts = [(arm, result) for arm in arms for result in arm.results]
    for number, (arm, result) in enumerate(attempts):
        square = Square(result.repetition, _state_of(result), number, result)
        squares[arm, result.benchmark_id].append(square)
    begun = {task for _, task in squares}
    for arm in arms:
        for (task, repetition), is_spared in absent_attempts(arm).items():
            squares[arm, task].append(Square(repetition, _SPARED if is_spared else _WAITING))
    scores = _scores(arms, card)

    rows = []
    for task in [*sorted(begun), *sorted({task for _, task in squares} - begun)]:
        cells = [_cell(squares[arm, task], scores.get((arm.name, task))) for arm in arms]
        shares = {arm.tallies[task].share for arm in arms if task in arm.tallies}
        has_failure = any(result.failure for arm in arms for result in arm.by_task.get(task, ()))
        rows.append(GridRow(task, cells, len(shares) > 1, has_failure))
    return rows


def filters(rows: Sequence[GridRow], card: Scorecard) -> list[Filter]:
    """Those for the whole grid, and then each arm's losses, gains and prefix breaks."""
    positions = {row.task: position for position, row in enumerate(rows)}

    def of(name: str, label: str, tasks: Sequence[str], arm: str | None = None) -> Filter:
        return Filter(name, f"{label} ({len(tasks):,})", [positions[task] for task in tasks], arm)

    losses, gains, changed = [], [], set()
    for arm, comparison in card.comparisons.items():
        losses.append(of(f"lost:{arm}", f"Lost by {arm}", comparison.tasks_lost, arm))
        gains.append(of(f"gained:{arm}", f"Gained by {arm}", comparison.tasks_gained, arm))
        changed |= {*comparison.tasks_lost, *comparison.tasks_gained}
    breaks = []
    for column, arm in enumerate(card.arms):
        if tasks := [row.task for row in rows if row.cells[column].first_with_cache_break]:
            breaks.append(of(f"cache:{arm}", f"Cache broken by {arm}", tasks, arm))
    # Where tasks are only scored, the shares solved do not tell.
    differing = [row.task for row in rows if row.arms_differ or row.task in changed]
    return [
        Filter("", "All tasks", None),
        of("differs", "Arms differ", differing),
        of("has-failure", "With failures", [row.task for row in rows if row.has_failure]),
        *losses,
        *gains,
        *breaks,
    ]


def index(rows: Sequence[GridRow], choices: Sequence[Filter], card: Scorecard) -> dict[str, Any]:
    """The grid for the page's script, with each row's squares in the order of the page."""
    baselines = {name: each.baseline for name, each in card.comparisons.items()}
    return {
        "arms": [{"name": name, "baseline": baselines.get(name)} for name in card.arms],
        "states": [asdict(state) for state in _STATES],
        "tasks": [{"name": row.task, "squares": _squares_json(row)} for row in rows],
        "filters": [asdict(each) for each in choices],
    }


def legend(rows: Sequence[GridRow]) -> list[State]:
    """The states that occur."""
    used = {square.state for row in rows for cell in row.cells for square in cell.squares}
    return [state for state in _STATES if state in used]


def _scores(arms: Sequence[ArmResults], card: Scorecard) -> dict[tuple[str, str], str]:
    """By arm and task: the task's part in the SOMA score, or else the grader's own score."""
    found: dict[tuple[str, str], str] = {}
    for arm in arms:
        if main := arm.main_score:
            means = arm.scores.get(main.name, {}).items()
            found |= {(arm.name, task): f"{main.name} {mean:.4g}" for task, mean in means}
    for name, comparison in card.comparisons.items():
        for each in comparison.soma_score.tasks if comparison.soma_score else ():
            if each.score is not None:
                found[name, each.task] = f"score {_formats.signed(each.score, 2)}"
    return found


def _squares_json(row: GridRow) -> list[tuple[int, int, int, int | None]]:
    return [
        (arm, square.repetition, _STATES.index(square.state), square.number)
        for arm, cell in enumerate(row.cells)
        for square in cell.squares
    ]


def _state_of(result: Result) -> State:
    if result.solved is None:
        return _SCORED if is_scored(result) else _UNJUDGED
    if result.solved:
        return _SOLVED
    return _FAILED if result.failure else _UNSOLVED


def _cell(squares: Sequence[Square], score: str | None) -> Cell:
    in_order = sorted(squares, key=lambda square: square.repetition)
    if results := [square.result for square in in_order if square.result]:
        return Cell(in_order, list(filter(None, [_mean_spend(results), score])))
    return Cell(in_order, [squares[0].state.outcome.lower() if squares else "not planned"])


def _mean_spend(results: Sequence[Result]) -> str:
    """The cost if every attempt's is known, else the tokens if those are."""
    usages = [result.total_usage for result in results]
    costs = [usage.cost for usage in usages if usage.cost is not None]
    if len(costs) == len(results):
        return _formats.dollars(fmean(costs))
    tokens = [usage.total_tokens for usage in usages if usage.total_tokens is not None]
    if len(tokens) == len(results):
        return f"{fmean(tokens):,.0f} tokens"
    return _formats.UNKNOWN
