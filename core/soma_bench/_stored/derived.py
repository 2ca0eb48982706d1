"""The files of a run's folder that are made from its rows."""

from soma_bench import layout
from soma_bench._stored.attempts_table import attempts_table
from soma_bench._stored.predictions import write_predictions
from soma_bench._stored.run import Run
from soma_bench.files import dumps
from soma_bench.own_files import OwnFiles


def write_derived_files(run: Run) -> None:
    """The summary, the predictions and the flat table."""
    own_files = OwnFiles(run.folder)
    own_files.write(layout.SUMMARY, dumps(run.summary(), indent=True) + b"\n")
    write_predictions(own_files, run.iter_results(), run.setup.arms)
    table = attempts_table((result.arm, result) for result in run.iter_results())
    own_files.write(layout.ATTEMPTS_TABLE, table)
