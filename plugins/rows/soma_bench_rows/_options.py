"""The options that every source of rows shares."""

from typing import Any

from soma_bench import Option, Role

SPLIT = Option[str | None](
    "split",
    str,
    None,
    "The dataset's split. Default: test, else the first.",
    env=("SOMA_BENCHMARK_SPLIT",),
    role=Role.TASK_SET,
    affects_results=False,
)
DATASET_CONFIG = Option[str | None](
    "dataset_config",
    str,
    None,
    "The dataset's configuration. Default: default, else the first.",
    env=("SOMA_BENCHMARK_CONFIG",),
    role=Role.TASK_SET,
    affects_results=False,
)
AGENT_IMAGE = Option[str | None](
    "agent_image",
    str,
    None,
    "The image that the agent works in, in place of the row's.",
    env=("SOMA_COPILOT_SWE_SANDBOX_IMAGE",),
)
REPO_PATH = Option[str | None](
    "repo_path",
    str,
    None,
    "The repository's path in the agent's image, in place of the row's.",
    env=("SOMA_COPILOT_SWE_SANDBOX_REPO_PATH",),
    role=Role.REPOSITORY_PATH,
)
IMAGE_NAMESPACE = Option[str | None](
    "image_namespace",
    str,
    None,
    "Where SWE-bench images come from. Default: swebench. Empty for ones built locally.",
    env=("SOMA_SWEREBENCH_NAMESPACE",),
)

HINTS = Option[bool](
    "hints",
    bool,
    False,
    "Add a row's hints_text to the prompt. Hints often hold the answer.",
    affects_results=False,  # they are part of each task's hash
    role=Role.TASK_TEXT,
)
BENCHMARK_TYPE = Option[str](
    "benchmark_type",
    str,
    "swebench_verified",
    "What the agent is asked to do.",
    choices=("swebench_verified", "swe_explorer_edit", "swe_explorer_explore"),
)

OPTIONS: tuple[Option[Any], ...] = (
    HINTS,
    BENCHMARK_TYPE,
    SPLIT,
    DATASET_CONFIG,
    AGENT_IMAGE,
    REPO_PATH,
    IMAGE_NAMESPACE,
)
