"""Applying a patch wholly or not at all."""

from attrs import frozen

from soma_bench._errors import InfrastructureError
from soma_bench._model.sandbox import Sandbox
from soma_bench.patches import _shell
from soma_bench.patches._diff import FileChange, split

_DOES_NOT_FIT = 45  # the exit code of apply.sh


@frozen
class Applied:
    """Whether a patch was applied."""

    ok: bool
    detail: str
    """The command that applied the patch, or why none could."""


def apply(sandbox: Sandbox, patch: bytes) -> Applied:
    """Apply a patch to the repository: exactly, else as a three-way merge, else with fuzz.

    One that does not fit changes nothing. Any other failure is an `InfrastructureError`.
    """
    return _run(sandbox, patch, reverse=False)


def revert(sandbox: Sandbox, patch: bytes) -> Applied:
    """Take back a patch that was captured from, or applied exactly to, this sandbox."""
    return _run(sandbox, patch, reverse=True)


def _run(sandbox: Sandbox, patch: bytes, *, reverse: bool) -> Applied:
    if not patch.strip():
        return Applied(True, "the patch is empty")
    changes = split(patch)
    # Only what `split` saw is applied, so that nothing gets past a grader that went by it.
    patch = b"".join(change.text for change in changes) or patch
    if reverse:
        manner = "reverse"
    elif _suits_fuzz(changes):
        manner = "fuzzy"
    else:
        manner = "exact"
    argv = _shell.command(("apply",), _shell.private_folder(sandbox), manner)
    done = sandbox.run(argv, stdin=patch, timeout=_shell.TIMEOUT)
    if done.exit_code == 0:
        return Applied(True, done.stdout.decode(errors="replace").strip())
    if done.exit_code == _DOES_NOT_FIT:
        return Applied(False, done.stderr.decode(errors="replace").strip()[:2000])
    raise InfrastructureError(f"Could not apply the patch: {done.complaint()}")


def _suits_fuzz(changes: list[FileChange]) -> bool:
    """`patch` would write into .git, and its dry run cannot judge a second change to a file."""
    paths = [path for change in changes for path in change.paths]
    touches_git = any(".git" in path.lower().split("/") for path in paths)
    return len(paths) == len(set(paths)) and not touches_git
