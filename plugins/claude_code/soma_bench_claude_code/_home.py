"""Claude Code's empty home and its variables, which no setting of the user or the image reaches."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from attrs import frozen

from soma_bench import Job, ModelAccess

# It runs after the task's environment has been activated, which may have set anything.
_LAUNCHER = """\
for name in "${!CLAUDE@}" "${!ANTHROPIC_@}"; do
    [[ " $SOMA_CLAUDE_VARIABLES " == *" $name "* ]] || unset "$name"
done
# The agent's commands get the task's home back, since its tools may keep their files there.
printf 'export HOME=%q\\n' "$HOME" > "$CLAUDE_ENV_FILE"
export HOME=$SOMA_CLAUDE_HOME CLAUDE_CODE_SHELL=$BASH
unset SOMA_CLAUDE_HOME SOMA_CLAUDE_VARIABLES
exec "$@"
"""
_AS_ON_THE_NETWORK = {
    "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
    "CLAUDE_AGENT_SDK_VERSION": "0.2.154",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
}
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS")),
)
_INSTRUCTION_FILES = ("CLAUDE.md", "CLAUDE.local.md", ".claude/**")
_A_DAY_IN_MS = str(24 * 3600 * 1000)


@frozen
class Home:
    """A folder outside the repository for all that Claude Code writes."""

    job: Job
    model: ModelAccess

    @property
    def launcher(self) -> list[str]:
        """What goes before the program and its arguments."""
        return ["bash", f"{self._folder}/start"]

    @property
    def arguments(self) -> list[str]:
        """Those that name the user's settings and servers, which beat the repository's own."""
        arguments = [f"{flag}={path}" for flag, path, _ in self._users_files()]
        if self.job.additions.settings.get("hooks"):
            arguments.append("--include-hook-events")
        return arguments

    def create(self) -> None:
        """Write the launcher and Claude Code's settings."""
        sandbox, config = self.job.sandbox, f"{self._folder}/.claude"
        sandbox.write(self.launcher[-1], _LAUNCHER.encode())
        # The device's id is in each request, and would otherwise be random.
        device = hashlib.sha256(self.job.session_id.encode()).hexdigest()
        sandbox.write(f"{config}/.claude.json", json.dumps({"userID": device}).encode())
        for _, path, content in self._users_files():
            sandbox.write(path, json.dumps(content).encode())
        if sandbox.is_local:  # the folders above the repository are the user's own
            above = PurePosixPath(sandbox.workdir).parents
            notes = [str(folder / name) for folder in above for name in _INSTRUCTION_FILES]
            settings = json.dumps({"claudeMdExcludes": notes})
            sandbox.write(f"{config}/settings.json", settings.encode())

    def variables(self, limits: Mapping[str, str]) -> dict[str, str]:
        """For the launcher, which removes all others that are meant for Claude Code."""
        variables = {
            **_AS_ON_THE_NETWORK,
            **self._model_variables(),
            **limits,
            "CLAUDE_CONFIG_DIR": f"{self._folder}/.claude",
            "CLAUDE_ENV_FILE": f"{self._folder}/before-each-command",
            "CLAUDE_CODE_TMPDIR": f"{self._folder}/tmp",
            # The note stays, but no longer counts down by the usage, which differs between arms.
            "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "fixed",
        }
        if self.job.sandbox.is_local:
            # It looks for skills and sub-agents in each folder from the repository up to its home.
            variables["SOMA_CLAUDE_HOME"] = self.job.sandbox.path("/")
        else:
            variables["SOMA_CLAUDE_HOME"] = self._folder
            variables["IS_SANDBOX"] = "1"  # it asks root to confirm that this is a container
        kept = [*variables, *self.job.additions.variables]
        return variables | {"SOMA_CLAUDE_VARIABLES": " ".join(kept)}

    def _users_files(self) -> Iterator[tuple[str, str, object]]:
        """The flag, path and content of each. As arguments, a secret in them would be logged."""
        if settings := self.job.additions.settings:
            yield "--settings", f"{self._folder}/added-settings.json", settings
        if servers := self.job.additions.mcp_servers:
            # Claude Code takes a server without a type for a program.
            typed = {
                name: {"type": "stdio" if "command" in server else "http", **server}
                for name, server in servers.items()
            }
            yield "--mcp-config", f"{self._folder}/added-servers.json", {"mcpServers": typed}

    @property
    def _folder(self) -> str:
        return f"{self.job.sandbox.scratch}/claude-code"

    def _model_variables(self) -> dict[str, str]:
        return {
            **dict.fromkeys(_MODEL_VARIABLES, self.model.model),
            **self.model.no_proxy,
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_AUTH_TOKEN": self.model.token,
            # The proxy is silent while it retries, and has time limits of its own.
            "API_TIMEOUT_MS": _A_DAY_IN_MS,
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": _A_DAY_IN_MS,
        }
