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
    "Join the shards of a suite, or other parts of one run, into one ordinary run folder.",
    _merge,
    (_PARTS, _OUTPUT_DIR, options.JSON),
    uses=("reporter",),
)
