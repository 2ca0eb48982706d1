"""`image-plan.json` and `run-plan.json`: what a run would do, for the scripts that read them.

Nothing in SOMA Bench reads them. Their keys are those of SOMA Bench 0.1.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

import soma_bench_openclaw as openclaw
import soma_bench_rows as rows
import soma_bench_swebench as swebench
from soma_bench import Backend, Settings, options
from soma_bench.redaction import passed_values
from soma_bench_classic import _options
from soma_bench_classic._manifest import Entry
from soma_bench_classic._spellings import agent_name, as_given

_IMAGE_LABELS = {
    _options.CLAUDE_CODE: "local/claude-code-agent:latest",
    _options.COPILOT: "local/copilot-cli:latest",
    _options.OPENCLAW: "alpine/openclaw:latest",
}
_ALSO_LISTED: options.Group = (
    swebench.HARNESS_ROOT,
    swebench.HARNESS_PYTHON,
    swebench.NAMESPACE,
    swebench.CACHE_LEVEL,
    swebench.MAX_WORKERS,
    rows.BENCHMARK_TYPE,
)
_LISTED_BY_ANOTHER_NAME = (_options.GRADE, _options.CURRENT_USER, openclaw.DISABLE_PLUGIN)


@frozen(kw_only=True)
class Plans:
    """The content of both files, for some rows of a manifest."""

    manifest: Path
    entries: Sequence[Entry]
    backend: str
    settings: Settings

    def image_plan(self) -> dict[str, Any]:
        """One item for each instance. Its `agent_image` is a label, and no image's name."""
        images: dict[str, dict[str, Any]] = {}
        for entry in self.entries:
            if entry.instance_id not in images:
                images[entry.instance_id] = self._planned_image(entry)
            images[entry.instance_id]["benchmark_ids"].append(entry.benchmark_id)
        return {
            **self._heading(),
            "instance_count": len(images),
            "image": self._image,
            "target": self.settings[_options.TARGET],
            "planned_images": list(images.values()),
            "dataset_config": rows.choose_config(self.settings),
        }

    def run_plan(self, llm: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
        """One item for each row. `flags` are the `runtime_options`, with their secrets hidden."""
        return {
            **self._heading(),
            "workspace": self.settings[_options.WORKSPACE],
            "concurrency": self.settings[options.CONCURRENCY],
            "instance_count": len(self.entries),
            "llm": llm,
            "execution_mode": self._mode,
            "runtime_options": flags,
            "run_plan": [self._planned_run(entry, flags) for entry in self.entries],
        }

    def runtime_options(self, backend: Backend) -> dict[str, Any]:
        """The flags that have a value, by their names in snake case. They may hold secrets."""
        settings = self.settings
        values: dict[str, Any] = {}
        for option in (*_options.AGENT_FLAGS, *backend.options, *_ALSO_LISTED):
            if option.passes_secrets:
                values[option.name] = list(passed_values(option, settings))  # only the names
            elif not option.secret and option not in _LISTED_BY_ANOTHER_NAME:
                value = settings[as_given(settings, option)]
                values[option.name] = str(value) if isinstance(value, Path) else value
        values |= {neutral.name: values[old.name] for old, neutral in _options.NEUTRAL.items()}
        values["swerebench_eval_enabled"] = settings[_options.GRADE]
        values["swerebench_split"] = rows.choose_split(settings)
        if settings[_options.CURRENT_USER]:
            values["openclaw_user"] = "current"
        if openclaw.DISABLE_PLUGIN in backend.options and settings[openclaw.DISABLE_PLUGIN]:
            values["openclaw_plugin_enabled"] = False
        return {name: value for name, value in values.items() if value is not None}

    @property
    def _mode(self) -> str:
        if self.settings[options.DRY_RUN]:
            return "dry-run"
        return "backend-execution" if self.settings[_options.EXECUTE] else "scaffold-only"

    @property
    def _image(self) -> str:
        return self.settings[_options.IMAGE] or _IMAGE_LABELS.get(self.backend, self.backend)

    def _heading(self) -> dict[str, Any]:
        return {
            "dataset": str(self.manifest),
            "split": rows.choose_split(self.settings),
            "runtime_backend": agent_name(self.backend),
        }

    def _planned_image(self, entry: Entry) -> dict[str, Any]:
        return {
            "instance_id": entry.instance_id,
            "repo": entry.repo,
            "agent_image": self._label(entry),
            "base_commit": entry.base_commit,
            "environment_setup_commit": entry.environment_setup_commit,
            "benchmark_ids": [],
        }

    def _planned_run(self, entry: Entry, flags: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "benchmark_id": entry.benchmark_id,
            "trajectory_id": entry.trajectory_id,
            "instance_id": entry.instance_id,
            "repo": entry.repo,
            "workspace": self.settings[_options.WORKSPACE],
            "user_prompt": entry.user_prompt,
            "stage_count": 1,
            "stage_names": [entry.first_stage],
            "source_stage": entry.stage_boundary,
            "resume_stage": entry.expected_next_stage,
            "expected_next_action": entry.expected_next_action,
            "resume_prompt": entry.resume_prompt,
            "agent_image": self._label(entry),
            "runtime_container_image": self._image,
            "runtime_options": flags,
        }

    def _label(self, entry: Entry) -> str:
        name = rows.swebench_id(entry.instance_id).replace("/", "_")
        return f"{self._image}:{name}-{self.settings[_options.TARGET]}"
