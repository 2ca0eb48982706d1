"""Running a user's command as the agent."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import evolve, field, frozen

from soma_bench import (
    Completed,
    Ending,
    InfrastructureError,
    Job,
    Mount,
    Result,
    Sandbox,
    Settings,
    Task,
    UsageError,
)
from soma_bench.files import path_sha256
from soma_bench_command._options import COMMAND, ENV, MOUNT
from soma_bench_command._secrets import read_variable, refuse_key

LONGEST_ARGUMENT = 128 * 1024 - 1
"""In bytes: Linux's MAX_ARG_STRLEN, less the closing NUL."""

_COULD_NOT_START = (126, 127)
_STDOUT_DROPPED = "command_stdout_dropped"


@frozen
class CommandAgent:
    """A program that is run in the task's repository, with the prompt as its last argument."""

    argv: tuple[str, ...]
    mounts: tuple[Mount, ...]
    env: Mapping[str, str] = field(factory=dict, repr=False)
    command_origin: str = field(default=COMMAND.flag, kw_only=True)
    """Where the user gave the command, for messages."""
    mount_origin: str = field(default=MOUNT.flag, kw_only=True)
    """Likewise for the mounts."""
    program_was_found: bool = field(default=False, kw_only=True)
    """It is known to be there, so a shell's codes for a missing program are the agent's own."""

    @classmethod
    def of(cls, settings: Settings) -> CommandAgent:
        """The agent that the command backend's options describe, checked by `refuse_secrets`."""
        agent = cls(
            split_command(settings[COMMAND]),
            tuple(Mount.parse(text, MOUNT.flag) for text in settings[MOUNT]),
            dict(read_variable(text, settings) for text in settings[ENV]),
        )
        agent.refuse_secrets(settings)
        return agent

    def refuse_secrets(self, settings: Settings) -> None:
        """Raise `UsageError` if a mount holds `.env`, or an argument holds the endpoint's key."""
        dotenv = Path(".env")
        if dotenv.is_file():
            self._refuse_mounts_of(dotenv, "your settings and keys")
        for word in self.argv:
            refuse_key(word, self.command_origin, settings)

    def refuse_results(self, run_folder: Path) -> None:
        """Raise `UsageError` if a mount holds the run's folder, with other attempts' answers."""
        self._refuse_mounts_of(run_folder, "the run's own results")

    def file_hash(self, path: Path) -> str:
        """A hash of one of the agent's files or folders, so that an edit refuses a resume."""
        try:
            if not path.is_dir() and not path.is_file():  # reading a pipe would never end
                raise UsageError(
                    f"{self.mount_origin} {path}: only files and folders can be mounted."
                )
            return path_sha256(path)
        except OSError as error:
            raise UsageError(f"cannot be read: {error.strerror}", where=error.filename) from None

    def prepare(self, task: Task) -> Sequence[Mount]:
        return self.mounts

    def solve(self, job: Job) -> Ending:
        prompt = job.prompt.encode(errors="replace")
        prompt_file = f"{job.sandbox.scratch}/prompt.txt"
        job.sandbox.write(prompt_file, prompt)
        last_argument, warnings = _last_argument(prompt, prompt_file)

        argv = [self._located(word, job.sandbox) for word in self.argv]
        env = {name: self._located(value, job.sandbox) for name, value in self.env.items()}
        env["SOMA_PROMPT_FILE"] = prompt_file
        if job.model:
            env |= job.model.env
        done = job.run([*argv, last_argument], env=env)

        if not self.program_was_found and _never_started(done, job):
            raise InfrastructureError(
                f"{self.command_origin} could not start {self.argv[0]!r} in the sandbox "
                f"({done.complaint()}). It runs in the task's repository: name a program that the "
                f"task's image has, or bring in your own with {self.mount_origin} and name it by "
                "its absolute path.",
                retryable=False,
            )
        ending = evolve(Ending.of(done), warnings=warnings)
        if done.stdout_dropped:
            return evolve(ending, metadata={_STDOUT_DROPPED: done.stdout_dropped})
        return ending

    def _refuse_mounts_of(self, private: Path, what: str) -> None:
        for mount in self.mounts:
            if private.resolve().is_relative_to(mount.source):
                raise UsageError(
                    f"{self.mount_origin} {mount.source} would show the agent {private}, {what}. "
                    "Mount only the agent's own files."
                )

    def _located(self, text: str, sandbox: Sandbox) -> str:
        """`text` with each mount's target spelt as this sandbox has it."""
        if not self.mounts:
            return text
        # The longest first, since one target may lie inside another.
        targets = sorted((mount.target for mount in self.mounts), key=len, reverse=True)
        any_target = "|".join(map(re.escape, targets))
        # The target /agent is in /agent/lib, but not in /agents or /my/agent.
        whole_path = rf"(?<![\w./-])({any_target})(?![\w.-])"
        return re.sub(whole_path, lambda found: sandbox.path(found[0]), text)


def split_command(command: str | None) -> tuple[str, ...]:
    """The words of `--command`, as a shell would split them. Nothing is expanded."""
    try:
        argv = tuple(shlex.split(command or ""))
    except ValueError as error:
        raise UsageError(f"{COMMAND.flag} cannot be split into words: {error}.") from None
    if not argv:
        raise UsageError(f"--backend command needs {COMMAND.flag} {COMMAND.metavar}.")
    return argv


def stdout_was_cut(result: Result) -> bool:
    """Whether a `CommandAgent` printed so much that the attempt's log lacks the middle of it."""
    return _STDOUT_DROPPED in result.metadata


def _last_argument(prompt: bytes, prompt_file: str) -> tuple[str, tuple[str, ...]]:
    """The prompt, or if no argument can hold it, a pointer to it and a warning. It is never cut."""
    if b"\0" in prompt:
        cause = "holds a NUL byte"
    elif len(prompt) > LONGEST_ARGUMENT:
        cause = f"is {len(prompt)} bytes long"
    else:
        return prompt.decode(), ()
    warning = (
        f"The prompt {cause}, too much for an argument. The agent's last argument "
        "named the file $SOMA_PROMPT_FILE instead, which holds all of it."
    )
    return f"Your task is in the file {prompt_file}. Read all of it, then do it.", (warning,)


def _never_started(done: Completed, job: Job) -> bool:
    """A shell's codes for a missing program or interpreter, before any sign of an agent's work."""
    if done.exit_code not in _COULD_NOT_START:
        return False
    if job.model is None:
        return True
    usage = job.model.usage()
    return usage.calls + usage.failed_calls == 0
