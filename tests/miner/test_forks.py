"""A replay's miners are forks of one Python, and are no less apart than those of a run."""

from contextlib import ExitStack

import pytest
from attrs import evolve

from soma_bench import Miner, MinerError
from soma_bench_miner import is_available
from support.miner import chat, context_for, miner_source, protected, registry, request, sidecar_of

REPORTS = """
seen.append(1)
facts = [len(seen), os.path.exists("left"), os.environ["HOME"] == os.getcwd(), hash("seed")]
open("left", "w").close()
messages[-1]["content"] = repr(facts)
"""


def answers(source, folder, *outputs):
    """The last message of one call, in a session for each output."""
    found = []
    with sidecar_of(source, context_for(folder, fork_miners=True, miner_timeout=1.0)) as sidecar:
        for output in outputs:
            with sidecar.session(folder) as session:
                try:
                    found.append(protected(session).compress(request(chat(output)))[-1]["content"])
                except MinerError as error:
                    found.append(str(error))
    return found


def test_each_fork_has_fresh_globals_and_a_fresh_folder(tmp_path):
    first, second = answers(miner_source(REPORTS, "import os\nseen = []"), tmp_path, "a", "b")
    assert first.startswith("[1, False, True, ")
    assert second == first  # one seed shows that both were forks


@pytest.mark.skipif(not is_available(), reason="this machine cannot confine a process")
def test_a_fork_is_confined_to_its_own_folder(tmp_path):
    (tmp_path / "key").write_text("secret")
    source = miner_source("exec(messages[-1]['content'])", "import socket")
    refused = ["open('../shared', 'w')", f"open('{tmp_path}/key')", "socket.socket()"]
    allowed, *errors = answers(source, tmp_path, "open('own', 'w')", *refused)
    assert allowed == "open('own', 'w')"
    assert ["Permission denied" in each for each in errors] == [True] * 3


def test_a_fork_that_hangs_or_dies_is_reported_and_the_next_one_works(tmp_path):
    source = miner_source("exec(messages[-1]['content'])", "import os, time")
    hung, died, fine = answers(source, tmp_path, "time.sleep(60)", "os._exit(7)", "pass")
    assert "did not answer within 1 s" in hung
    assert "line 3 in compress_messages" in hung
    assert "died with exit code 7" in died
    assert fine == "pass"


def test_miners_share_the_template_unless_their_variables_differ(tmp_path):
    source = miner_source("messages[-1]['content'] = str(hash('seed'))").encode()
    plain = Miner("mine", source, "/home/me/mine.py")
    miners = [plain, evolve(plain, name="other"), evolve(plain, variables={"TZ": "UTC"})]
    context = context_for(tmp_path, fork_miners=True)
    with ExitStack() as stack:
        sessions = []
        for number, miner in enumerate(miners):
            sidecar = stack.enter_context(registry().compressors["miner"].open(miner, context))
            sessions.append(stack.enter_context(sidecar.session(tmp_path / str(number))))
        first, second, third = (protected(each).compress(request(chat("a"))) for each in sessions)
    assert first == second != third
