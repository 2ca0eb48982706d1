"""Finding the files of credentials that lie in a task's folder but are no part of the task."""

from __future__ import annotations

import fnmatch
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

__all__ = ["ignored_credentials"]

_CREDENTIALS = re.compile(
    r"""\.env([.-].*|rc)? | .*\.env | \.(netrc|npmrc|pypirc|pgpass|git-credentials|aws|ssh|docker)
    | \.?(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt))? | id_(rsa|ecdsa|ed25519)
    | .*\.(pem|key|p12|pfx|tfvars)""",
    re.VERBOSE,
)
_KEY = re.compile(
    rb"PRIVATE KEY-----|\b(sk-|gh[opsu]_|github_pat_|hf_|xox[abp]-|glpat-|AKIA)[\w-]{16}"
    rb"|^(export )?[A-Z_]*(_KEY|_TOKEN|SECRET|PASSWORD)=\S",
    re.MULTILINE,
)
_LARGEST_KEY_FILE = 16 << 10
# Packages bring their own certificates, and `.env` may be a virtual environment.
_INSTALLED = (".git", "node_modules", "*-packages", "__pycache__")
# A repository's settings may name a program for fsmonitor, which must not run.
_GIT = ("git", "-c", "core.fsmonitor=")


def ignored_credentials(folder: Path, exclude: Sequence[str] = ()) -> list[Path]:
    """Files and folders such as `.env` that git ignores. Names in `exclude` are not searched."""
    candidates = []
    tracked = _tracked(folder)  # git ignores none of these, so they need not be read
    for parent, folders, files in os.walk(folder):
        if ".git" in (*folders, *files) and parent != str(folder):  # it has a list of its own
            tracked = {path for path in tracked if not path.startswith(f"{parent}/")}
        untracked = [name for name in files if f"{parent}/{name}" not in tracked]
        for pattern in (*_INSTALLED, *exclude):
            folders[:] = [name for name in folders if not fnmatch.fnmatch(name, pattern)]
        for name in (*untracked, *(each for each in folders if each.startswith("."))):
            path = Path(parent, name)
            is_named_so = _CREDENTIALS.fullmatch(name) and not (path / "pyvenv.cfg").exists()
            if is_named_so or _holds_a_key(path):
                candidates.append(path)
    return [path for path in candidates if _is_ignored(path, folder)]


def _tracked(folder: Path) -> set[str]:
    if not shutil.which("git"):
        return set()
    listed = subprocess.run([*_GIT, "-C", folder, "ls-files", "-z"], capture_output=True).stdout
    return {f"{folder}/{name}" for name in os.fsdecode(listed).split("\0")}


def _holds_a_key(path: Path) -> bool:
    is_small_file = path.is_file() and path.stat().st_size < _LARGEST_KEY_FILE
    return is_small_file and bool(_KEY.search(path.read_bytes()))


def _is_ignored(path: Path, folder: Path) -> bool:
    if not shutil.which("git"):
        return True  # with no way to tell, it stays private
    git = [*_GIT, "-C", str(path.parent)]
    question = ["check-ignore", "-q", f"./{path.name}"]
    answer = subprocess.run([*git, *question], capture_output=True).returncode
    if answer in (0, 1):  # ignored, or not
        return answer == 0
    # Outside any repository, the folder's .gitignore still says what its author meant.
    with tempfile.TemporaryDirectory() as empty:
        subprocess.run(["git", "init", "-q", "--bare", empty], capture_output=True)
        places = [f"--git-dir={empty}", f"--work-tree={folder.absolute()}"]
        return subprocess.run([*git, *places, *question], capture_output=True).returncode != 1
