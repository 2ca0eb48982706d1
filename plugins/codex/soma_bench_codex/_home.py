"""Codex's empty home, which no setting of the user or the image reaches."""

from __future__ import annotations

import tomlkit
from attrs import frozen

from soma_bench import Job
from soma_bench_codex._config import Table
from soma_bench_codex._hooks import with_logged_hooks

# It runs after the task's environment has been activated. Codex looks for skills in HOME, and
# makes no `apply_patch` command if its own folder lies in TMPDIR. So it gets others, and a profile
# gives the task's back to the agent's commands.
_LAUNCHER = """\
home=$1 program=$2
shift 2
printf "[shell_environment_policy.set]\\nHOME = '''%s'''\\nTMPDIR = '''%s'''\\n" \\
    "${HOME:-$home}" "${TMPDIR:-/tmp}" > "$home/.codex/task.config.toml"
export HOME="$home" TMPDIR="$home/tmp" CODEX_HOME="$home/.codex" CODEX_SQLITE_HOME="$home/.codex"
mkdir -p "$TMPDIR"
exec "$program" exec --profile task "$@"
"""
# Inside a string of the log the quotes would be escaped, so no tool's output can look like this.
_COUNT_SUMMARIES = """\
set -- "$1"/sessions/*/*/*/rollout-*"$2"*.jsonl
test -f "$1" && cat "$@" | grep -c -F '"type":"compacted"'
"""


@frozen
class Home:
    """A folder outside the repository for all that Codex writes."""

    job: Job
    program: str

    @property
    def launcher(self) -> list[str]:
        """What goes before the arguments of `codex exec`."""
        return ["sh", f"{self._folder}/start", self._folder, self.program]

    def create(self, config: Table) -> None:
        """Write the launcher and Codex's settings."""
        self.job.sandbox.write(self.launcher[1], _LAUNCHER.encode())
        config = with_logged_hooks(config, self._hooks_log)
        self.write("config.toml", tomlkit.dumps(config).encode())
        # It is in each request, and would otherwise be random.
        self.write("installation_id", self.job.session_id.encode())

    def write(self, name: str, content: bytes) -> str:
        """Put a file beside the settings, and give its path."""
        path = f"{self._folder}/.codex/{name}"
        self.job.sandbox.write(path, content)
        return path

    def count_summaries(self, thread_id: str) -> int | None:
        """From its own log of that conversation, since nothing that it prints tells of them."""
        argv = ["sh", "-c", _COUNT_SUMMARIES, "sh", f"{self._folder}/.codex", thread_id]
        count = self.job.sandbox.run(argv, cwd="/").stdout.strip()
        return int(count) if count.isdigit() else None

    def read_hooks_log(self) -> bytes:
        """What the user's hooks have noted of their runs."""
        return self.job.sandbox.read(self._hooks_log) or b""

    @property
    def _hooks_log(self) -> str:
        return f"{self._folder}/hooks.log"

    @property
    def _folder(self) -> str:
        return f"{self.job.sandbox.scratch}/codex"
