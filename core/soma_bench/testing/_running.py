"""Runs and contexts for tests, which none of the tester's own settings can reach."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from soma_bench import Context, Registry, Settings
from soma_bench.host import CACHE_VARIABLE
from soma_bench.testing._server import ScriptedModel


def settings_for(flags: Mapping[str, Any], model: ScriptedModel | None = None) -> Settings:
    """No real key or model is read, so a test can never spend money."""
    cache = {CACHE_VARIABLE: os.environ.get(CACHE_VARIABLE, "")}
    defaults = {"sandbox": "local", "retries": 0}
    return Settings(defaults | dict(flags), cache | (model.env if model else {}))


def context_for(registry: Registry, flags: Mapping[str, Any], folder: Path) -> Context:
    """What a component's `open` takes, outside any run."""
    return Context(
        registry=registry,
        settings=settings_for(flags),
        run_id=os.urandom(6).hex(),
        folder=folder,
        notify=print,
    )


def write_files(folder: Path, files: Mapping[str, str]) -> Path:
    """Make a folder with these files, by their relative paths."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder
