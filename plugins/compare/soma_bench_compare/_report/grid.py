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
from soma_bench_compare._records import TaskScore
from soma_bench_compare._scorecard import Scorecard


@frozen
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
_STATES = (_SOLVED, _UNSOLVED, _FAILED, _SCORED, _UNJUDGED)


@frozen
class Square:
    """One attempt."""

    number: int
    """Its place among the rows of all arms, which is also that of its details."""
    result: Result
    state: State


@frozen
class Cell:
    """One arm at one task."""

    squares: Sequence[Square]
    spend: str
    score: TaskScore | None


@frozen
class GridRow:
    """One task, with a cell for each arm."""

    task: str
    cells: Sequence[Cell]
    arms_differ: bool
    has_failure: bool


def grid_rows(arms: Sequence[ArmResults], card: Scorecard) -> list[GridRow]:
    """A row for each task that any arm has, by the task's name."""
    squares = defaultdict(list)
    attempts = [(arm, result) for arm in arms for result in arm.results]
    for number, (arm, result) in enumerate(attempts):
        squares[arm, result.benchmark_id].append(Square(number, result, _state_of(result)))
    scores: dict[tuple[str, str], TaskScore] = {}
    for name, comparison in card.comparisons.items():
        if comparison.soma_score:
            scores |= {(name, each.task): each for each in comparison.soma_score.tasks}

    rows = []
    for task in sorted({task for arm in arms for task in arm.by_task}):
        cells = [_cell(squares[arm, task], scores.get((arm.name, task))) for arm in arms]
        shares = {arm.tallies[task].share for arm in arms if task in arm.tallies}
        has_failure = any(square.result.failure for cell in cells for square in cell.squares)
        rows.append(GridRow(task, cells, len(shares) > 1, has_failure))
    return rows


def index(rows: Sequence[GridRow], card: Scorecard) -> dict[str, Any]:
    """The grid for the page's script, with each row's squares in the order of the page."""
    baselines = {name: each.baseline for name, each in card.comparisons.items()}
    return {
        "arms": [{"name": name, "baseline": baselines.get(name)} for name in card.arms],
        "states": [asdict(state) for state in _STATES],
        "tasks": [{"name": row.task, "squares": _squares_json(row)} for row in rows],
    }


def _squares_json(row: GridRow) -> list[tuple[int, int, int, int | None]]:
    return [
        (arm, square.result.repetition, _STATES.index(square.state), square.number)
        for arm, cell in enumerate(row.cells)
        for square in cell.squares
    ]


def legend(arms: Sequence[ArmResults]) -> list[State]:
    """The states that occur."""
    used = {_state_of(result) for arm in arms for result in arm.results}
    return [state for state in _STATES if state in used]


def _state_of(result: Result) -> State:
    if result.solved is None:
        return _SCORED if is_scored(result) else _UNJUDGED
    if result.solved:
        return _SOLVED
    return _FAILED if result.failure else _UNSOLVED


def _cell(squares: Sequence[Square], score: TaskScore | None) -> Cell:
    in_order = sorted(squares, key=lambda square: square.result.repetition)
    return Cell(in_order, _mean_spend([square.result for square in in_order]), score)


def _mean_spend(results: Sequence[Result]) -> str:
    """The cost if every attempt's is known, else the tokens if those are."""
    if not results:
        return "not run"
    usages = [result.total_usage for result in results]
    costs = [usage.cost for usage in usages if usage.cost is not None]
    if len(costs) == len(results):
        return _formats.dollars(fmean(costs))
    tokens = [usage.total_tokens for usage in usages if usage.total_tokens is not None]
    if len(tokens) == len(results):
        return f"{fmean(tokens):,.0f} tokens"
    return _formats.UNKNOWN
