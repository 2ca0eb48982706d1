"""The errors that users see as a message, and the exit codes of every command."""

from enum import IntEnum


class ExitCode(IntEnum):
    """What every command exits with."""

    OK = 0
    """The command finished, whatever the verdicts."""
    INCOMPLETE = 1
    """Some attempt has no usable result, or a check failed."""
    USAGE = 2
    """Bad usage, input or set-up."""
    UNMET = 3
    """The results do not meet a condition that the user has set."""
    INTERRUPTED = 130


class SomaBenchError(Exception):
    """Shown without a traceback, so its message names the cause and the remedy."""


class UsageError(SomaBenchError):
    """The user must change a flag, a file or the machine's set-up.

    It reads `where: cause`, with the remedy on a line of its own. Code that needs one of these
    parts reads its field, and never takes the text apart.
    """

    def __init__(self, cause: str, *, where: object = None, remedy: str | None = None) -> None:
        self.cause = cause
        self.where = None if where is None else str(where)
        self.remedy = remedy
        text = cause if where is None else f"{where}: {cause}"
        super().__init__(f"{text}\n{remedy}" if remedy else text)


class FolderConflict(UsageError):
    """The output folder holds results that were made with other settings, tasks or miners."""


class UnmetConditions(SomaBenchError):
    """What `soma_bench.run` raises where the command would exit with `ExitCode.UNMET`."""


class InfrastructureError(SomaBenchError):
    """The machinery failed: an engine, an image, a gateway. Never a verdict on the agent.

    The attempt is tried again if `retryable`. If `fatal`, no other attempt can do better (a
    full disk, a refused key), so the run stops.
    """

    def __init__(self, message: str, retryable: bool = True, fatal: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable and not fatal
        self.fatal = fatal


class MinerError(SomaBenchError):
    """A miner raised, hung, died or returned something that cannot be sent."""
