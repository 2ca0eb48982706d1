"""The fields and files that the classic commands add to an attempt's own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from soma_bench import Arm, Result, SomaBenchError
from soma_bench.files import dumps, safe_name, write_atomically
from soma_bench.messages import messages_of
from soma_bench.protection import Protection
from soma_bench.recording import read_calls
from soma_bench_classic._scaffold import save
from soma_bench_classic._translate import Named


@frozen(kw_only=True)
class Extras:
    folder: Path
    arm: Arm
    named: Named
    run_plan: Mapping[str, Any]
    items: Mapping[str, Any]
    """The run plan's items, by `benchmark_id`."""
    run_id: str | None
    run_ids: Mapping[str, str]
    """The caller's own id for an attempt, by `benchmark_id`. It wins over `run_id`."""

    def __call__(self, result: Result) -> Result:
        attempt = self.folder / (result.attempt_dir or "")
        fields, warnings = (
            self._for_every_agent(result, attempt) | {**result.metadata},
            result.warnings,
        )
        if run_id := self.run_ids.get(result.benchmark_id) or self.run_id:
            fields["run_id"] = run_id
        copilot = result.runtime_backend == "copilot"
        fields |= self._for_copilot(result) if copilot else {}
        try:
            own_plan = {"instance_count": 1, "run_plan": [self.items[result.benchmark_id]]}
            save(attempt.parent / "run-plan.json", {**self.run_plan, **own_plan})
            if copilot:
                self._copy_trajectory(result)
                fields |= self._write_messages(attempt) if self.arm.miner else {}
        except (OSError, SomaBenchError) as error:  # the row matters more than these copies
            warnings += (f"Some files of the classic layout were not written: {error}",)
        return evolve(result, metadata=fields, warnings=warnings)

    def _for_every_agent(self, result: Result, attempt: Path) -> dict[str, Any]:
        fields = {
            "tmp_run_dir": str(attempt),
            "run_root": str(self.folder),
            "compose_project": result.metadata.get("run_id"),
            "runtime_options": self.run_plan["runtime_options"],
            "compression-service_log": None,
        }
        if result.failure and result.failure.kind == "infrastructure":
            fields["error_type"] = "InfrastructureError"
        return fields

    def _for_copilot(self, result: Result) -> dict[str, Any]:
        task, sandbox = (result.metadata.get(part) or {} for part in ("task", "sandbox"))
        context = self.named["miner_build_context"]
        return {
            "repo": task.get("repo"),
            "repo_commit": task.get("base_commit"),
            "repo_workspace": result.metadata.get("cwd"),
            "agent_timed_out": result.status == "timeout",
            "stream_log_path": result.metadata.get("stdout_log"),
            "compression_enabled": self.arm.miner is not None,
            "compression_script_path": self.arm.miner and self.arm.miner.origin,
            "compression_service_image": self.named["miner_image"],
            "compression_service_autobuild": self.named["miner_rebuild"],
            "compression_service_build_context": context and str(context),
            "network_isolation": sandbox.get("network_isolated"),
            "keep_stack": self.named["keep_containers"],
            "swe_sandbox_enabled": True,
            "swe_sandbox_image": sandbox.get("image"),
            "swe_sandbox_repo_path": result.metadata.get("cwd"),
        }

    def _copy_trajectory(self, result: Result) -> None:
        """The instance's latest attempt is in the top folder; each row still names its own."""
        name = f"copilot-trajectory-{safe_name(result.instance_id.replace('/', '_'))}.jsonl"
        if source := result.metadata.get("trajectory_path"):
            with Path(source).open("rb") as file:
                write_atomically(self.folder / name, file, private=True)

    def _write_messages(self, attempt: Path) -> dict[str, str]:
        paths = {side: attempt / f"messages-{side}.jsonl" for side in ("in", "out")}
        for side, path in paths.items():
            write_atomically(path, self._message_lines(attempt, side), private=True)
        return {f"messages_{side}_path": str(path) for side, path in paths.items()}

    def _message_lines(self, attempt: Path, side: str) -> Iterator[bytes]:
        for call in read_calls(attempt):
            body = call.request if side == "in" else call.sent
            if body and call.relayed:
                line = {
                    "request_id": f"{call.number:08x}",
                    "path": call.path.removeprefix("/v1"),
                    "query": "",
                    "model": body.get("model"),
                    "messages": Protection.of(
                        messages_of(call.wire, body), self.named["protect"]
                    ).shown,
                }
                yield dumps(line) + b"\n"
