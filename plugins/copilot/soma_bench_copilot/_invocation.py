"""The arguments, variables and prompt that Copilot CLI is started with."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from soma_bench import Job, ModelAccess, Sandbox, Settings, UsageError, options, programs
from soma_bench_copilot import _options
from soma_bench_copilot._install import PROGRAM, TOOLS

_SECONDS_FOR_BACKGROUND_COMMANDS = 120  # after the final answer; Copilot's own default is 600


@frozen(kw_only=True)
class Invocation:
    """The user's settings for Copilot, checked."""

    version: str
    args: tuple[str, ...]
    output_format: str
    context_limit: int
    api: str
    swe_exec_timeout: int

    @classmethod
    def of(cls, settings: Settings) -> Invocation:
        """Raises `UsageError` for a setting that would spoil the run."""
        version = programs.exact_version(settings, _options.VERSION)
        args = _user_args(settings)
        output_format = _value_of("--output-format", args) or settings[_options.OUTPUT_FORMAT]
        args = _with_default(args, "--output-format", output_format)
        args = _with_default(args, "--stream", "off")
        return cls(
            version=version,
            args=(*args, "--no-auto-update"),
            output_format=output_format,
            context_limit=_context_limit(settings),
            api=settings[_options.API],
            swe_exec_timeout=settings[_options.SWE_EXEC_TIMEOUT],
        )

    def describe(self) -> dict[str, Any]:
        """What a run stores of it."""
        return {
            "version": self.version,
            "args": list(self.args),
            "context_limit": self.context_limit,
            "api": self.api,
        }

    def argv(self, job: Job) -> list[str]:
        """Without the prompt, which goes to stdin, since it may be too long for an argument."""
        args = _with_default(self.args, "--session-id", job.session_id)
        return [f"{job.sandbox.path(TOOLS)}/copilot", *args]

    def env(self, sandbox: Sandbox, model: ModelAccess, *, unpacked: bool) -> dict[str, str]:
        """With `unpacked`, Copilot uses the mounted copy of what it would otherwise unpack."""
        program = sandbox.path(PROGRAM)
        package_cache = program if unpacked else sandbox.scratch
        return {
            **self._provider(model),
            **model.no_proxy,
            "COPILOT_OFFLINE": "true",
            "COPILOT_HOME": f"{sandbox.scratch}/copilot",
            "COPILOT_PKG_CACHE_HOME": f"{package_cache}/unpacked",
            # A login shell's PATH would go in front of the task's activated one.
            "COPILOT_DISABLE_LOGIN_SHELL_ENV": "1",
            "COPILOT_TASK_WAIT_TIMEOUT_SECONDS": str(_SECONDS_FOR_BACKGROUND_COMMANDS),
            "NODE_EXTRA_CA_CERTS": f"{sandbox.path(TOOLS)}/ca.pem",
            "SOMA_COPILOT_PROGRAM": f"{program}/copilot",
            "SOMA_SWE_EXEC_TIMEOUT": str(self.swe_exec_timeout),
            "SWE_BENCH_SANDBOX_REPO_PATH": sandbox.workdir,
        }

    def _provider(self, model: ModelAccess) -> dict[str, str]:
        variables = {
            "COPILOT_MODEL": model.model,
            "COPILOT_PROVIDER_API_KEY": model.token,
            "COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1",
            "COPILOT_PROVIDER_MAX_PROMPT_TOKENS": str(self.context_limit),
        }
        if self.api == "responses":
            variables["COPILOT_PROVIDER_WIRE_API"] = "responses"
        elif self.api == "anthropic":
            variables["COPILOT_PROVIDER_TYPE"] = "anthropic"
            variables["COPILOT_PROVIDER_BASE_URL"] = model.url
        return variables


def prompt_for(job: Job) -> str:
    """The task's text, and after it what Copilot should know of its sandbox."""
    notes = [
        "The repository is your working folder, and its dependencies are installed.",
        "Run commands directly; `swe-exec 'COMMAND'` runs one in the repository's root.",
    ]
    if job.sandbox.facts.get("network_isolated"):
        notes.append("There is no internet access.")
    return f"{job.prompt.rstrip()}\n\n{' '.join(notes)}\n"


def _context_limit(settings: Settings) -> int:
    """The one that the user gave Copilot, else the model's window, else the default."""
    real = settings[options.CONTEXT_WINDOW]
    if real is None or settings.origin(_options.CONTEXT_LIMIT):
        return settings[_options.CONTEXT_LIMIT]
    return real


def _user_args(settings: Settings) -> tuple[str, ...]:
    origin = settings.origin(_options.ARGS)
    try:
        args = tuple(shlex.split(settings[_options.ARGS]))
    except ValueError as error:
        raise UsageError(f"{origin} cannot be split into words: {error}.") from None
    for flag in ("-p", "--prompt", "-i", "--interactive"):
        if _value_of(flag, args) is not None:
            raise UsageError(f"{origin} has {flag}, which would replace the task. Remove it.")
    if _value_of("--model", args) is not None:
        raise UsageError(f"{origin} has --model. Give it to soma-bench, or set LLM_MODEL.")
    return args


def _value_of(flag: str, args: Sequence[str]) -> str | None:
    """None if the flag is absent, and empty if nothing follows it."""
    for word, following in zip(args, (*args[1:], ""), strict=False):
        if word == flag:
            return following
        if word.startswith(flag + "="):
            return word.partition("=")[2]
    return None


def _with_default(args: tuple[str, ...], flag: str, value: str) -> tuple[str, ...]:
    if _value_of(flag, args) is not None:
        return args
    return (*args, flag, value)
