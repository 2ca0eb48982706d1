"""`--figures-only`: what may be shared, which is numbers and a list of allowed texts.

A text that is added to the scorecard later stays out until it is added to that list.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
from attrs import evolve

from soma_bench import Result, Settings, terminal
from soma_bench_compare import _formats, _options
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._records import ArmSummary, Blocker
from soma_bench_compare._scorecard import Scorecard

# Names of arms, tasks and scores, words of ours, and sentences that hold only those and figures.
_ALLOWED_TEXTS = {
    "Scorecard": {"comparison_kind", "baseline", "arms", "comparisons"},
    "ArmSummary": {"name", "scores", "service_usage", "failures"},
    "Forwarding": {"changed"},
    "Comparison": {
        *("arm", "baseline", "verdict", "spend_verdict", "summary"),
        *("tasks_gained", "tasks_lost", "score_differences", "step_counts"),
    },
    "SomaScore": {"version", "by_complexity", "complexity_means"},
    "TaskScore": {"task", "group", "complexity"},
    "Gate": {"name", "detail"},
    "Place": {"arm", "baseline", "verdict", "spend_verdict"},
    "Requirements": {"conditions"},
    "ConditionCheck": {"arm", "baseline", "condition", "reason"},
    "Blocker": {"code", "arms"},
    "Row": {"arm", "task"},
}
# Numbers and single words, as in `[HEAD_LINES=10,MODE=tail]`, and what follows them in a name.
_SHORT_VALUES = re.compile(r"\[(\w+=[\w.+-]{0,20},?)+\][\w@.-]*")


def figures_of(card: Scorecard) -> Scorecard:
    """The same scorecard with only the allowed texts."""
    note = (
        f"This has figures only. It leaves out {_formats.count(len(card.notes), 'note')} and the "
        "blockers' messages, which the full report has."
    )
    shared: Scorecard = _allowed_part(card, may_be_text=False)
    return evolve(shared, notes=(note,))


def with_bare_model(result: Result) -> Result:
    """For a table of attempts, whose other texts are names and words of ours."""
    return evolve(result, model=_bare(result.model))


def rename_for_sharing(arms: Sequence[ArmResults], settings: Settings) -> Settings:
    """Number the arms whose names hold a path or a text. Returns the settings for the new names."""
    taken = {arm.name for arm in arms}
    for arm in arms:
        stem = _bare_name(arm.own_name)
        if arm.name == stem:
            continue
        numbered = (f"{stem} ({number})" for number in range(1, 2 * len(arms) + 1))
        name = next(each for each in numbered if each not in taken)
        taken.add(name)
        terminal.say(_formats.one_line(f"In the report to share, {arm.name} is called {name}."))
        if settings[_options.AGAINST] == arm.name:
            settings = settings.override({_options.AGAINST: name})
        arm.name = name
    return settings


def _allowed_part(value: Any, *, may_be_text: bool) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return value if may_be_text else ""
    if isinstance(value, Mapping):
        return {
            key: _allowed_part(each, may_be_text=False)
            for key, each in value.items()
            if may_be_text or isinstance(key, int)
        }
    if isinstance(value, list | tuple):
        kept = (each for each in value if may_be_text or not isinstance(each, str))
        return tuple(_allowed_part(each, may_be_text=may_be_text) for each in kept)
    allowed = _ALLOWED_TEXTS.get(type(value).__name__, set())
    fields = {
        field.alias: _allowed_part(getattr(value, field.name), may_be_text=field.name in allowed)
        for field in attrs.fields(type(value))
    }
    return type(value)(**fields | _stand_ins(value))


def _stand_ins(record: object) -> dict[str, Any]:
    """For texts that cannot be shared as they are, and without which a reader would be misled."""
    if isinstance(record, Blocker):
        return {"message": f"It concerns {terminal.some(record.arms, 5)}."}
    if isinstance(record, ArmSummary):
        return {
            "model": _bare(record.model),
            "backend": _bare_name(record.backend),
            "miner": record.miner and _bare_name(record.miner),
            "skipped_tasks": dict.fromkeys(record.skipped_tasks, ""),
        }
    return {}


def _bare(model: str | None) -> str | None:
    """A model may be named by a path or by an account's resource. Its last part is its name."""
    if model is None:
        return None
    return ", ".join(map(_last_part, model.split(", ")))


def _bare_name(name: str) -> str:
    """An arm may be named after its model, or after the values of `--set`, which may be prompts."""
    stem, bracket, values = name.partition("[")
    return _last_part(name if _SHORT_VALUES.fullmatch(bracket + values) else stem)


def _last_part(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
