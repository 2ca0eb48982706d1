"""The arguments and prompt that Codex is started with."""

from __future__ import annotations

from attrs import frozen

from soma_bench import Job, Sandbox, Settings, UsageError, options, programs
from soma_bench.agent_inputs import read_additions
from soma_bench_codex import _config, _options

SETUP_REVISION = 1
"""Raise it with each change to what Codex is given, so that unlike arms are blocked."""

# Codex summarises at nine tenths of the window, and its first request has up to 13,000 tokens.
_SMALLEST_WINDOW = 16_000


@frozen(kw_only=True)
class Invocation:
    """The user's settings for Codex, checked."""

    version: str
    context_window: int | None

    @classmethod
    def of(cls, settings: Settings) -> Invocation:
        """Raises `UsageError` for a setting that would spoil the run."""
        window = settings[options.CONTEXT_WINDOW]
        if window and window < _SMALLEST_WINDOW:
            raise UsageError(
                f"Codex needs a window of {_SMALLEST_WINDOW:,} tokens or more, and the model's is "
                f"{window:,}. If it really has more, say so with {options.CONTEXT_WINDOW.flag}."
            )
        _config.check(read_additions(settings))
        version = programs.exact_version(settings, _options.VERSION)
        return cls(version=version, context_window=window)


def args_for(job: Job) -> list[str]:
    """Those of `codex exec`, without the prompt, which goes to stdin."""
    args = ["--json", "--strict-config", "--skip-git-repo-check"]
    if "hooks" in job.additions.settings:
        # They are the user's own. Nobody is there to approve them, and Codex would skip them.
        args.append("--dangerously-bypass-hook-trust")
    return [*args, "-"]


def has_network(sandbox: Sandbox) -> bool:
    """Whether the agent's commands may reach the internet."""
    return not sandbox.facts.get("network_isolated")


def prompt_for(job: Job) -> bytes:
    """The task's text, and after it the truth in place of Codex's own note on permissions."""
    prompt = job.prompt
    if not has_network(job.sandbox):
        prompt = f"{prompt.rstrip()}\n\nCommands need no approval. There is no internet access.\n"
    return prompt.encode(errors="replace")
