"""What the agent is asked, for each benchmark type.

A prompt is part of its task's hash, so a change to these words stops stored runs from resuming.
"""

from __future__ import annotations

from collections.abc import Sequence

EXPLORE_RESULT = "explore-result.json"

_FIX = (
    "Resolve the issue above by changing the files of the repository in your working folder. "
    "Leave your changes in the working tree; they will be checked with tests that you cannot see."
)
_EXPLORE = f"""\
Do not fix the issue above. Explore the repository in your working folder and find the code that \
someone must read to fix it.

Write the regions that you read and found relevant to {EXPLORE_RESULT} in the repository's root, \
as a JSON list with the most important first:

[{{"path": "<file, relative to the root>", "start": <first line>, "end": <last line>}}]

Lines count from 1, and both ends are included. Change no other file."""


def solve_prompt(instance_id: str, issue: str, hints: str) -> str:
    """The issue, with the hints if there are any, and the request to fix it."""
    if not issue and not hints:
        return f"Resolve the benchmark instance {instance_id}.\n"
    if hints:
        return _paragraphs(issue, f"Hints:\n{hints.strip()}", _FIX)
    return _paragraphs(issue, _FIX)


def edit_prompt(issue: str, files: Sequence[str]) -> str:
    """The issue, the files that the true fix changes, and the request to fix it."""
    listed = "".join(f"\n- {path}" for path in files)
    return _paragraphs(issue, f"The known fix changes these files:{listed}", _FIX)


def explore_prompt(issue: str) -> str:
    """The issue, and the request for the regions that someone must read."""
    return _paragraphs(issue, _EXPLORE)


def _paragraphs(*parts: str) -> str:
    # A prompt becomes a command's argument, which can hold no NUL and no half of a character.
    text = "\n\n".join(part.strip() for part in parts if part).replace("\0", "\\0")
    return text.encode(errors="replace").decode() + "\n"
