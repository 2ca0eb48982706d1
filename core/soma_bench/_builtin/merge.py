"""`soma-bench merge`."""

from pathlib import Path

from soma_bench import Command, Option, Registry, Settings, options

_PARTS = Option[tuple[Path, ...]](
    "parts",
    Path,
    (),
    "Runs' folders, or a folder that holds them.",
    multiple=True,
    positional=True,
    required=True,
    metavar="PART",
)
_OUTPUT_DIR = Option[Path | None](
    "output_dir", Path, None, "A new folder for the merged run.", required=True, metavar="DIR"
)


def _merge(registry: Registry, settings: Settings) -> int:
    from soma_bench._run.merging.merge import merge_command

    folder = settings[_OUTPUT_DIR]
    assert folder  # it is required
    return merge_command(registry, settings, settings[_PARTS], folder)


COMMAND = Command(
    "merge",
    "Join the parts of a run into one folder. The parts may be shards that were made "
    "with `run --shard`.",
    _merge,
    (_PARTS, _OUTPUT_DIR, options.JSON),
    uses=("reporter",),
    order=70,
    examples={"Join two shards.": "soma-bench merge part-1 part-2 --output-dir whole"},
)
