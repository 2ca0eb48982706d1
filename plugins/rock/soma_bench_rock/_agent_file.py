"""Reading and checking an agent's ROCK YAML file."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from attrs import field, frozen

from soma_bench import Settings, UsageError
from soma_bench.files import Problems, file_sha256, path_sha256, read_text, user_path
from soma_bench.options import SANDBOX
from soma_bench.variables import holds_key
from soma_bench_rock import _sdk
from soma_bench_rock._addresses import proxy_address
from soma_bench_rock._options import AGENT_CONFIG, SANDBOX_NAME


@frozen
class AgentFile:
    """The file that `--rock-agent-config` names, as the SDK has accepted it."""

    path: Path
    config: Any = field(repr=False)
    """The SDK's `RockAgentConfig`."""
    sha256: str
    """Of its values, so that comments and the way it was saved do not count."""
    unknown_keys: tuple[str, ...]
    chooses_pip_index: bool

    @classmethod
    def of(cls, settings: Settings) -> AgentFile:
        """Raises `UsageError` with every fault of the file."""
        path = settings[AGENT_CONFIG]
        if path is None:
            raise UsageError(f"--backend rock needs {AGENT_CONFIG.flag} FILE.")
        if settings[SANDBOX] == SANDBOX_NAME:
            proxy_address(settings)  # refuse now if the agent could not reach the model
        text = read_text(path)
        data = _parse(path, text)
        digest = hashlib.sha256(repr(data).encode()).hexdigest()
        if holds_key(repr(data), settings):
            raise UsageError(
                f"{path} holds your real key, which no sandbox may see. Write ${{OPENAI_API_KEY}} "
                "there, and ${OPENAI_BASE_URL} for the endpoint: they stand for the proxy."
            )
        if isinstance(data.get("working_dir"), str):
            data["working_dir"] = _locate(data["working_dir"], path)
        runtime = data.get("runtime_env_config")
        if isinstance(runtime, dict) and isinstance(runtime.get("pip"), str):
            runtime["pip"] = _locate(runtime["pip"], path)
        unknown = tuple(key for key in data if key not in _sdk.RockAgentConfig.model_fields)
        config = _validate(path, data)
        chooses_pip_index = isinstance(runtime, dict) and "pip_index_url" in runtime
        if not chooses_pip_index and hasattr(config.runtime_env_config, "pip_index_url"):
            config.runtime_env_config.pip_index_url = None  # the SDK's is a third party's mirror
        return cls(path, config, digest, unknown, chooses_pip_index)

    def warnings(self) -> Iterator[str]:
        """What ROCK accepts in the file, but its author may not mean."""
        config = self.config
        if self.unknown_keys:
            yield f"{self.path}: ROCK ignores {', '.join(self.unknown_keys)}."
        moved = config.working_dir and config.use_deploy_working_dir_as_fallback
        if moved and not config.project_path:
            yield (
                f"{self.path} has no project_path, so the agent starts in its own working_dir and "
                "not in the repository. Set project_path, or use_deploy_working_dir_as_fallback: "
                "false."
            )

    def describe(self) -> dict[str, Any]:
        """What a run stores of the agent: a change in the file or in what it names shows."""
        folder = self.config.working_dir
        requirements = _requirements_file(self.config)
        return {
            "version": self.config.version,
            "agent_type": self.config.agent_type,
            "config_sha256": self.sha256,
            "working_dir_sha256": path_sha256(Path(folder)) if folder else None,
            "requirements_sha256": file_sha256(requirements) if requirements else None,
        }


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        data = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", "unreadable")
        where = f"{path}:{mark.line + 1}" if mark else path
        raise UsageError(f"not valid YAML: {cause}", where=where) from None
    if not isinstance(data, dict):
        raise UsageError("expected settings such as `run_cmd: my-agent ${prompt}`", where=path)
    return {str(key): value for key, value in data.items()}


def _locate(name: str, file: Path) -> str:
    """Beside the YAML file, else from the working folder as in ROCK."""
    beside = file.parent / user_path(name)
    if beside.exists():
        return str(beside.resolve())
    return str(Path(name).resolve())


def _requirements_file(config: Any) -> Path | None:
    """`pip` is either a list of packages or a file's name, and a Node runtime has none."""
    pip = getattr(config.runtime_env_config, "pip", None)
    if pip and isinstance(pip, str):
        return Path(pip)
    return None


def _validate(path: Path, data: dict[str, Any]) -> Any:
    problems = Problems()
    try:
        config = _sdk.RockAgentConfig(**data)
    except ValueError as error:  # pydantic's
        for fault in error.errors():  # type: ignore[attr-defined]
            key = ".".join(map(str, fault["loc"]))
            problems.add(path, f"{key}: {fault['msg']}" if key else fault["msg"])
        problems.raise_if_any()
        raise
    if not config.run_cmd:
        problems.add(path, "run_cmd: give the agent's command, as in `my-agent ${prompt}`")
    if config.runtime_env_config is None:
        problems.add(path, "runtime_env_config: give `type: python` or `type: node`")
    pip = _requirements_file(config)
    if pip and not pip.is_file():
        problems.add(path, f"runtime_env_config.pip: there is no file {pip}")
    if config.model_service_config.enabled:
        problems.add(path, "model_service_config: turn it off; calls must go through the proxy")
    problems.raise_if_any()
    return config
