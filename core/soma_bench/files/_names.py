"""Turning users' ids into file names, and what they type into paths."""

import hashlib
import os
import re
from pathlib import Path


def safe_name(text: str) -> str:
    """A file name for any id: the id itself if it is plain, and never the same for two ids."""
    if re.fullmatch(r"\w[\w.-]{0,99}", text, re.ASCII):
        return text
    readable = re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII).strip(".-")[:80]
    return f"{readable}~{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:10]}"


def slug(text: str) -> str:
    """A readable file name. Unlike with `safe_name`, two texts may get the same one."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-._")[:200] or "default"


def user_path(given: str | os.PathLike[str]) -> Path:
    """A path that the user wrote, with `~` expanded. `Path.expanduser` would crash on `~typo`."""
    return Path(os.path.expanduser(given))  # noqa: PTH111
