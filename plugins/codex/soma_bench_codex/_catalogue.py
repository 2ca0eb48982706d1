"""Letting Codex use a window that is larger than its catalogue of models allows."""

from __future__ import annotations

import json
import re
import threading
from typing import Any

import tomlkit

from soma_bench import Completed, InfrastructureError, Sandbox, files, options
from soma_bench.messages import as_chat
from soma_bench_codex import _options
from soma_bench_codex._config import DEFAULTS

Json = dict[str, Any]

# What Codex assumes of a model that it does not know. A test holds the two to the same requests.
_UNKNOWN_MODEL: Json = {
    "max_context_window": 272_000,
    "supported_reasoning_levels": [],
    "shell_type": "unified_exec",
    "visibility": "none",
    "supported_in_api": True,
    "priority": 99,
    "support_verbosity": False,
    "truncation_policy": {"mode": "bytes", "limit": 10_000},
    "experimental_supported_tools": [],
    "include_apps_usage_instructions": False,
}
# Its address is no URL, so a turn fails at once, and without any traffic.
_NOWHERE = {
    "name": "none",
    "base_url": "nowhere:",
    "request_max_retries": 0,
    "stream_max_retries": 0,
}
_LOGGED_REQUEST = re.compile(rb"POST to nowhere:\S* (\{.*\})")
_SECONDS = 300


class Catalogue:
    """Codex cuts `model_context_window` down to its catalogue's maximum, and says nothing."""

    def __init__(self) -> None:
        self._widened: dict[tuple[str, int], bytes | None] = {}
        self._lock = threading.Lock()

    def widened(self, sandbox: Sandbox, program: str, model: str, window: int) -> bytes | None:
        """A catalogue in which the model has that window, or None if Codex's own will do.

        The first attempt asks the program, which may not run on this machine, in its sandbox.
        """
        with self._lock:
            if (model, window) not in self._widened:
                self._widened[model, window] = _widen(sandbox, program, model, window)
            return self._widened[model, window]


def _widen(sandbox: Sandbox, program: str, model: str, window: int) -> bytes | None:
    home = f"{sandbox.scratch}/codex-questions"
    config = {"model": model, "model_provider": "none", "model_providers": {"none": _NOWHERE}}
    sandbox.write(f"{home}/config.toml", tomlkit.dumps(DEFAULTS | config).encode())

    def ask(*args: str, **variables: str) -> Completed:
        env = {"HOME": home, "CODEX_HOME": home, "CODEX_SQLITE_HOME": home, **variables}
        return sandbox.run([program, *args], cwd=home, env=env, timeout=_SECONDS)

    listed = ask("debug", "models", "--bundled")
    if listed.exit_code != 0:
        raise InfrastructureError(f"Codex could not list its models: {listed.complaint()}")
    models: list[Json] = files.loads(listed.stdout)["models"]
    entry = _entry_of(model, models)
    if window <= ((entry or _UNKNOWN_MODEL).get("max_context_window") or window):
        return None
    if entry is None:
        entry = _UNKNOWN_MODEL | {"slug": model, "display_name": model}
        models.append(entry)
    # Codex edits the system prompts of its own catalogue, but sends those of any other as they are.
    prompt = _system_prompt(ask("exec", "--skip-git-repo-check", "Hello.", RUST_LOG="trace"))
    messages = (entry.get("model_messages") or {}) | {"instructions_template": prompt}
    entry.update(context_window=window, max_context_window=window, model_messages=messages)
    return json.dumps({"models": models}).encode()


def _system_prompt(traced: Completed) -> str:
    """No command prints it, but the log of a turn has the request that Codex tried to send."""
    found = _LOGGED_REQUEST.search(traced.stderr)
    if not found:
        raise InfrastructureError(
            "Codex did not show its system prompt, so it cannot be given this model's window. Use "
            f"the default {_options.VERSION.flag}, or a smaller {options.CONTEXT_WINDOW.flag}.",
            retryable=traced.timed_out,
        )
    chat = as_chat("responses", files.loads(found[1]))
    return next(str(message["content"]) for message in chat if message["content"])


def _entry_of(model: str, models: list[Json]) -> Json | None:
    """As Codex chooses: the longest name that begins the model's, less one `vendor/`."""
    name = re.sub(r"^[\w-]+/(?=[^/]*$)", "", model)
    matching = [entry for entry in models if name.startswith(entry["slug"])]
    return max(matching, key=lambda entry: len(entry["slug"]), default=None)
