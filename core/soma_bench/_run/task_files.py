"""Copying a task's folder into a sandbox, without the credentials that its author left there."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from soma_bench._errors import InfrastructureError, UsageError
from soma_bench._model.sandbox import Sandbox
from soma_bench._model.settings import read_dotenv
from soma_bench._model.tasks import Environment
from soma_bench.private_files import ignored_credentials
from soma_bench.redaction import Redactor

_SECTION = re.compile(rb"^(?=[ \t]*\[)", re.MULTILINE)
# What git needs in order to work on the files. Other sections say how to reach a server.
_NEEDED_SECTION = re.compile(
    rb"\s*\[(core|extensions|user|submodule|branch|filter|diff|merge|index)\b", re.IGNORECASE
)
_MAY_HOLD_A_SECRET = re.compile(
    rb"^\s*(sshcommand|askpass|gitproxy)\b.*|(?<=://)[^/\s]*@", re.I | re.M
)
_GIT_SECRET = re.compile(
    r"^\s*(?:extraheader|password|token)\s*=\s*(.*)|://([^/\s]*)@", re.I | re.M
)


class TaskFiles:
    """An environment's host folder, with the credentials that were found in it."""

    def __init__(self, environment: Environment) -> None:
        self._folder = environment.files
        self._exclude = environment.exclude
        self._credentials: list[Path] = []
        self._git_settings: list[Path] = []
        self.count = 0
        """Of its files and folders."""
        if self._folder:
            found = list(_entries(self._folder))
            self.count = len(found)
            self._credentials = ignored_credentials(self._folder, self._exclude)
            if ".git" not in self._exclude:
                self._git_settings = _git_settings(found)

    def copy_to(self, sandbox: Sandbox) -> None:
        """Copy it into the repository's place, without those."""
        if self._folder is None:
            return
        sandbox.upload(self._folder, sandbox.workdir, exclude=self._exclude)
        if names := [str(path.relative_to(self._folder)) for path in self._credentials]:
            done = sandbox.run(["rm", "-rf", "--", *names])
            if done.exit_code != 0:
                raise InfrastructureError(f"Could not leave out {names[0]}: {done.complaint()}")
        for path in self._git_settings:
            settings = path.read_bytes()
            if (harmless := _without_credentials(settings)) != settings:
                sandbox.write(f"{sandbox.workdir}/{path.relative_to(self._folder)}", harmless)

    def state(self) -> str:
        """A hash that changes with any edit to the folder, though no file is read for it."""
        if self._folder is None:
            return ""
        digest = hashlib.sha256(ascii((self._exclude, sorted(self._credentials))).encode())
        for entry in _entries(self._folder):
            # No program can set a ctime back. That of a folder says nothing more than its files do.
            with contextlib.suppress(FileNotFoundError):
                stat = entry.stat(follow_symlinks=False)
                version = () if entry.is_dir(follow_symlinks=False) else _version(stat)
                digest.update(ascii((entry.path, stat.st_mode, version)).encode())
        return digest.hexdigest()

    def redactor(self) -> Redactor:
        """For what was left out, which an agent on the local sandbox could still find."""
        secrets: list[tuple[str, str]] = []
        for path in self._credentials:
            try:
                variables = read_dotenv(path)
            except UsageError:  # not a file of variables
                continue
            secrets += Redactor.secrets_in_dotenv(variables)
        for path in self._git_settings:
            for found in _GIT_SECRET.finditer(path.read_text(errors="replace")):
                secret = found[1] or (found[2] or "").rpartition(":")[2]
                secrets.append(("git", secret.strip('"')))
        return Redactor(secrets)


def _version(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    waiting = [str(folder)]
    while waiting:
        # Copying reports a folder that cannot be read.
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


def _git_settings(entries: list[os.DirEntry[str]]) -> list[Path]:
    """Of the repository, its submodules and any that are nested in it."""
    found = []
    for git in (Path(entry) for entry in entries if entry.name == ".git"):
        if git.is_dir() and not git.is_symlink():
            found += [*git.glob("config*"), *git.glob("modules/**/config")]
    return [path for path in found if path.is_file()]


def _without_credentials(settings: bytes) -> bytes:
    sections = filter(_NEEDED_SECTION.match, _SECTION.split(settings))
    return _MAY_HOLD_A_SECRET.sub(b"", b"".join(sections))
