"""Settings that Codex itself will not take, such as a misspelt key."""

from __future__ import annotations

import tempfile
from pathlib import Path

import tomlkit

from soma_bench import Completed, Context, UsageError, options, processes
from soma_bench.agent_inputs import read_additions
from soma_bench_codex import _options
from soma_bench_codex._config import users_config

_BAD_CONFIG = "Error loading config.toml:"
_SECONDS = 120


def try_settings(context: Context, program: Path) -> None:
    """Raise `UsageError` if a Codex that runs on this machine refuses the user's settings.

    It reads them first, and then ends for lack of a prompt, before it has started anything.
    """
    additions = read_additions(context.settings)
    if not (additions.settings or additions.mcp_servers):
        return
    config = users_config(additions) | {"otel": {}, "analytics": {"enabled": False}}
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.toml").write_text(tomlkit.dumps(config), encoding="utf-8")
        argv = [str(program), "exec", "--strict-config", "--skip-git-repo-check", "-"]
        env = {"HOME": home, "CODEX_HOME": home}
        done = processes.run(argv, cwd=Path(home), env=env, timeout=_SECONDS, stop=context.stop)
    if refusal := refusal_in(done):
        raise UsageError(refusal.replace(f"{home}/", ""))


def refusal_in(done: Completed) -> str | None:
    """The message for the user, if Codex ended on its settings."""
    _, is_refused, said = done.stderr.decode(errors="replace").partition(_BAD_CONFIG)
    if not is_refused:
        return None
    return (
        f"Codex refused its settings:{said.rstrip()}\nCheck {options.AGENT_SETTINGS.flag}, "
        f"{options.MCP_SERVERS.flag} and {_options.VERSION.flag}."
    )
