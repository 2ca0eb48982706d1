"""Letting Codex use a window that is larger than its catalogue of models allows."""

from __future__ import annotations

import json
import re
import threading
from typing import Any

import tomlkit

from soma_bench import InfrastructureError, Sandbox, files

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
_NO_SIDE_TRAFFIC = {"features": {"plugins": False, "apps": False}, "analytics": {"enabled": False}}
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
    config = tomlkit.dumps({"model": model, **_NO_SIDE_TRAFFIC})
    sandbox.write(f"{home}/config.toml", config.encode())

    def ask(*question: str) -> Any:
        env = {"HOME": home, "CODEX_HOME": home, "CODEX_SQLITE_HOME": home}
        done = sandbox.run([program, "debug", *question], cwd=home, env=env, timeout=_SECONDS)
        if done.exit_code != 0:
            raise InfrastructureError(f"Codex could not describe its models: {done.complaint()}")
        return files.loads(done.stdout)

    models: list[Json] = ask("models", "--bundled")["models"]
    entry = _entry_of(model, models)
    if window <= ((entry or _UNKNOWN_MODEL).get("max_context_window") or window):
        return None
    if entry is None:
        instructions = ask("prompt-input")[0]["content"][0]["text"]
        names = {"slug": model, "display_name": model}
        entry = _UNKNOWN_MODEL | names | {"base_instructions": instructions}
        models.append(entry)
    entry.update(context_window=window, max_context_window=window)
    return json.dumps({"models": models}).encode()


def _entry_of(model: str, models: list[Json]) -> Json | None:
    """As Codex chooses: the longest name that begins the model's, less one `vendor/`."""
    name = re.sub(r"^[\w-]+/(?=[^/]*$)", "", model)
    matching = [entry for entry in models if name.startswith(entry["slug"])]
    return max(matching, key=lambda entry: len(entry["slug"]), default=None)
