"""What each target is meant to differ in, which its arm declares to the scorecard."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Collection, Sequence
from typing import Any

from attrs import evolve

from soma_bench import Arm, Option, Role, Settings, options
from soma_bench.redaction import passed_values
from soma_bench_manifests._values import OBJECTS

_LONGEST_LABEL = 60


def declaring(arm: Arm, own: Collection[Option[Any]], arms: Sequence[Arm], flags: Settings) -> Arm:
    """With those of its own options, and its agent, that are not the same in all arms."""
    settings = flags.replace(**arm.options)
    others = [flags.replace(**other.options) for other in arms]
    declared = {}
    if any(other.backend != arm.backend for other in arms):
        declared[options.BACKEND.name] = arm.backend
    for option in own:
        if not option.secret and any(other[option] != settings[option] for other in others):
            declared[option.name] = _label(option, settings)
    return evolve(arm, under_test=declared)


def _label(option: Option[Any], settings: Settings) -> str:
    """Names, where the values may be long or secret."""
    value = settings[option]
    if option.passes_secrets:
        names = list(passed_values(option, settings))
    elif option.role is Role.MOUNT:
        names = [posixpath.basename(text) for text in value]
    elif option in OBJECTS:
        names = _keys(value)
    elif option.multiple:
        names = list(map(str, value))
    else:
        # A long one may be a command with a secret, which a cut would hide from the redaction.
        return str(value) if len(str(value)) <= _LONGEST_LABEL else "its own"
    return ", ".join(names) or "none"


def _keys(text: str | None) -> list[str]:
    try:
        value = json.loads(text or "{}")
        return list(value.get("mcpServers", value))
    except (ValueError, TypeError, AttributeError):  # the runner says what is wrong with it
        return []
