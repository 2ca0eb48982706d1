"""The user's settings for OpenClaw, checked."""

from __future__ import annotations

import argparse
import re
import shlex
from typing import Any, NoReturn

from attrs import frozen

from soma_bench import Settings, UsageError, options
from soma_bench.providers import is_openrouter
from soma_bench_openclaw import _options
from soma_bench_openclaw._engine_folder import EngineFolder

_THINKING = ("off", "minimal", "low", "medium", "high", "xhigh", "adaptive", "max", "ultra")
_SMALLEST_WINDOW = 4000  # OpenClaw refuses to start below it


@frozen(kw_only=True)
class Setup:
    """All that decides how OpenClaw runs in one arm."""

    version: str
    model: str
    """The name that OpenClaw knows it by."""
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
        """Raises `UsageError` for a setting that OpenClaw could not run with."""
        version = settings[_options.VERSION]
        if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.-]+)?", version):
            raise UsageError(
                f"{_options.VERSION.flag} is {version!r}; name a release, like "
                f"{_options.VERSION.default}."
            )
        arguments = _agent_arguments(settings)
        # To OpenClaw an @ starts a profile's name. The proxy sends the model's true id.
        model = (settings[options.MODEL] or "model").removeprefix("openrouter/").replace("@", "-")
        window = _context_window(settings)
        return cls(
            version=version,
            model=model,
            openrouter=is_openrouter(settings),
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
        """What a run stores of it. A folder resumes only if this is the same, key for key."""
        plugin = None
        if self.engine:
            off = {_options.DISABLE_PLUGIN.name: True}
            plugin = {"name": self.engine.name, "sha256": self.engine.sha256, "off": off}
        return {"version": self.version, "context_window": self.context_window, "plugin": plugin}


def _context_window(settings: Settings) -> int:
    """The one that the user gave OpenClaw, else the model's own, else the default."""
    real = settings[options.CONTEXT_WINDOW]
    if real is None or settings.origin(_options.CONTEXT_WINDOW):
        return settings[_options.CONTEXT_WINDOW]
    if real < _SMALLEST_WINDOW:
        raise UsageError(
            f"The model's window is {real:,} tokens, and OpenClaw needs {_SMALLEST_WINDOW:,}. "
            f"Give the server a larger one, or correct it with {options.CONTEXT_WINDOW.flag}."
        )
    return real


def _max_output(settings: Settings, window: int) -> int:
    """The default must leave most of a small window to the prompt."""
    tokens = settings[_options.MAX_OUTPUT]
    if settings.origin(_options.MAX_OUTPUT):
        return tokens
    return min(tokens, window // 4)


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
