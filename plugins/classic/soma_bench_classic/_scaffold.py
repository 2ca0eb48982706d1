"""`image-plan.json` and `run-plan.json`: what a run would do, for the scripts that read them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

import soma_bench_rows as rows
from soma_bench import Settings, UsageError, options
from soma_bench.files import dumps, read_text, write_atomically
from soma_bench_classic import _options
from soma_bench_classic._manifest import Entry, read
from soma_bench_classic._variables import say

_IMAGE_LABELS = {"copilot": "local/copilot-cli:latest", "openclaw": "alpine/openclaw:latest"}


@frozen(kw_only=True)
class Scaffold:
    manifest: Path
    entries: Sequence[Entry]
    backend: str
    settings: Settings

    @classmethod
    def of_manifest(cls, settings: Settings) -> Scaffold:
        """The rows of `--dataset` that `--select` and `--n-limit` leave."""
        manifest = settings[_options.DATASET]
        entries = read(manifest)
        if listed := settings[options.SELECT]:
            entries = _selected(entries, listed)
        return cls(
            manifest=manifest,
            entries=entries[: settings[_options.N_LIMIT] or None],
            backend=settings[_options.RUNTIME_BACKEND],
            settings=settings,
        )

    @property
    def split(self) -> str:
        return self.settings[rows.SPLIT] or "test"

    @property
    def image(self) -> str:
        return self.settings[_options.IMAGE] or _IMAGE_LABELS.get(self.backend, self.backend)

    def image_plan(self) -> dict[str, Any]:
        images: dict[str, dict[str, Any]] = {}
        for entry in self.entries:
            planned = {
                "instance_id": entry.instance_id,
                "repo": entry.repo,
                "agent_image": self._label(entry),
                "base_commit": entry.base_commit,
                "environment_setup_commit": entry.environment_setup_commit,
                "benchmark_ids": [],
            }
            images.setdefault(entry.instance_id, planned)["benchmark_ids"].append(
                entry.benchmark_id
            )
        return {
            **self._heading(),
            "instance_count": len(images),
            "image": self.image,
            "target": self.settings[_options.TARGET],
            "planned_images": list(images.values()),
        }

    def run_plan(
        self, mode: str, llm: Mapping[str, Any], flags: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {
            **self._heading(),
            "workspace": self.settings[_options.WORKSPACE],
            "max_iterations": self.settings[_options.MAX_ITERATIONS],
            "concurrency": self.settings[options.CONCURRENCY],
            "instance_count": len(self.entries),
            "llm": llm,
            "execution_mode": mode,
            "runtime_options": flags,
            "run_plan": [self._item(entry, flags) for entry in self.entries],
        }

    def _heading(self) -> dict[str, Any]:
        return {"dataset": str(self.manifest), "split": self.split, "runtime_backend": self.backend}

    def _item(self, entry: Entry, flags: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "benchmark_id": entry.benchmark_id,
            "trajectory_id": entry.trajectory_id,
            "instance_id": entry.instance_id,
            "repo": entry.repo,
            "workspace": self.settings[_options.WORKSPACE],
            "user_prompt": entry.user_prompt,
            "stage_count": 1,
            "stage_names": [entry.stage_boundary or "unknown-source"],
            "source_stage": entry.stage_boundary,
            "resume_stage": entry.expected_next_stage,
            "expected_next_action": entry.expected_next_action,
            "resume_prompt": entry.resume_prompt,
            "agent_image": self._label(entry),
            "runtime_container_image": self.image,
            "runtime_options": flags,
        }

    def _label(self, entry: Entry) -> str:
        name = rows.swebench_id(entry.instance_id).replace("/", "_")
        return f"{self.image}:{name}-{self.settings[_options.TARGET]}"


def _selected(entries: Sequence[Entry], listed: Path) -> list[Entry]:
    names = {line.strip(" \t,;\"'") for line in read_text(listed).splitlines()}
    names = {name for name in names - {"", "instance_id"} if not name.startswith("#")}
    kept = [entry for entry in entries if names & {entry.instance_id, entry.benchmark_id}]
    if not kept:
        raise UsageError(f"{listed} names no row of the manifest. List one instance id a line.")
    if unknown := names - {name for each in kept for name in (each.instance_id, each.benchmark_id)}:
        say(f"{len(unknown)} id(s) of {listed} are not in the manifest, such as {min(unknown)!r}.")
    return kept


def save(path: Path, value: object) -> None:
    write_atomically(path, pretty(value), private=True)


def pretty(value: object) -> bytes:
    return dumps(value, indent=True) + b"\n"


def show(value: Mapping[str, Any], also_to: Path | None = None) -> None:
    """Print a command's one JSON object."""
    if also_to:
        earlier = also_to.read_bytes() if also_to.is_file() else b""
        if earlier.strip() and dumps(next(iter(value))) + b":" not in earlier:
            raise UsageError(f"{also_to} is a file of yours. Choose another --output-file.")
        save(also_to, value)
    print(json.dumps(value, indent=2))
