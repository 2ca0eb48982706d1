"""Proxies as arms, through the installed command."""

import json
import signal

import pytest

from soma_bench import load_run
from soma_bench.testing import ScriptedModel, Stall, steps
from support import eventually, rough_provider, rows
from support.core import SOLVE, assert_tokens_equal_bill, make_tasks, run_args, start
from support.proxies import CUT, marked, variation

pytestmark = pytest.mark.full

WORK = ["seq 3000", "seq 3001", "echo fixed > answer.txt"]
SECRET = "Zx81kq0PLm5vT7wQ"
TELLS_ALL = """
import os
print(os.environ)
Proxy.log_request = lambda self, status: print(self.headers)
"""


@pytest.mark.shared
def test_the_example_is_an_arm_that_is_billed_at_the_meter_and_resumes(cli, tmp_path):
    make_tasks(tmp_path, 2)
    command = f"LICENCE_TOKEN={SECRET} {variation(tmp_path / 'my proxy.py', TELLS_ALL)}"
    args = run_args("--baseline", "--concurrency", 4, "--miner-proxy", f"cut={command}", "--json")
    with rough_provider(WORK, at={2: "503", 5: "stale", 9: "error_in_stream"}) as provider:
        card = cli(*args, env=provider.env).json()["scorecard"]
        found = rows(tmp_path / "out")
        assert_tokens_equal_bill(found, provider.bill)

        calls = len(provider.bill)
        assert cli(*args, env=provider.env).returncode == 0
        variation(tmp_path / "my proxy.py", "")
        _, edited = cli(*args, "--dry-run", env=provider.env).json()["arms"]
        assert edited.startswith("cut@")
        assert len(provider.bill) == calls

    assert all(result.solved for result in load_run(tmp_path / "out").results)
    assert card["comparisons"]["cut"]["token_ratio"]["value"] < 0.5
    for row in (each["metadata"] for each in found if each["arm"] == "cut"):
        assert (row["compression"]["calls"], row["compression"]["changed"]) == (4, 3)
    logs = [path.read_text() for path in tmp_path.glob("out/instances/*/*/compression-service.log")]
    assert len(logs) == 2
    # A key in its variables or headers would have been redacted too.
    assert all("authorization: bearer soma-" in log.lower() for log in logs)
    assert [log.count("[redacted]") for log in logs] == [1, 1]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("out/**/*") if path.is_file())
    assert SECRET.encode() not in stored and b"LICENCE_TOKEN=[redacted]" in stored


def test_a_crash_is_the_compressors_fault_and_shows_its_log(cli, tmp_path):
    make_tasks(tmp_path)
    dies = "import os\nProxy.do_POST = lambda self: print('out of luck') or os._exit(3)"
    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--miner-proxy", f"a={variation(tmp_path / 'p.py', dies)}"), env=model.env)
    failure = load_run(tmp_path / "out").results[0].failure
    assert failure.kind == "miner" and not model.exchanges
    assert "exited with code 3" in failure.message and "out of luck" in failure.message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--miner-proxy", "a=false {port}"], "before it listened"),
        (["--miner", "stable", "--miner-proxy", f"stable={CUT}"], "'stable'"),
        (["--dry-run", "--miner-proxy", "a=no-such-program {port}"], "no program"),
    ],
    ids=["never listens", "taken name", "dry run"],
)
def test_what_cannot_work_is_refused_before_any_arm_spends(cli, tmp_path, flags, cause):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE) as model:
        refused = cli(*run_args("--baseline", *flags), env=model.env)
    assert refused.returncode == 2 and cause in refused.stderr and not model.exchanges


@pytest.mark.parametrize(
    ("ending", "flags"),
    [(signal.SIGINT, []), (signal.SIGKILL, []), (signal.SIGKILL, ["--no-confine-miner"])],
    ids=["Ctrl-C", "kill", "kill, unconfined"],
)
def test_it_ends_with_the_run_and_leaves_nothing(tmp_path, ending, flags):
    make_tasks(tmp_path)
    (tmp_path / "tmp").mkdir()
    mark = f"{tmp_path}-mark"
    child = json.dumps(["sh", "-c", "sleep 600; true", mark])
    changes = f"import subprocess\nsubprocess.Popen({child}, start_new_session=True)"
    args = run_args("--miner-proxy", f"a={variation(tmp_path / 'p.py', changes)}", *flags)
    with ScriptedModel(steps(Stall())) as model:
        with start(args, tmp_path, model.env | {"TMPDIR": tmp_path / "tmp"}) as run:
            eventually(lambda: model.exchanges)
            assert marked(mark) and marked(tmp_path / "p.py")
            assert list(tmp_path.glob("tmp/soma-proxy-*"))
            run.send_signal(ending)
            run.wait()
        eventually(lambda: not (marked(mark) or marked(tmp_path / "p.py")))
        eventually(lambda: not list(tmp_path.glob("tmp/soma-proxy-*")))
