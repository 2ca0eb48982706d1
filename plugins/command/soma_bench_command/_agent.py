"""Running a user's command as the agent."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from soma_bench import (
    Completed,
    Ending,
    InfrastructureError,
    Job,
    Mount,
    Sandbox,
    Settings,
    Task,
    UsageError,
    options,
)
from soma_bench.files import path_sha256
from soma_bench_command._options import COMMAND, ENV, MOUNT

_LONGEST_ARGUMENT = 128 * 1024 - 1  # Linux's MAX_ARG_STRLEN, less the closing NUL
_COULD_NOT_START = (126, 127)
_SHORTEST_KEY = 12
_OURS = ("OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")


@frozen
class CommandAgent:
    argv: tuple[str, ...]
    mounts: tuple[Mount, ...]
    env: Mapping[str, str] = field(repr=False)

    @classmethod
    def of(cls, settings: Settings) -> CommandAgent:
        mounts = tuple(Mount.parse(text, MOUNT.flag) for text in settings[MOUNT])
        if Path(".env").is_file():
            refuse_mounts_of(Path(".env"), "your settings and keys", mounts)
        env = dict(_variable(text, settings) for text in settings[ENV])
        argv = _argv(settings[COMMAND])
        for word in argv:
            _refuse_key(word, COMMAND.flag, settings)
        return cls(argv, mounts, env)

    def describe(self) -> dict[str, Any]:
        hashes = {mount.target: _sha256(mount.source) for mount in self.mounts}
        return {"version": None, "command": list(self.argv), "mounts": hashes}

    def prepare(self, task: Task) -> Sequence[Mount]:
        return self.mounts

    def solve(self, job: Job) -> Ending:
        prompt = job.prompt.encode(errors="replace")
        prompt_file = f"{job.sandbox.scratch}/prompt.txt"
        job.sandbox.write(prompt_file, prompt)
        argument, warnings = _last_argument(prompt, prompt_file)
        argv = [self._located(word, job.sandbox) for word in self.argv]
        env = {name: self._located(value, job.sandbox) for name, value in self.env.items()}
        env |= {"SOMA_PROMPT_FILE": prompt_file, **(job.model.env if job.model else {})}
        done = job.run([*argv, argument], env=env)
        if _never_started(done, job):
            raise InfrastructureError(
                f"--command could not start {self.argv[0]!r} in the sandbox ({done.complaint()}). "
                "It runs in the task's repository: name a program that the task's image has, or "
                f"bring in your own with {MOUNT.flag} and name it by its absolute path.",
                retryable=False,
            )
        return evolve(Ending.of(done), warnings=warnings)

    def _located(self, text: str, sandbox: Sandbox) -> str:
        """`text` with each mount's target spelt as this sandbox has it."""
        if not self.mounts:
            return text
        targets = sorted((mount.target for mount in self.mounts), key=len, reverse=True)
        whole_path = rf"(?<![\w./-])({'|'.join(map(re.escape, targets))})(?![\w.-])"
        return re.sub(whole_path, lambda found: sandbox.path(found[0]), text)


def refuse_mounts_of(private: Path, what: str, mounts: Sequence[Mount]) -> None:
    for mount in mounts:
        if private.resolve().is_relative_to(mount.source):
            raise UsageError(
                f"{MOUNT.flag} {mount.source} would show the agent {private}, {what}. "
                "Mount only the agent's own files."
            )


def _argv(command: str | None) -> tuple[str, ...]:
    try:
        argv = tuple(shlex.split(command or ""))
    except ValueError as error:
        raise UsageError(f"--command cannot be split into words: {error}.") from None
    if not argv:
        raise UsageError("--backend command needs --command 'PROGRAM ARGS'.")
    return argv


def _variable(text: str, settings: Settings) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise UsageError(f"{ENV.flag} takes NAME or NAME=VALUE, and {name!r} is not a name.")
    if name in _OURS:
        raise UsageError(f"{ENV.flag} {name}: this is set for the agent, to point at the proxy.")
    if not equals:
        if name not in settings.environment:
            raise UsageError(f"{ENV.flag} {name}: no such variable is set. Give {name}=VALUE.")
        value = settings.environment[name]
    _refuse_key(value, f"{ENV.flag} {name}", settings)
    return name, value


def _refuse_key(text: str, origin: str, settings: Settings) -> None:
    """A short key is a placeholder such as `1` or `ollama`, and may be common text."""
    held = (settings.environment.get(name, "").strip() for name in options.API_KEY.env)
    keys = (settings[options.API_KEY] or "", *held)
    if any(len(key) >= _SHORTEST_KEY and key in text for key in keys):
        raise UsageError(
            f"{origin} would hand the agent your real key. "
            "The agent finds a token of its own in OPENAI_API_KEY and ANTHROPIC_API_KEY."
        )


def _sha256(path: Path) -> str:
    try:
        if not path.is_dir() and not path.is_file():  # reading a pipe would never end
            raise UsageError(f"{MOUNT.flag} {path}: only files and folders can be mounted.")
        return path_sha256(path)
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot be read: {error.strerror}") from None


def _last_argument(prompt: bytes, prompt_file: str) -> tuple[str, tuple[str, ...]]:
    """The prompt, or if no argument can hold it, a pointer to it and a warning. It is never cut."""
    if len(prompt) <= _LONGEST_ARGUMENT and b"\0" not in prompt:
        return prompt.decode(), ()
    cause = "holds a NUL byte" if b"\0" in prompt else f"is {len(prompt)} bytes long"
    warning = (
        f"The prompt {cause}, too much for an argument. The agent's last argument "
        "named the file $SOMA_PROMPT_FILE instead, which holds all of it."
    )
    return f"Your task is in the file {prompt_file}. Read all of it, then do it.", (warning,)


def _never_started(done: Completed, job: Job) -> bool:
    """A shell's codes for a missing program or interpreter, before any sign of an agent's work."""
    usage = job.model.usage() if job.model else None
    return done.exit_code in _COULD_NOT_START and not (usage and usage.calls + usage.failed_calls)
