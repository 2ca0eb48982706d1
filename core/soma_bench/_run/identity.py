"""What makes an arm or a task the same as before, so that unlike results are never mixed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import asdict

from soma_bench import options
from soma_bench._model.errors import UsageError
from soma_bench._model.protocols import Backend
from soma_bench._model.registry import Registry
from soma_bench._model.settings import Option, Settings
from soma_bench._model.tasks import Arm, Attempt, Task
from soma_bench._proxy.upstream import Upstream
from soma_bench._wires import APIS
from soma_bench.files import folder_sha256
from soma_bench.prices import EXAMPLE_PRICES, Pricing
from soma_bench.redaction import fingerprint, passed_values

Json = dict[str, Any]

_FOR_REQUESTS: options.Group = (
    options.PRICES,
    options.API_VERSION,
    options.EFFORT,
    options.EXTRA_BODY,
    options.CONTEXT_WINDOW,
)


def task_sha256(task: Task) -> str:
    """Folders count by their content, so that a task keeps its hash when it is moved.

    Fields at their default are left out, so that a field added later changes no stored hash.
    """
    exclude = task.environment.exclude
    placeless = task.map_paths(lambda path: Path(folder_sha256(path, exclude)))
    content = asdict(
        placeless, filter=lambda f, value: value != f.default and f.name not in ("info", "refusal")
    )
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def overlooked_sha256(task: Task) -> str | None:
    """A second hash, for a task in which `task_sha256` may skip files that count.

    That one drops excluded names at any depth and from every folder, and stored runs hold it.
    But a build drops them only at its top, and hidden tests are copied whole.
    """
    environment, fresh = task.environment, task.grading.environment
    if not environment.exclude:
        return None
    whole = (task.grading.files, fresh and fresh.files, fresh and fresh.build)
    digests = [folder_sha256(folder) for folder in whole if folder]
    if environment.build:
        digests.append(folder_sha256(environment.build, exclude_at_top=environment.exclude))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest() if digests else None


def upstream_of(registry: Registry, settings: Settings, arm: Arm) -> Upstream | None:
    backend = registry.backends[arm.backend]
    upstream = Upstream.of(settings) if getattr(backend, "calls_model", True) else None
    if upstream is None and (backend.needs_model or arm.miner):
        who = f"The {arm.backend} backend" if backend.needs_model else "A miner"
        raise UsageError(
            f"{who} needs a model. Give --model or set LLM_MODEL, with LLM_BASE_URL and "
            "LLM_API_KEY, in the environment or in ./.env. `soma-bench demo` needs none of them."
        )
    return upstream


def pricing_of(settings: Settings, upstream: Upstream) -> Pricing:
    return Pricing(upstream.model, upstream.base_url, Pricing.of(settings).rates)


def describe_arm(
    registry: Registry, settings: Settings, attempts: Sequence[Attempt], graders: Sequence[str]
) -> Json:
    arm = attempts[0].arm
    settings = settings.replace(**arm.options)
    grading = [*options.FOR_GRADING, *(o for g in graders for o in registry.graders[g].options)]
    sandbox = registry.sandboxes[settings[options.SANDBOX]]
    relevant: list[Option[Any]] = [options.SANDBOX, options.BENCHMARK_TYPE, *sandbox.options]
    record: Json = {"backend": arm.backend, "agent": {}, "miner": None, "model": None, "host": None}
    if any(attempt.patch is None for attempt in attempts):
        backend = registry.backends[arm.backend]
        relevant += [*options.FOR_BUDGETS, *backend.options]
        if upstream := upstream_of(registry, settings, arm):
            _check_cost_limits(settings, upstream)
            record |= {
                "model": upstream.model,
                "endpoint": upstream.address,
                "endpoint_url": upstream.base_url,
                "host": upstream.chosen_host,
                "cache_marks": upstream.adds_cache_marks,
            }
            relevant += _FOR_REQUESTS
        record["agent"] = _plain(backend.describe(settings))
        if arm.miner:
            _check_miner_can_work(backend, record["agent"], settings)
    if arm.miner:
        sha256 = hashlib.sha256(arm.miner.source).hexdigest()
        record["miner"] = {"name": arm.miner.name, "sha256": sha256, "path": arm.miner.origin}
        compressor = registry.compressors[settings[options.COMPRESSOR]]
        if hasattr(compressor, "describe"):
            record["miner"] |= _plain(compressor.describe(arm.miner, settings))
        relevant += [options.COMPRESSOR, options.PROTECT, options.ON_MINER_ERROR]
        relevant += compressor.options
    return record | {
        "repetitions": max(attempt.repetition for attempt in attempts),
        "settings": _values(settings, relevant),
        "variables": {
            name: fingerprint(name, value)
            for option in relevant
            if option.passes_secrets
            for name, value in passed_values(option, settings).items()
        },
        "grading": _values(settings, grading if graders else ()),
    }


def arm_changes(old: Mapping[str, Any], new: Mapping[str, Any], graded: bool) -> Iterator[str]:
    """Each difference in words. Grading may change until the arm has a verdict."""
    for name in ("backend", "model", "endpoint"):
        if old.get(name) != new.get(name):
            yield f"the {name} was {old.get(name)!r} and is now {new.get(name)!r}"
    # The first release recorded neither the whole URL nor the values that it passed by name.
    was, now = old.get("endpoint_url"), new.get("endpoint_url")
    if was and was != now and old["endpoint"] == new.get("endpoint"):
        yield f"the endpoint was {was!r} and is now {now!r}"
    for name, digest in old.get("variables", {}).items():
        if new["variables"].get(name, digest) != digest:
            yield f"the value of {name} has changed"
    yield from _miner_changes(old["miner"] or {}, new["miner"] or {})
    for part in ("agent", "settings", "grading") if graded else ("agent", "settings"):
        # An option that only one side knows belongs to another release or another grader.
        names = old[part].keys() | new[part] if part == "agent" else old[part].keys() & new[part]
        for name in sorted(names):
            if (was := old[part].get(name)) != (now := new[part].get(name)):
                label = f"the agent's {name}" if part == "agent" else "--" + name.replace("_", "-")
                yield f"{label} was {was!r} and is now {now!r}"


def _miner_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    remedy = "a copy of the miner under another name runs as a new arm"
    if old.get("sha256") != new.get("sha256"):
        yield f"the miner's source has changed ({remedy})"
        return
    for part, words in (("files", "file"), ("variables", "variable")):
        if part in old and part in new:
            for name in sorted(old[part].keys() | new[part].keys()):
                if part == "variables" and name not in old[part]:
                    yield f"the miner was not passed {name}, and now would be (unset it to resume)"
                elif old[part].get(name) != new[part].get(name):
                    yield f"the miner's {words} {name} has changed ({remedy})"


def _check_miner_can_work(backend: Backend, described: Json, settings: Settings) -> None:
    if plugin := described.get("plugin"):
        switches = " and ".join("--" + name.replace("_", "-") for name in plugin["off"])
        raise UsageError(
            f"Both a miner and the agent's plugin {plugin['name']} would compress the same "
            f"messages, and neither could be measured. Drop --miner, or add {switches}."
        )
    if hasattr(backend, "wire") and not (api := APIS[backend.wire(settings)]).shown_to_miners:
        raise UsageError(
            f"The {backend.name} backend is set to call {api.path}, which miners are not shown. "
            "Choose another API for it, or drop --miner."
        )


def _check_cost_limits(settings: Settings, upstream: Upstream) -> None:
    pricing = pricing_of(settings, upstream)
    if upstream.provider.reports_cost:
        return
    for option in (options.MAX_COST, options.MAX_ATTEMPT_COST):
        if settings[option] is not None and not pricing.known:
            raise UsageError(
                f"{option.flag} cannot be kept, because the price of {upstream.model!r} is not "
                "known. Give it in dollars per million tokens: "
                f"{EXAMPLE_PRICES}."
            )


def _values(settings: Settings, chosen: Iterable[Option[Any]]) -> Json:
    values = {}
    for option in chosen:
        value = list(passed_values(option, settings)) if option.passes_secrets else settings[option]
        if option.affects_results and not option.secret:
            values[option.name] = value
    return _plain(values)


def _plain(value: Mapping[str, Any]) -> Json:
    """As it will read back from `run.json`."""
    plain: Json = json.loads(json.dumps(dict(value), default=str))
    return plain
