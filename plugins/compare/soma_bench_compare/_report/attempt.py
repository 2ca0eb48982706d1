"""What the report shows of one attempt."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench import CallFigures, Result, Run, UsageError
from soma_bench.changes import script_json
from soma_bench.layout import AttemptFolder
from soma_bench.recording import Call, read_calls
from soma_bench.redaction import Redactor
from soma_bench_compare import _formats
from soma_bench_compare._report.calls import Conversation
from soma_bench_compare._report.grading import grading_json, logs_json
from soma_bench_compare._report.passages import plain
from soma_bench_compare._report.texts import (
    Block,
    blocks,
    patch_lines,
    read_clipped,
)

LONGEST_PATCH = 200_000


@frozen
class Detail:
    """All that the page knows of one attempt."""

    json: bytes
    """For the page's script. It is safe inside a script element."""
    context_sizes: list[int]
    """Prompt tokens of each call that reported them."""


@frozen(kw_only=True)
class Attempt:
    """A row with its recording, which is read once for all that the page says of it."""

    result: Result
    folder: AttemptFolder | None
    calls: list[Call]
    conversation: Conversation
    warnings: list[str]
    """What could not be read."""


def read_attempt(result: Result, folder: AttemptFolder | None, redactor: Redactor) -> Attempt:
    """As much of it as can be read."""
    calls: list[Call] = []
    warnings = []
    if folder is None:
        warnings.append("This attempt's folder is not beside its results: only its row is shown.")
    else:
        try:
            for call in read_calls(folder.path):
                calls.append(call)
        except (UsageError, OSError) as error:  # the calls before the damage are still shown
            warnings.append(str(error))
    conversation = Conversation(calls, redactor.text)
    return Attempt(
        result=result, folder=folder, calls=calls, conversation=conversation, warnings=warnings
    )


def figures_alone(result: Result, calls: Sequence[CallFigures]) -> Detail:
    """For a page that may be shared. No file is read, and no text of the row's is used."""
    failure = result.failure and f"{result.failure.kind} failure ({result.failure.phase})"
    sizes = [call.prompt_tokens for call in calls if call.kind == "whole" and call.prompt_tokens]
    return Detail(script_json({"failure": failure, "facts": _facts(result)}), sizes)


def detail_of(attempt: Attempt) -> Detail:
    """For the full page."""
    result, folder = attempt.result, attempt.folder
    files = _files_json(folder) if folder else {"prompt": None, "patch": None, "logs": []}
    warnings = [*result.warnings, *attempt.warnings]
    conversation = attempt.conversation.to_json()
    data = {
        **_row_json(result),
        **files,
        "grading": grading_json(result, folder),
        "warnings": list(map(plain, warnings)),
        **conversation,
    }
    agents_calls = (call for call in conversation["calls"] if not call["byMiner"])
    sizes = [call["prompt"] for call in agents_calls if call["prompt"] is not None]
    return Detail(script_json(data), sizes)


def folders_of(rows: Sequence[tuple[Run, Result]]) -> list[AttemptFolder | None]:
    """None also if a row names a place outside its run, whose files are not ours to show."""
    # As text, since `Path.resolve` and `is_relative_to` take seconds for a large run.
    real_path = cache(os.path.realpath)
    found = []
    for run, result in rows:
        named = run.attempt_folder(result)
        folder = f"{real_path(named.parent)}/{named.name}"  # a task's attempts share the parent
        if named.name == ".." or named.is_symlink():
            folder = os.path.realpath(named)
        within = real_path(run.folder)
        is_ours = os.path.commonpath([folder, within]) == within and Path(folder).is_dir()
        found.append(AttemptFolder(Path(folder)) if is_ours else None)
    return found


def _row_json(result: Result) -> dict[str, Any]:
    failure = result.failure
    failed = f"{failure.kind} failure ({failure.phase}): {failure.message}" if failure else None
    return {
        "folder": result.attempt_dir,
        "failure": failed and plain(failed),
        "facts": _facts(result),
        "miner": result.compression.miner,
    }


def _facts(result: Result) -> list[tuple[str, str]]:
    usage = result.total_usage
    services = result.service_usage.items()
    return [
        ("Cost", _formats.dollars(usage.cost)),
        *(
            (f"Of that, {_formats.service_name(name)}", _formats.service_usage(each))
            for name, each in services
        ),
        ("Tokens", _formats.whole(usage.total_tokens)),
        ("From cache", _formats.whole(usage.cache_read_tokens)),
        ("Calls", _formats.whole(result.usage.calls)),
        ("Agent time", _formats.seconds(result.seconds.get("run"))),
    ]


def _files_json(folder: AttemptFolder) -> dict[str, Any]:
    return {
        "prompt": read_clipped(folder.prompt),
        "patch": _patch(folder),
        "logs": logs_json(folder),
    }


def _patch(folder: AttemptFolder) -> tuple[str, list[Block]] | None:
    """Its file's name and its diff; None if none was captured."""
    text = read_clipped(folder.patch, LONGEST_PATCH)
    if text is None:
        return None
    return folder.patch.name, blocks(patch_lines(text)) if text else []
