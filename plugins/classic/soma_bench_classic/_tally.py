"""`benchmark-eval`: the summary of an `output.jsonl` of any release."""

from pathlib import Path

from soma_bench import ExitCode, Settings, UsageError, load_run, terminal
from soma_bench.files import write_atomically
from soma_bench_classic import _options
from soma_bench_classic._printing import pretty

_MARK_OF_A_TALLY = b'"row_count":'


def tally(settings: Settings) -> int:
    """Print the summary, and save it to `--output-file` if that is given."""
    run = load_run(settings[_options.RESULTS])
    summary = run.summary() | {"output_json": str(run.output)}
    if target := settings[_options.OUTPUT_FILE]:
        _refuse_overwriting(target, run.output)
        write_atomically(target, pretty(summary), private=True)
    terminal.print_json(summary)
    return ExitCode.OK


def _refuse_overwriting(target: Path, results: Path) -> None:
    """Only an earlier tally or an empty file may be replaced."""
    if target.resolve() == results.resolve():
        raise UsageError(f"--output-file would overwrite {results}. Choose another.")
    earlier = target.read_bytes() if target.is_file() else b""
    if earlier.strip() and _MARK_OF_A_TALLY not in earlier:
        raise UsageError(f"{target} is a file of yours. Choose another --output-file.")
