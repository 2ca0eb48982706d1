"""This source's own options."""

from soma_bench import Option, Role

JOIN_WITH = Option[tuple[str, ...]](
    "join_with",
    str,
    (),
    "A second dataset for SWE-Explore, with the ground truth or the issue texts that the "
    "first lacks. Repeatable.",
    multiple=True,
    metavar="PATH|NAME",
    affects_results=False,
)
REVISION = Option[tuple[str, ...]](
    "dataset_revision",
    str,
    (),
    "A commit, tag or branch of the Hugging Face dataset, or of a joined one. Default: the one "
    "that the run began with, else the newest.",
    multiple=True,
    metavar="[NAME@]REVISION",
    affects_results=False,  # the rows are part of each task's hash
    role=Role.TASK_TEXT,
)
REFRESH_CACHE = Option[bool](
    "refresh_cache",
    bool,
    False,
    "Download the dataset from Hugging Face even if it is cached.",
    env=("SOMA_BENCHMARK_REFRESH_CACHE",),
    affects_results=False,
)
HF_TOKEN = Option[str | None](
    "hf_token",
    str,
    None,
    "For a private or gated dataset.",
    env=("HF_TOKEN", "HUGGINGFACE_TOKEN"),
    secret=True,
)
