"""The user's settings, checked, and the gateway's configuration that follows from them."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Iterable
from typing import Any, NoReturn

from attrs import frozen

from soma_bench import Settings, UsageError, options
from soma_bench.providers import provider_name
from soma_bench_openclaw import _options
from soma_bench_openclaw._engine_folder import EngineFolder

_THINKING = ("off", "minimal", "low", "medium", "high", "xhigh", "adaptive", "max", "ultra")
# The proxy ends a call, after its retries. OpenClaw must not give up before it.
_A_DAY = 86_400
_SMALLEST_WINDOW = 4000  # OpenClaw refuses to start below it
TOOLS = ["read", "write", "edit", "apply_patch", "exec", "process"]


@frozen(kw_only=True)
class Setup:
    version: str
    model: str
    openrouter: bool
    context_window: int
    max_output: int
    concurrency: int
    timeout: int
    """The limit in `--openclaw-command`, in seconds, or 0."""
    thinking: str | None
    engine: EngineFolder | None

    @classmethod
    def of(cls, settings: Settings) -> Setup:
        version = settings[_options.VERSION]
        if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.-]+)?", version):
            example = _options.VERSION.default
            raise UsageError(f"--openclaw-version is {version!r}; name a release, like {example}.")
        arguments = _agent_arguments(settings)
        # To OpenClaw an @ starts a profile's name. The proxy sends the model's true id.
        model = (settings[options.MODEL] or "model").removeprefix("openrouter/").replace("@", "-")
        window = _context_window(settings)
        return cls(
            version=version,
            model=model,
            openrouter=provider_name(settings) == "OpenRouter",
            context_window=window,
            max_output=_max_output(settings, window),
            concurrency=settings[options.CONCURRENCY],
            timeout=arguments.timeout,
            thinking=arguments.thinking,
            engine=EngineFolder.of(settings),
        )

    @property
    def longest_prompt(self) -> int:
        """Providers count the room for the reply as part of the window."""
        return max(self.context_window - self.max_output, self.context_window // 2)

    def describe(self) -> dict[str, Any]:
        off = {_options.DISABLE_PLUGIN.name: True}
        plugin = self.engine and {
            "name": self.engine.name,
            "sha256": self.engine.sha256,
            "off": off,
        }
        return {"version": self.version, "context_window": self.context_window, "plugin": plugin}

    def config(self, home: str, agents: Iterable[str], *, compaction: bool) -> dict[str, Any]:
        """`openclaw.json`. It holds no secret: the host plugin adds each call's token."""
        model = {
            "id": self.model,
            "name": self.model,
            "contextWindow": self.context_window,
            "maxTokens": self.max_output,
            "reasoning": self.thinking not in (None, "off"),
            "compat": self._compat(),
        }
        provider = {
            "api": "openai-completions",
            "baseUrl": "http://127.0.0.1:0/v1",
            "apiKey": "unused",
            "timeoutSeconds": _A_DAY,
            "models": [model],
        }
        defaults = {
            "model": f"soma/{self.model}",
            "skipBootstrap": True,
            "contextInjection": "never",
            "skills": [],
            "heartbeat": {"every": "0m"},
            "maxConcurrent": 2 * self.concurrency + 8,  # with room for runs that are being aborted
            "compaction": {
                "enabled": compaction,
                "memoryFlush": {"enabled": False},
                # A summary that failed this check of its headings would end the attempt.
                "qualityGuard": {"enabled": False},
                "timeoutSeconds": _A_DAY,
            },
            "sandbox": {
                "mode": "all",
                "backend": "task",
                "scope": "session",
                "workspaceAccess": "rw",
                "prune": {"idleHours": 0, "maxAgeDays": 0},
            },
        }
        host_config = {"keepCallIds": self.openrouter or "gemini" in self.model.lower()}
        return {
            "models": {
                "mode": "replace",
                "catalogRefresh": {"enabled": False},
                "providers": {"soma": provider},
            },
            "agents": {
                "ownership": "explicit",
                "defaults": defaults,
                # The prompt names the workspace, so all have the same. No tool reaches it.
                "entries": {agent: {"workspace": f"{home}/workspace"} for agent in agents},
            },
            "tools": {
                "allow": TOOLS,
                "toolSearch": False,
                "elevated": {"enabled": False},
                "exec": {"host": "sandbox", "notifyOnExit": False},
            },
            "plugins": {
                "enabled": True,
                "allow": ["soma-host"],
                "load": {"paths": [f"{home}/js/host"]},
                "slots": {"memory": "none"},
                "entries": {"soma-host": {"enabled": True, "config": host_config}},
            },
            "gateway": {
                "mode": "local",
                "bind": "loopback",
                "auth": {"mode": "token", "token": "${OPENCLAW_GATEWAY_TOKEN}"},
                "controlUi": {"enabled": False},
            },
            "logging": {"file": f"{home}/tmp/openclaw.log"},
            # Its workers leak memory, and can close an agent's database under it.
            "session": {"maintenance": {"mode": "warn"}},
            "cron": {"enabled": False},
            "update": {"checkOnStart": False},
        }

    def _compat(self) -> dict[str, Any]:
        """OpenClaw tells providers by their URL, and behind the proxy it sees only ours."""
        compat: dict[str, Any] = {"supportsUsageInStreaming": True, "supportsReasoningEffort": True}
        if self.openrouter:
            compat["thinkingFormat"] = "openrouter"
            if self.model.startswith("anthropic/"):  # without marks, nothing is cached
                compat["cacheControlFormat"] = "anthropic"
        return compat


def _context_window(settings: Settings) -> int:
    real = settings[options.CONTEXT_WINDOW]
    if real is None or settings.origin(_options.CONTEXT_WINDOW):
        return settings[_options.CONTEXT_WINDOW]
    if real < _SMALLEST_WINDOW:
        raise UsageError(
            f"The model's window is {real:,} tokens, and OpenClaw needs {_SMALLEST_WINDOW:,}. "
            "Give the server a larger one, or correct it with --context-window."
        )
    return real


def _max_output(settings: Settings, window: int) -> int:
    """The default must leave most of a small window to the prompt."""
    tokens = settings[_options.MAX_OUTPUT]
    return tokens if settings.origin(_options.MAX_OUTPUT) else min(tokens, window // 4)


def _agent_arguments(settings: Settings) -> argparse.Namespace:
    """Read them as `openclaw agent` would. Its others choose sessions, models and channels."""
    text = settings[_options.COMMAND]

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise UsageError(
                f"{settings.origin(_options.COMMAND)} is {text!r}: {message}. It takes "
                "--timeout SECONDS, --thinking LEVEL, --verbose on|off and --json."
            )

    parser = Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--timeout", type=int, default=0)
    parser.add_argument("--thinking", choices=_THINKING)
    parser.add_argument("--verbose", choices=("on", "off"))
    parser.add_argument("--json", action="store_true")
    try:
        arguments = parser.parse_args(shlex.split(text))
    except ValueError as error:
        parser.error(str(error).lower())
    if arguments.timeout < 0:
        parser.error("the timeout is negative")
    return arguments
