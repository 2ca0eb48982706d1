"""The names of a run's files. `docs/reference/results.md` says what each one holds.

Whatever reads or writes one of them finds it here, so that no name is spelt twice.
"""

from __future__ import annotations

from pathlib import Path

from attrs import frozen

from soma_bench.files import safe_name

__all__ = [
    "ATTEMPTS",
    "ATTEMPTS_TABLE",
    "BASELINE",
    "EARLIER",
    "LOCK",
    "MINERS",
    "NAMED_PREDICTIONS",
    "OUTPUT",
    "PREDICTIONS",
    "RECORD",
    "SPEND",
    "SUMMARY",
    "SUPERSEDED",
    "AttemptFolder",
    "attempt_dir",
    "miner_copy",
    "next_earlier_folder",
    "outputs_below",
    "predictions_of",
]

BASELINE = "baseline"
"""The name of the arm without a miner."""

OUTPUT = "output.jsonl"
RECORD = "run.json"
SPEND = "spend.jsonl"
SUPERSEDED = "superseded.jsonl"
SUMMARY = "evaluation-summary.json"
ATTEMPTS_TABLE = "attempts.csv"
PREDICTIONS = "predictions.jsonl"
NAMED_PREDICTIONS = "predictions.*@*.jsonl"
"""A pattern for every name that `predictions_of` gives."""
ATTEMPTS = "instances"
"""Holds a folder for each task, and in that one for each attempt."""
LOCK = ".lock"
MINERS = "miners"
EARLIER = "earlier"
"""Holds what a run or an attempt has set aside, in numbered folders."""


def attempt_dir(task: str, backend: str, arm: str = BASELINE, repetition: int = 1) -> str:
    """An attempt's folder, relative to the run's."""
    name = safe_name(backend)
    if arm not in (BASELINE, backend):
        name += "+" + safe_name(arm)
    if repetition > 1:
        name += f"@{repetition}"
    return f"{ATTEMPTS}/{safe_name(task)}/{name}"


def predictions_of(arm: str, repetition: int) -> str:
    """The file of patches for an arm and repetition that `PREDICTIONS` does not hold."""
    return f"predictions.{safe_name(arm)}@{repetition}.jsonl"


def miner_copy(arm: str, suffix: str = ".py") -> str:
    """The run's copy of an arm's miner, relative to its folder. A project's has no suffix."""
    return f"{MINERS}/{safe_name(arm)}{suffix}"


def outputs_below(path: Path) -> list[Path]:
    """The rows of the runs one or two levels down, in a folder that is no run itself."""
    if not path.is_dir() or (path / OUTPUT).exists():
        return []
    return sorted(path.glob(f"*/{OUTPUT}")) + sorted(path.glob(f"*/*/{OUTPUT}"))


def next_earlier_folder(folder: Path) -> Path:
    """The first unused numbered folder under `earlier`. It is not created."""
    taken = [int(path.name) for path in folder.glob(f"{EARLIER}/*") if path.name.isdecimal()]
    return folder / EARLIER / str(max(taken, default=0) + 1)


@frozen
class AttemptFolder:
    """The files of one attempt. Any of them may be absent."""

    path: Path

    @property
    def prompt(self) -> Path:
        """The text that the agent was given."""
        return self.path / "prompt.txt"

    @property
    def command(self) -> Path:
        """The agent's command line."""
        return self.path / "command.txt"

    @property
    def stdout(self) -> Path:
        """What the agent printed."""
        return self.path / "stdout.log"

    @property
    def stderr(self) -> Path:
        """What the agent printed as errors."""
        return self.path / "stderr.log"

    @property
    def calls(self) -> Path:
        """The proxy's recording, which `recording.read_calls` reads."""
        return self.path / "calls.jsonl"

    @property
    def miner_calls(self) -> Path:
        """The same for the compressor's own calls to `--miner-model`."""
        return self.path / "miner-calls.jsonl"

    @property
    def service_calls(self) -> Path:
        """What the miner asked its services, and their answers."""
        return self.path / "service-calls.jsonl"

    @property
    def trajectory(self) -> Path:
        """The same conversation in ATIF."""
        return self.path / "trajectory.json"

    @property
    def checkpoint(self) -> Path:
        """The result before grading. With it, a resume does not run the agent again."""
        return self.path / "agent-result.json"

    @property
    def traceback(self) -> Path:
        """Where an unexpected error came from."""
        return self.path / "traceback.txt"

    @property
    def evidence(self) -> Path:
        """The folder of the patch and of the grader's files."""
        return self.path / "patch-eval"

    @property
    def patch(self) -> Path:
        """The agent's changes to the repository."""
        return self.evidence / "agent.patch"

    @property
    def left_out_patch(self) -> Path:
        """A second patch, of new files that git ignores and of oversize ones."""
        return self.evidence / "left-out.patch"

    @property
    def outputs(self) -> Path:
        """The folder of the files that a task names as its `outputs`."""
        return self.evidence / "workspace-snapshot"

    @property
    def control(self) -> Path:
        """The folder of a control run that this attempt needed."""
        return self.evidence / "control"
