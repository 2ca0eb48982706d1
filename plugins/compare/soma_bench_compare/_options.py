"""The options of `soma-bench report`, some of which `run` and other commands take too."""

from pathlib import Path

from soma_bench import Option, UsageError, options

RUNS = Option[tuple[Path, ...]](
    "runs",
    Path,
    (),
    "Runs' folders, or their output.jsonl.",
    multiple=True,
    positional=True,
    required=True,
    metavar="DIR...",
)
AGAINST = Option[str | None](
    "against",
    str,
    None,
    "The arm (one configuration under test) that the others are compared with. Default: the "
    "one without a miner.",
    metavar="ARM",
    affects_results=False,
)
MARGIN = Option[float](
    "margin",
    float,
    5.0,
    "How many percentage points of resolve rate a miner may lose and still count as no worse.",
    minimum=0,
    below=100,
    metavar="POINTS",
    affects_results=False,
)
STOP_RULE = "until-decided"
UNTIL_DECIDED = Option[bool](
    "until_decided",
    bool,
    False,
    "Stop each miner once its verdict is settled. Tasks run in a random order.",
    affects_results=False,
    in_short_help=True,
)
SCORE_VERSION = Option[str](
    "score_version",
    str,
    "A",
    "Which version of the SOMA network's formula gives the score.",
    choices=("A", "B", "Doc"),
    affects_results=False,
)
PRODUCT_TRIAL = Option[bool](
    "product_trial",
    bool,
    False,
    "Compare the arms even though they differ in model or settings.",
    affects_results=False,
)
CONDITIONS = ("no_worse", "better", "cheaper")


class _Conditions(Option[tuple[str, ...]]):
    """Parsed as an option, so that every command finds a bad one before it does anything."""

    def parse(self, value: object, origin: str) -> tuple[str, ...]:
        """Each name once. An empty one is an error, and not a gate that lets all through."""
        names = [name.strip() for each in super().parse(value, origin) for name in each.split(",")]
        for name in names:
            if name not in CONDITIONS:
                raise UsageError(
                    f"{origin} has {name!r}; use any of {', '.join(CONDITIONS)}, as in "
                    f"{self.flag} no_worse,cheaper."
                )
        return tuple(dict.fromkeys(names))


REQUIRE = _Conditions(
    "require",
    str,
    (),
    "Exit with code 3 unless the comparison is sound and each miner meets these. Give any of "
    f"{', '.join(CONDITIONS)}, separated by commas.",
    multiple=True,
    metavar="CONDITIONS",
    affects_results=False,
    in_short_help=True,
)
ARM = Option[tuple[str, ...]](
    "arm",
    str,
    (),
    "Show only this arm (a miner's name), with its baseline. Repeatable.",
    multiple=True,
    metavar="NAME",
)
COMPLEXITY = Option[Path | None](
    "complexity",
    Path,
    None,
    "A file that labels each task short, medium or long for the SOMA score, as lines of "
    "ID,LABEL or as JSON.",
    metavar="FILE",
)
MARKDOWN = Option[bool]("markdown", bool, False, "Print the scorecard as Markdown.")
FIGURES_ONLY = Option[bool](
    "figures_only",
    bool,
    False,
    "Write a report that is safe to share: figures, with no prompts, code or logs.",
    affects_results=False,
)
HTML = Option[bool]("html", bool, True, "Write report.html.")
REPORT_DIR = Option[Path | None](
    "output_dir",
    Path,
    None,
    "Where to write. Default: one run's own folder, else ./outputs/report.",
)

SCORECARD_OPTIONS: options.Group = (AGAINST, MARGIN, SCORE_VERSION, PRODUCT_TRIAL, REQUIRE)
"""Those that decide what a scorecard says."""
FOR_REPORT: options.Group = (
    RUNS,
    ARM,
    *SCORECARD_OPTIONS,
    COMPLEXITY,
    options.JSON,
    MARKDOWN,
    HTML,
    FIGURES_ONLY,
    REPORT_DIR,
)
