"""The options that sources of rows and row formats share."""

from soma_bench import Option, Role
from soma_bench.options import Group

SOLVE = "swebench_verified"
"""The benchmark type in which the agent is given the issue alone, and must fix it."""
EDIT = "swe_explorer_edit"
"""The agent is also told which files the true fix changes."""
EXPLORE = "swe_explorer_explore"
"""The agent fixes nothing, and names the code that someone must read to fix the issue."""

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
    "The registry namespace of SWE-bench images. Leave it empty for images built locally. "
    "Default: their publisher's.",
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
# It has no `choices`, since a row format may add a type: see `check_benchmark_type`.
BENCHMARK_TYPE = Option[str](
    "benchmark_type",
    str,
    SOLVE,
    f"What the agent is asked to do: {SOLVE}, {EDIT}, {EXPLORE}, or a plugin's own type.",
    metavar="TYPE",
)

SOURCE_OPTIONS: Group = (BENCHMARK_TYPE, SPLIT, DATASET_CONFIG)
"""What every source of rows declares."""
ISSUE_OPTIONS: Group = (HINTS, AGENT_IMAGE, REPO_PATH)
"""What every `IssueFormat` declares."""
