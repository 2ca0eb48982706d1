"""The checks that call no model."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial

from soma_bench import Registry, Settings, SomaBenchError, UsageError
from soma_bench._builtin.clean import idle_context
from soma_bench._builtin.doctor.finding import Finding, Status
from soma_bench.host import cache_dir

_ROOM_FOR_AGENTS = 2 << 30


def check_machine(registry: Registry, settings: Settings, *, will_call: bool) -> list[Finding]:
    """Make every check, whatever became of those before it."""
    findings = []
    for name, check in _checks(registry, settings, will_call):
        try:
            findings.append(Finding(name, Status.OK, check()))
        except SomaBenchError as error:
            findings.append(Finding(name, Status.FIX, str(error)))
    return findings


def _checks(
    registry: Registry, settings: Settings, will_call: bool
) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "python", lambda: sys.version.split()[0]
    for program in ("git", "bash"):
        yield program, partial(_program, program)
    yield "plugins", partial(_plugins, registry)
    yield "sandbox", partial(_sandbox, registry, settings)
    yield "model", partial(_model, settings, will_call)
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


def _model(settings: Settings, will_call: bool) -> str:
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
    found = f"{upstream.model} at {upstream.base_url}, {key}"
    if will_call:
        return found
    price = "price known" if priced else "price unknown (see --prices)"
    return f"{found}, {price}; no call was made (see --call)"


def _cache(settings: Settings) -> str:
    folder = cache_dir(settings)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if free < _ROOM_FOR_AGENTS or not os.access(existing, os.W_OK):
        raise UsageError(f"{folder} must be writable, with 2 GiB free. Set SOMA_BENCH_CACHE_DIR.")
    return f"{folder}, {free >> 30} GiB free"
