import json

import pytest

from soma_bench import Settings
from support import clean_env
from support.miner import registry, runtime  # noqa: F401 (a fixture)


@pytest.fixture
def lab(capsys):
    """Runs a `miner` command in this process; returns its exit code and its JSON."""

    def run(command, source=None, **options):
        values = {"json": True, "tokenizer": "none", "from": source, **options}
        capsys.readouterr()
        code = (
            registry().commands[f"miner {command}"].run(registry(), Settings(values, clean_env()))
        )
        return code, json.loads(capsys.readouterr().out)

    return run
