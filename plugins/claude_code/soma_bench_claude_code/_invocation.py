"""Claude Code's arguments and prompt, as the SOMA network gives them through the Agent SDK."""

from __future__ import annotations

import json
import os
from typing import Any

from attrs import evolve, frozen

from soma_bench import Context, Job, Sandbox, Settings, UsageError, is_local, options, programs
from soma_bench_claude_code import _options

SETUP_REVISION = 1
"""Raise it with each change to what Claude Code is given, so that unlike arms are blocked."""

_DENIED_BY_THE_NETWORK = (
    *("Workflow", "CronCreate", "CronDelete", "CronList", "ScheduleWakeup"),
    *("SendMessage", "ListAgents", "EnterWorktree", "ExitWorktree"),
)
_WEB_TOOLS = ("WebSearch", "WebFetch")
_TOOLS_THAT_ASK = ("Bash", "Read", "Edit", "Write", "NotebookEdit", "Agent", "Skill")
_BYPASS = "bypassPermissions"
# Claude Code keeps 13,000 tokens and room for a reply free, and its first request has 11,000.
_SMALLEST_WINDOW = 32_000
_ROOMY_WINDOW = 64_000


@frozen(kw_only=True)
class Invocation:
    """The user's settings for Claude Code, checked."""

    version: str
    permission_mode: str
    max_turns: int | None
    disallowed_tools: str | None
    """The user's own list, as it was given."""
    context_window: int | None
    allowed_tools: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> Invocation:
        """Raises `UsageError` for a setting that would spoil the run."""
        window = settings[options.CONTEXT_WINDOW]
        if window and window < _SMALLEST_WINDOW:
            raise UsageError(
                f"The model's window is {window:,} tokens, and Claude Code needs at least "
                f"{_SMALLEST_WINDOW:,}. Use another model, or a larger "
                f"{options.CONTEXT_WINDOW.flag} if this one has it."
            )
        return cls(
            version=programs.exact_version(settings, _options.VERSION),
            permission_mode=settings[_options.PERMISSION_MODE],
            max_turns=max(settings[_options.MAX_TURNS] or 0, 0) or None,
            disallowed_tools=settings[_options.DISALLOWED_TOOLS],
            context_window=window,
        )

    def for_sandboxes_of(self, context: Context) -> Invocation:
        """Claude Code lets root skip its permission checks only in a container."""
        is_unconfined = is_local(context.registry.sandboxes.chosen(context.settings))
        if not (self.permission_mode == _BYPASS and is_unconfined and os.getuid() == 0):
            return self
        context.warn(
            f"Claude Code refuses {_BYPASS} to root outside a container. It runs in dontAsk mode "
            "with its tools allowed, where they cannot edit .git or .claude. To match the "
            "SOMA network, use a container or another user."
        )
        return evolve(self, permission_mode="dontAsk", allowed_tools=_TOOLS_THAT_ASK)

    def describe(self) -> dict[str, Any]:
        """What a run stores of it."""
        return {
            "version": self.version,
            "permission_mode": self.permission_mode,
            "max_turns": self.max_turns,
            "disallowed_tools": self.disallowed_tools,
        }

    @property
    def output_cap(self) -> int | None:
        """For a small window. With its own cap, Claude Code would summarise at every turn."""
        window = self.context_window
        return window // 8 if window and window < _ROOMY_WINDOW else None

    def limits(self) -> dict[str, str]:
        """The variables that tell Claude Code the model's window."""
        limits = {
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": self.context_window,  # if it does not know the model
            "CLAUDE_CODE_AUTO_COMPACT_WINDOW": self.context_window,  # if it does
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": self.output_cap,
        }
        return {name: str(tokens) for name, tokens in limits.items() if tokens}

    def denied_tools(self, sandbox: Sandbox) -> list[str]:
        """The web tools are offered only in a container that has a network."""
        tools = list(_DENIED_BY_THE_NETWORK)
        if self.disallowed_tools is not None:
            tools = [name.strip() for name in self.disallowed_tools.split(",") if name.strip()]
        if sandbox.is_local or sandbox.facts.get("network_isolated"):
            tools += [name for name in _WEB_TOOLS if name not in tools]
        return tools

    def args(self, job: Job) -> list[str]:
        """Without the prompt, which goes to stdin. The SDK's system prompt is the empty one."""
        assert job.model is not None
        args = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
        args += ["--system-prompt", "", f"--model={job.model.model}"]
        args += [f"--permission-mode={self.permission_mode}", f"--session-id={job.session_id}"]
        if self.max_turns:
            args.append(f"--max-turns={self.max_turns}")
        if denied := self.denied_tools(job.sandbox):
            args.append(f"--disallowedTools={','.join(denied)}")
        if self.allowed_tools:
            allowed = [*self.allowed_tools, *(f"mcp__{name}" for name in job.additions.mcp_servers)]
            args.append(f"--allowedTools={','.join(allowed)}")
        return args


def prompt_for(job: Job) -> str:
    """The task's text, and after it what Claude Code should know of its sandbox."""
    notes = ["The repository is your working folder, and its dependencies are installed."]
    if job.sandbox.facts.get("network_isolated"):
        notes.append("There is no internet access.")
    prompt = f"{job.prompt.rstrip()}\n\n{' '.join(notes)}\n"
    if prompt.lstrip().startswith("/"):  # it would be run as one of Claude Code's own commands
        prompt = f"Your task:\n\n{prompt}"
    return prompt.encode(errors="replace").decode()


def as_input(prompt: str) -> bytes:
    """The one line that Claude Code reads from stdin."""
    message = {"role": "user", "content": prompt}
    return json.dumps({"type": "user", "message": message}).encode() + b"\n"
