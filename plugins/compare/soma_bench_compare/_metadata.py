"""The documented keys of a row's `metadata` that a comparison reads and `Result` has no field for.

Rows of earlier releases may lack any of them.
"""

from soma_bench import Result


def provider_retries(result: Result) -> int:
    """How often the proxy sent a call again."""
    return int(result.metadata.get("provider_retries", 0))


def provider_wait_seconds(result: Result) -> float:
    """The part of the agent's time that those retries took."""
    return float(result.metadata.get("provider_wait_seconds", 0))


def request_repairs(result: Result) -> set[str]:
    """What the proxy had to change in requests before the provider took them."""
    return set(result.metadata.get("request_repairs", ()))


def task_files_sha256(result: Result) -> str | None:
    """A second hash, for a task with files that `Result.task_sha256` skips."""
    return result.metadata.get("task_files_sha256")
