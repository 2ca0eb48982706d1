import json

import pytest

from soma_bench import Settings
from support import clean_env
from support.miner import registry, runtime  # noqa: F401 (a fixture)


@pytest.fixture
def lab(capsys, tmp_path):
    """Runs a `miner` command in this process; returns its exit code and its JSON."""

    def run(command, source=None, **options):
        values = {"json": True, "tokenizer": "none", "from": source, **options}
        capsys.readouterr()
        settings = Settings(values, clean_env({"SOMA_BENCH_DATA_DIR": tmp_path / "user-data"}))
        code = registry().commands[f"miner {command}"].run(registry(), settings)
        return code, json.loads(capsys.readouterr().out)

    return run
