"""The markers that the competition permits, and which of them a miner should have written."""

from __future__ import annotations

import re
from collections.abc import Iterator

from soma_bench_lab._check.findings import Finding

_NAME = r"[\w.-]{1,40}"
PERMITTED = re.compile(
    "|".join(
        [
            rf"Same response as in \[\[BLOCK {_NAME}\]\]\.",
            r"\[\[CMP\]\] source line \d+ \[\[/CMP\]\]",
            r"\[\[Omitted\]\] source line \d+ ~ source line \d+ Omitted \[\[/Omitted\]\]",
            rf"\[\[/?(?:CMP|Omitted|deleted|BLOCK {_NAME})\]\]",
            r"Compressed text (?:starts|ends) here",
            r"loop_detected: repeated (?:assistant response|tool call signature)",
        ]
    )
)
REFERENCE = re.compile(rf"Same response as in (\[\[BLOCK {_NAME}\]\])")
OLDER_CITATION = re.compile(r"\[\[CMP\]\] source line \d+ ~ source line \d+ Omitted \[\[/CMP\]\]")

_RANGE = "[[Omitted]] source line N ~ source line M Omitted [[/Omitted]]"
# By what the miner's own text seems to mean.
_RIGHT_FORMS = (
    (r"\blines?\b\D{0,3}\d+\D{1,20}\d+", _RANGE),
    (r"\blines?\b\D{0,3}\d+", f"[[CMP]] source line N [[/CMP]] for one line, or {_RANGE}"),
    (r"\b(?:same|identical|duplicate|unchanged)", "Same response as in [[BLOCK X]]."),
    (
        r"\bloop",
        "loop_detected: repeated assistant response, or loop_detected: repeated tool call "
        "signature",
    ),
    (r"compressed text", "Compressed text starts here, and Compressed text ends here"),
    (
        r"omit|trunc|elid|delet|remov|compress|skip|snip|\bcut\b|\bCMP\b|\.\.\.|…",
        f"[[Omitted]][[/Omitted]], or for numbered code {_RANGE}",
    ),
)


def of_older_citation(old: str, new: str, index: int | None) -> Iterator[Finding]:
    """A form that the rules once allowed."""
    if (older := OLDER_CITATION.search(new)) and older[0] not in old:
        cause = (
            "cited lines in a form that only an older revision of the rules permits; before you "
            f"submit, write {_RANGE}"
        )
        yield Finding(
            rule="markers", severity="warning", cause=cause, message=index, excerpt=older[0]
        )


def of_added_text(added: str, index: int | None) -> Finding:
    """With the permitted form, if the text is meant as a marker."""
    cause = "added text that is not a permitted marker"
    for meaning, form in _RIGHT_FORMS:
        if re.search(meaning, added, re.IGNORECASE):
            cause += f"; write {form}"
            break
    return Finding(rule="markers", cause=cause, message=index, excerpt=added)
