"""The fields and files that the classic commands add to an attempt's own."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

import soma_bench_docker as docker
import soma_bench_translation as translation
from soma_bench import Plan, Registry, Result
from soma_bench.files import write_atomically
from soma_bench.layout import AttemptFolder
from soma_bench_classic import _folder, _gateway, _options
from soma_bench_classic._printing import pretty
from soma_bench_classic._spellings import agent_name

_STREAM_LOG = "claude-code-stream.log"


class Extras:
    """What readers of SOMA Bench 0.1's results look for, the SOMA network's among them."""

    def __init__(self, registry: Registry, plan: Plan, run_plan: Mapping[str, Any]) -> None:
        self._registry = registry
        self._folder = plan.folder
        self._settings = plan.settings
        self._arm = plan.arms[0]
        self._run_plan = run_plan
        self._items = {item["benchmark_id"]: item for item in run_plan["run_plan"]}

    def add_to(self, result: Result) -> Result:
        """Write the attempt's further files, and give its result the further fields."""
        attempt, backend = self._folder / (result.attempt_dir or ""), self._arm.backend
        metadata = self._for_every_agent(result, attempt) | dict(result.metadata)
        if run_id := self._settings[_options.COPILOT_RUN_ID]:
            metadata["run_id"] = run_id
        if _gateway.run_id(self._settings):
            metadata |= _reported_tokens(result)
        if backend in _options.WITH_A_MINER:
            metadata |= self._for_the_miner(result)
        if backend == _options.CLAUDE_CODE:
            metadata |= self._for_claude_code(attempt)
        warnings = result.warnings
        try:
            self._write_files(result, attempt)
        except OSError as error:  # the row matters more than these copies
            warnings += (f"Some files of the classic layout were not written: {error}",)
        failure = result.failure
        return evolve(
            result,
            runtime_backend=agent_name(backend),
            failure=failure and evolve(failure, message=" ".join(failure.message.split())),
            metadata=metadata,
            warnings=warnings,
        )

    def _for_every_agent(self, result: Result, attempt: Path) -> dict[str, Any]:
        fields = {
            "tmp_run_dir": str(attempt),
            "run_root": str(self._folder),
            "compose_project": self._settings[docker.PROJECT] or result.metadata.get("run_id"),
            "runtime_options": self._run_plan["runtime_options"],
            "compression-service_log": None,  # unless a miner ran, and its own field replaces this
        }
        if result.failure and result.failure.kind == "infrastructure":
            fields["error_type"] = "InfrastructureError"
        return fields

    def _for_the_miner(self, result: Result) -> dict[str, Any]:
        sandbox, miner = result.metadata.get("sandbox") or {}, self._arm.miner
        return {
            "compression_script_path": miner.origin if miner else None,
            "swe_sandbox_image": sandbox.get("image"),
        }

    def _for_claude_code(self, attempt: Path) -> dict[str, Any]:
        base_url = self._run_plan["llm"]["base_url"]
        backend = self._registry.backends[self._arm.backend]
        is_translated = translation.is_translated(backend, self._settings)
        has_run = AttemptFolder(attempt).stdout.exists()
        return {
            "proxy_upstream_base_url": base_url and f"{_gateway.root_of(base_url)}/",
            "proxy_openai_translation": "1" if is_translated else "0",
            "stream_log_path": str(attempt / _STREAM_LOG) if has_run else None,
        }

    def _write_files(self, result: Result, attempt: Path) -> None:
        # The run's plan, cut down to one task, lies in that task's folder.
        own = {"instance_count": 1, "run_plan": [self._items[result.benchmark_id]]}
        content = pretty({**self._run_plan, **own})
        write_atomically(attempt.parent / _folder.RUN_PLAN, content, private=True)
        backend, stdout = self._arm.backend, AttemptFolder(attempt).stdout
        # The instance's latest attempt is in the top folder; each row still names its own.
        if backend in _options.WITH_A_MINER and (source := result.metadata.get("trajectory_path")):
            _copy(Path(source), self._folder / _folder.trajectory_of(backend, result.instance_id))
        if backend == _options.CLAUDE_CODE and stdout.exists():
            _copy(stdout, attempt / _STREAM_LOG)


def _reported_tokens(result: Result) -> dict[str, int]:
    """One call without usage makes `token_usage` null, but the network scores the other calls.

    Its service looks for these three in `metadata` before it looks in `token_usage`.
    """
    if not result.usage.unknown_calls:
        return {}
    calls = [call for call in result.calls if call.prompt_tokens is not None]
    prompts = sum((call.prompt_tokens or 0) - call.cache_creation_tokens for call in calls)
    cached = sum(call.cache_read_tokens or 0 for call in calls)
    output = sum(call.output_tokens or 0 for call in calls)
    counts = {
        "input_tokens": prompts - cached,
        "cache_read_tokens": cached,
        "output_tokens": output,
    }
    return counts if calls else {}


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as file:
        write_atomically(target, file, private=True)
