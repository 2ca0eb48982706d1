"""Ending the processes and folders of local sandboxes, also after the run itself was killed."""

import contextlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MARKER = "SOMA_LOCAL_SANDBOX"
"""The variable by which a sandbox's processes are found, even those that left its session."""

_MANY_FILES = 2000
_REMOVALS_AT_ONCE = 16


def marked_processes(root: Path) -> list[int]:
    """The processes of the sandbox at `root`, or of all sandboxes under it."""
    import psutil

    return [pid for pid in psutil.pids() if _belongs(pid, str(root))]


def marked_programs(root: Path) -> list[str]:
    """The names of the `marked_processes`."""
    import psutil

    names = []
    for pid in marked_processes(root):
        with contextlib.suppress(psutil.Error):
            names.append(psutil.Process(pid).name())
    return names


def kill_marked(root: Path) -> None:
    """Kill the `marked_processes`."""
    import psutil

    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        found = marked_processes(root)
        if not found:
            return
        for pid in found:
            with contextlib.suppress(psutil.Error):
                psutil.Process(pid).kill()
        time.sleep(0.005)


def remove_tree(root: Path) -> None:
    """Remove a folder as far as that can be done."""
    if not root.is_symlink():  # an agent may have put one in its place
        _remove_files_of_large_tree(root)
    shutil.rmtree(root, ignore_errors=True)
    if root.exists():  # agents leave read-only folders
        for parent, folders, _ in os.walk(root):
            for path in (Path(parent, name) for name in folders):
                if not path.is_symlink():
                    with contextlib.suppress(OSError):
                        path.chmod(0o700)
        shutil.rmtree(root, ignore_errors=True)


def sweep(root: Path) -> None:
    """End the processes under a folder of sandboxes, and remove it."""
    kill_marked(root)
    remove_tree(root)


def _remove_files_of_large_tree(root: Path) -> None:
    """Some disks make each removal wait for the device, so many are asked for at once."""
    folders = [(parent, files) for parent, _, files in os.walk(root)]
    if sum(len(files) for _, files in folders) >= _MANY_FILES:
        with ThreadPoolExecutor(_REMOVALS_AT_ONCE, "soma-unlink") as pool:
            for parent, files in folders:
                pool.submit(_unlink_all, parent, files)


def _unlink_all(parent: str, files: list[str]) -> None:
    for name in files:
        with contextlib.suppress(OSError):  # `remove_tree` deals with what is left
            Path(parent, name).unlink()


def _belongs(pid: int, root: str) -> bool:
    import psutil

    try:
        if psutil.LINUX:  # ten times as fast as psutil, which parses every variable
            with open(f"/proc/{pid}/environ", "rb") as file:  # noqa: PTH123
                variables = b"\0" + file.read()
            found = variables.partition(f"\0{MARKER}=".encode())[2].partition(b"\0")[0]
            value = os.fsdecode(found)
        else:
            value = psutil.Process(pid).environ().get(MARKER, "")
    except (OSError, psutil.Error):
        return False
    return value == root or value.startswith(root + os.sep)
