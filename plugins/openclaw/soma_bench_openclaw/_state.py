"""The folder, in the run's, for what belongs to no one attempt."""

from pathlib import Path

STATE_FOLDER = "openclaw-gateway-state"
"""It holds each gateway's log and configuration, and what a context engine has logged."""


def make_state_folder(run_folder: Path) -> Path:
    """Create it for its owner alone, since a gateway's log may quote the conversation."""
    folder = run_folder / STATE_FOLDER
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder
