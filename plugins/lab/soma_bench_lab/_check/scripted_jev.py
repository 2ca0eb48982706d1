"""A stand-in for Jev that costs nothing. Its answers have the right form, and mean nothing."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Mapping, Sequence
from typing import Any

from soma_bench import ServiceAnswer, files

NOTE = "Jev was scripted: its answers and token counts are made up, and nothing was spent."

_BYTES_PER_TOKEN = 4
_MOST_CHOICES = 255
_FEWEST_LEVELS, _MOST_LEVELS = 2, 10


def answer_all(bodies: Sequence[Mapping[str, Any]], seconds: float) -> list[ServiceAnswer]:
    """The same request always gets the same answer."""
    return [_reply(body) for body in bodies]


def _reply(body: Mapping[str, Any]) -> ServiceAnswer:
    data = files.dumps(body)
    chance = random.Random(hashlib.sha256(data).digest())
    answers = {key: _answer(question, chance) for key, question in body["questions"].items()}
    for key, answer in answers.items():
        if answer is None:
            message = (
                f"HTTP 400: the question {key!r} must be a noul, a choice with up to "
                f"{_MOST_CHOICES} criteria, or a score with {_FEWEST_LEVELS} to {_MOST_LEVELS}"
            )
            return ServiceAnswer(code="upstream_error", message=message, status=400)
    usage = {"input_tokens": len(data) // _BYTES_PER_TOKEN, "output_tokens": 0, "cost": 0.0}
    return ServiceAnswer(response={"model": "scripted", "answers": answers, "usage": usage})


def _answer(question: object, chance: random.Random) -> dict[str, Any] | None:
    match question:
        case str() | {"type": "noul"}:
            return {"type": "noul", "noul": round(chance.random(), 2)}
        case {"type": "choice", "criteria": dict(labels)} if 0 < len(labels) <= _MOST_CHOICES:
            likeliest, odds = _odds(list(labels), chance)
            return {"type": "choice", "choice": likeliest, **odds}
        case {"type": "score", "criteria": list(levels)}:
            if _FEWEST_LEVELS <= len(levels) <= _MOST_LEVELS:
                legend = {str(number): level for number, level in enumerate(levels)}
                likeliest, odds = _odds(list(legend), chance)
                return {"type": "score", "score": float(likeliest), "legend": legend, **odds}
    return None


def _odds(labels: list[str], chance: random.Random) -> tuple[str, dict[str, Any]]:
    """The likeliest label, and the fields that say how likely each is."""
    weights = {label: chance.random() for label in labels}
    total = sum(weights.values())
    probabilities = {label: weight / total for label, weight in weights.items()}
    likeliest = max(labels, key=probabilities.__getitem__)
    return likeliest, {"confidence": probabilities[likeliest], "probabilities": probabilities}
