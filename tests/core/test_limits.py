"""A request past a limit names the limit, though the agent gives only an exit code."""

import pytest

from soma_bench import Ending, Failure
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy import limits
from soma_bench._proxy.outcome import Outcome, ProviderFault
from soma_bench._run.blame import blame
from soma_bench.testing import Say, ScriptedModel
from support import rows
from support.core import POST, make_tasks, python_agent, run_args
from support.serve import fetch, served

EXIT_CODE = Ending(failure=Failure("agent", "run", "The agent ended with exit code 1"))


@pytest.mark.full
@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_request_that_unpacks_to_over_64_mib_is_named_once(cli, tmp_path, exit_code):
    make_tasks(tmp_path)
    agent = f"""{POST}
import gzip
call("/v1/chat/completions", HELLO)
call("/v1/chat/completions", gzip.compress(b" " * (65 << 20), 1), **{{"Content-Encoding": "gzip"}})
raise SystemExit({exit_code})
"""
    with ScriptedModel(lambda talk: Say()) as model:
        ran = cli(*run_args("--no-grade", agent=python_agent(agent)), env=model.env)
    (row,) = rows(tmp_path / "out")
    assert ran.stderr.count("over the limit of 64 MiB") == 1
    assert ("64 MiB" in row.get("error", "")) == bool(exit_code)


@pytest.mark.parametrize("ending", [EXIT_CODE, Ending()])
def test_an_agent_whose_only_request_was_too_large_is_not_said_to_have_made_none(ending):
    outcome = Outcome(turned_away=(limits.LARGE_REQUEST,))
    failure = blame(outcome, ending, None, must_have_called=True)
    assert failure.kind == "infrastructure"
    assert failure.message.startswith("SOMA Bench's proxy refused a request over the limit of 64")


@pytest.mark.parametrize(
    ("status", "replies", "kind", "words"),
    [
        (400, 3, "agent", "context window. An agent that can summarise"),
        (400, 0, "infrastructure", "context window. Give the model a larger"),
        (413, 3, "agent", "endpoint's limit on its size"),
    ],
)
def test_a_providers_limit_is_named_with_a_remedy(status, replies, kind, words):
    fault = ProviderFault(error=ProviderError(Meaning.OVERFLOW, "No.", status))
    failure = blame(Outcome(replies=replies, last_fault=fault), EXIT_CODE, None)
    assert (failure.kind, words in failure.message) == (kind, True)


@pytest.mark.full
def test_miner_serve_names_its_limit(tmp_path):
    with served("def compress_messages(messages):\n    return messages\n", tmp_path) as url:
        status, answer = fetch(f"{url}/transform", b" " * ((64 << 20) + 1))
    assert (status, "over the limit of 64 MiB" in answer["detail"]) == (413, True)
