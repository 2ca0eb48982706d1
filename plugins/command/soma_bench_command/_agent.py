"""Running a user's command as the agent."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from attrs import evolve, field, frozen

from soma_bench import (
    Completed,
    Ending,
    Failure,
    Job,
    Mount,
    Result,
    Settings,
    Task,
    UsageError,
)
from soma_bench.agent_inputs import read_variables, refuse_key
from soma_bench_command._options import COMMAND, ENV, MOUNT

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
            read_variables(ENV, settings),
        )
        agent.refuse_secrets(settings)
        return agent

    def refuse_secrets(self, settings: Settings) -> None:
        """Raise `UsageError` if an argument holds the key. The runner checks the mounts."""
        for word in self.argv:
            refuse_key(word, self.command_origin, settings)

    def prepare(self, task: Task) -> Sequence[Mount]:
        return self.mounts

    def solve(self, job: Job) -> Ending:
        prompt = job.prompt.encode(errors="replace")
        prompt_file = f"{job.sandbox.scratch}/prompt.txt"
        job.sandbox.write(prompt_file, prompt)
        last_argument, warnings = _last_argument(prompt, prompt_file)

        own = {mount.target: job.sandbox.path(mount.target) for mount in self.mounts}
        located = evolve(job.additions, places={**job.additions.places, **own}).located
        argv, env = located(self.argv), located(self.env)
        env["SOMA_PROMPT_FILE"] = prompt_file
        if job.model:
            env |= job.model.env
        done = job.run([*argv, last_argument], env=env)

        ending = evolve(Ending.of(done), warnings=warnings, if_no_call=self._not_started(done))
        if done.stdout_dropped:
            return evolve(ending, metadata={_STDOUT_DROPPED: done.stdout_dropped})
        return ending

    def _not_started(self, done: Completed) -> Failure | None:
        """A shell's codes for a missing program or interpreter, unless an agent was at work."""
        if self.program_was_found or done.exit_code not in _COULD_NOT_START:
            return None
        message = (
            f"{self.command_origin} could not start {self.argv[0]!r} in the sandbox "
            f"({done.complaint()}). It runs in the task's repository: name a program that the "
            f"task's image has, or bring in your own with {self.mount_origin} and name it by "
            "its absolute path."
        )
        return Failure("infrastructure", "run", message)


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
