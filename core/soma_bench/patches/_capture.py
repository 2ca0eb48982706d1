"""An agent's patch: the difference between the tree before it ran and the tree after."""

import contextlib
import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench._errors import InfrastructureError
from soma_bench._model.findings import Capture
from soma_bench._model.sandbox import Completed, Sandbox
from soma_bench.files import write_atomically
from soma_bench.layout import AttemptFolder
from soma_bench.patches import _shell
from soma_bench.patches._diff import unquote

MAX_FILE_BYTES = 16 << 20
MAX_PATCH_BYTES = 64 << 20
MAX_LEFT_OUT_BYTES = 256 << 20

# Exit codes of the scripts.
_NO_GIT = 44
_SNAPSHOT_GONE = 46
_KILLED = 137

_NAMED = 100  # files in a row's lists
# How capture.sh begins the lines of stderr that name a file.
_OVERSIZE = b"oversize: "
_LEFT_OUT = b"left out: "
_LOST = b"lost: "
_LISTS = (_OVERSIZE, _LEFT_OUT, _LOST)

# These are no part of any patch.
_BY_PRODUCTS = (
    "__pycache__/",
    "*.py[co]",
    "*.egg-info/",
    ".pytest_cache/",
    ".mypy_cache/",
    ".ruff_cache/",
    ".hypothesis/",
    ".coverage",
    ".tox/",
    ".nox/",
    ".venv/",
    "node_modules/",
    ".DS_Store",
)
# Where git ignores these, the tests' own build makes them again.
_BUILT = ("target/", ".gradle/", "CMakeFiles/", "*.[oa]", "*.so", "*.class", "*.jar", "*.gch")


@frozen
class Snapshot:
    """A tree as it was, kept in the sandbox but outside the repository."""

    folder: str
    warnings: tuple[str, ...] = ()
    files: int = 0
    git_objects: int = 0
    """With `files`, how large the repository was when it was recorded."""


def snapshot(sandbox: Sandbox, *, keeps_history: bool = False) -> Snapshot | None:
    """Record the tree. Unless `keeps_history`, remove the history that HEAD does not descend from.

    Returns None if the sandbox has no git or works in `/`. Raises `InfrastructureError`.
    """
    if sandbox.workdir == "/":
        return None
    folder = _shell.private_folder(sandbox)
    argv = _snapshot_command(folder, sandbox.path("/"), keeps_history)
    done = sandbox.run(argv, timeout=_shell.TIMEOUT)
    if done.exit_code == _NO_GIT:
        return None
    if done.exit_code != 0:
        raise InfrastructureError(f"Could not record {sandbox.workdir}: {_complaint(done)}")
    files, git_objects = map(int, done.stdout.split()[-2:])
    return Snapshot(folder, _remarks(done), files, git_objects)


def snapshot_method(*, keeps_history: bool) -> str:
    """A text that changes whenever `snapshot` would do anything differently."""
    return "\0".join(_snapshot_command("", "/", keeps_history))


def _snapshot_command(folder: str, boundary: str, keeps_history: bool) -> list[str]:
    ignored = ("\n".join(_BY_PRODUCTS), "\n".join(_BUILT))
    arguments = (MAX_FILE_BYTES, boundary, *ignored, "keep" if keeps_history else "")
    return _shell.command(("tree", "history", "snapshot"), folder, *arguments)


def move_snapshot(snapshot: Snapshot, source: Sandbox, target: Sandbox) -> Snapshot:
    """Give a sandbox the snapshot of an untouched twin, in place of one that its agent deleted."""
    folder = _shell.private_folder(target)
    # If the agent has broken more than that, `capture` fails again and says so.
    with tempfile.TemporaryFile() as archive, contextlib.suppress(InfrastructureError):
        if source.pack(snapshot.folder, archive).exit_code == 0:
            target.unpack(archive, folder)
    return Snapshot(folder, snapshot.warnings)


def capture(
    sandbox: Sandbox, snapshot: Snapshot | None, target: Path, exclude: Sequence[str] = ()
) -> Capture:
    """Save what changed since `snapshot` to `target`, but for the files and folders in `exclude`.

    A failure is returned as the status `error`, and leaves no file. Its `details` have `by_agent`
    if the sandbox still works, and `snapshot_gone` if the agent deleted the snapshot.
    """
    target.unlink(missing_ok=True)
    where = {"repo_dir": sandbox.workdir}
    if snapshot is None:
        return Capture(status="skipped-no-git", details=where)
    pathspecs = []
    if exclude:
        pathspecs = [".", *(f":(exclude,literal){path}" for path in exclude)]
    # One byte over the limit, so that a patch that was cut can be told from one that just fits.
    arguments = (MAX_FILE_BYTES, MAX_PATCH_BYTES + 1, MAX_LEFT_OUT_BYTES, *pathspecs)
    chunks: list[bytes] = []
    try:
        argv = _shell.command(("tree", "capture"), snapshot.folder, *arguments)
        done = sandbox.run(argv, stdout=chunks.append, timeout=_shell.TIMEOUT)
    except InfrastructureError as error:
        return Capture(status="error", error=str(error), details=where)
    if done.exit_code != 0:
        failure = f"Could not capture the patch: {_complaint(done)}"
        # The same tools took the snapshot, so only a lack of room is not the agent's doing.
        lacks_room = done.exit_code == _KILLED or b"No space left" in done.stderr
        causes = {"by_agent": not lacks_room, "snapshot_gone": done.exit_code == _SNAPSHOT_GONE}
        return Capture(status="error", error=failure, details={**where, **causes})
    patch = b"".join(chunks)
    if len(patch) > MAX_PATCH_BYTES:
        failure = f"The patch is over the limit of {MAX_PATCH_BYTES >> 20} MiB."
        return Capture(
            status="error", error=failure, details={**where, "over_limit": True, "by_agent": True}
        )
    write_atomically(target, patch)
    second_patch = target.with_name(AttemptFolder(Path()).left_out_patch.name)
    details = {**where, "line_count": patch.count(b"\n"), "size_bytes": len(patch)}
    return Capture(
        status="captured",
        patch_path=str(target),
        has_changes=bool(patch),
        sha256=hashlib.sha256(patch).hexdigest(),
        warnings=tuple(dict.fromkeys([*snapshot.warnings, *_remarks(done)])),
        details=details | _left_out(sandbox, snapshot, done, second_patch),
    )


def _left_out(
    sandbox: Sandbox, snapshot: Snapshot, done: Completed, target: Path
) -> dict[str, Any]:
    """Save the second patch, and name the files that are in it and those that are in neither."""
    oversize = _named(done, _OVERSIZE)
    left_out = _named(done, _LEFT_OUT)
    lost = _named(done, _LOST)
    found: dict[str, Any] = {}
    if left_out:
        try:
            content = sandbox.read(f"{snapshot.folder}/left-out", limit=MAX_LEFT_OUT_BYTES)
        except InfrastructureError:  # together they are over the limit
            lost += left_out
        else:
            if content:
                write_atomically(target, content)
                found |= {"left_out_path": str(target), "left_out_files": left_out[:_NAMED]}
    found |= {"oversize_files": oversize, "lost_files": lost[:_NAMED]}
    return {key: value for key, value in found.items() if value}


def _named(done: Completed, label: bytes) -> list[str]:
    lines = done.stderr.splitlines()
    return [unquote(line.removeprefix(label)) for line in lines if line.startswith(label)]


def _remarks(done: Completed) -> tuple[str, ...]:
    """What git had to say, such as a folder that it could not read."""
    lines = [line for line in done.stderr.splitlines() if line and not line.startswith(_LISTS)]
    return tuple(f"Patch capture: {line.decode(errors='replace')}" for line in lines[:10])


def _complaint(done: Completed) -> str:
    if done.timed_out:
        return f"git took over {_shell.TIMEOUT:g} s"
    return done.complaint()
