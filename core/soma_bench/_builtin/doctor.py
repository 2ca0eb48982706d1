"""`soma-bench doctor`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from soma_bench import (
    Command,
    ExitCode,
    Registry,
    Settings,
    SomaBenchError,
    UsageError,
    options,
    terminal,
)
from soma_bench._builtin.clean import idle_context
from soma_bench.host import cache_dir
from soma_bench.terminal import columns

_ROOM_FOR_AGENTS = 2 << 30


def _doctor(registry: Registry, settings: Settings) -> int:
    findings: list[dict[str, Any]] = []
    for name, check in _checks(registry, settings):
        try:
            findings.append({"check": name, "ok": True, "detail": check()})
        except SomaBenchError as error:
            findings.append({"check": name, "ok": False, "detail": " ".join(str(error).split())})
    if settings[options.JSON]:
        terminal.print_json(findings)
    else:
        print(columns([_row(**finding) for finding in findings]))
    return ExitCode.OK if all(each["ok"] for each in findings) else ExitCode.INCOMPLETE


def _row(check: str, ok: bool, detail: str) -> list[str]:
    return ["ok" if ok else "FIX", check, detail]


def _checks(registry: Registry, settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "python", lambda: sys.version.split()[0]
    for program in ("git", "bash"):
        yield program, partial(_program, program)
    yield "plugins", partial(_plugins, registry)
    yield "sandbox", partial(_sandbox, registry, settings)
    yield "model", partial(_model, settings)
    yield "cache", partial(_cache, settings)


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise UsageError(f"Not found. --sandbox local needs it: install {name}.")


def _plugins(registry: Registry) -> str:
    if registry.broken:
        broken = "; ".join(f"{name} ({why})" for name, why in registry.broken.items())
        raise UsageError(f"Broken: {broken}. Reinstall or remove them.")
    return f"backends: {', '.join(backend.name for backend in registry.backends)}"


def _sandbox(registry: Registry, settings: Settings) -> str:
    provider = registry.sandboxes.chosen(settings)
    with provider.open(idle_context(registry, settings, "doctor")) as sandboxes:
        return f"{provider.name} is ready, on {sandboxes.platform}"


def _model(settings: Settings) -> str:
    from soma_bench._proxy.upstream import Upstream
    from soma_bench._run.model_choice import pricing_of

    upstream = Upstream.of(settings)
    if upstream is None:
        raise UsageError(
            "None is set. For a real run set LLM_MODEL, LLM_BASE_URL and LLM_API_KEY, in the "
            "environment or in ./.env."
        )
    key = f"key from {upstream.key_origin}" if upstream.key else "no key"
    priced = upstream.provider.reports_cost or pricing_of(settings, upstream).known
    price = "price known" if priced else "price unknown (see --prices)"
    return f"{upstream.model} at {upstream.base_url}, {key}, {price}; no call was made"


def _cache(settings: Settings) -> str:
    folder = cache_dir(settings)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if free < _ROOM_FOR_AGENTS or not os.access(existing, os.W_OK):
        raise UsageError(f"{folder} must be writable, with 2 GiB free. Set SOMA_BENCH_CACHE_DIR.")
    return f"{folder}, {free >> 30} GiB free"


COMMAND = Command(
    "doctor",
    "Check that this machine is ready for a real run. Calls no model.",
    _doctor,
    [options.SANDBOX, *options.FOR_MODEL, options.JSON],
    uses=("sandbox",),
)
