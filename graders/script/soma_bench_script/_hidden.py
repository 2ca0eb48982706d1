"""Grading by a test script that the agent never saw, run where the agent worked."""

from __future__ import annotations

from attrs import evolve

from soma_bench import Evaluation, InfrastructureError, Sandbox, Submission
from soma_bench.patches.grading import Runner, misses_network
from soma_bench_script import _verdicts
from soma_bench_script._configuration import undo_test_configuration
from soma_bench_script._running import KILLED, run_logged
from soma_bench_script._uv import with_uv

_EVIDENCE = ("reward.txt", "reward.json", "report.json", "ctrf.json")
_LOG = "run-tests.log"
_MIRROR = "UV_PYTHON_INSTALL_MIRROR"
"""Passed on from the user's environment, for scripts that have uv download a Python."""


def run_hidden_tests(submission: Submission) -> Evaluation:
    """Run the script. If it reaches no verdict, that is mostly a failure in doubt."""
    sandbox = submission.sandbox()
    runner = Runner(submission.task.grading.data.get("script_text") or "")
    undone = undo_test_configuration(submission, sandbox, runner)
    found = _run(submission, sandbox)
    found = evolve(found, details={**found.details, "ignored_edits": undone})
    if found.resolved:
        return found
    output = (submission.folder / _LOG).read_text(errors="replace")
    is_offline = bool(sandbox.facts["network_isolated"])
    if found.status != "error":
        if is_offline and misses_network(output):
            return evolve(found, doubt="network")
        return found
    # An agent that hangs or crashes the tests has failed; to excuse it would raise its rate.
    lost = evolve(found, status="completed", resolved=False)
    if found.details["timed_out"]:
        return evolve(lost, doubt="time")
    if found.details["exit_code"] == KILLED:
        return evolve(lost, doubt="memory")
    if is_offline:
        return evolve(lost, doubt="network")  # most published scripts download their tools
    if _verdicts.download_failed(output):
        return found  # it may fail now and work for a control run, through no fault of the agent's
    return evolve(lost, doubt="crash")


def _run(submission: Submission, sandbox: Sandbox) -> Evaluation:
    data = submission.task.grading.data
    tests = sandbox.path("/tests")
    rewards = sandbox.path("/logs/verifier")
    _empty(sandbox, [tests, rewards] if data["parser"] == "reward" else [tests])
    script = _upload(submission, sandbox, tests)

    log = submission.folder / _LOG
    argv = ["bash", f"{tests}/{data['script']}"]
    if not sandbox.is_local:
        argv = with_uv(argv, script, sandbox, submission.context)
    env = {"TEST_DIR": tests, **data.get("env", {})}
    if mirror := submission.context.settings.environment.get(_MIRROR):
        env[_MIRROR] = mirror
    done = run_logged(submission, sandbox, argv, log, env)

    output = _verdicts.plain_text(log.read_bytes())
    if done.timed_out:
        cause = f"it ran for the limit of {submission.timeout:g} s (--grade-timeout)"
        found = _verdicts.none(cause)
    elif data["parser"] == "reward":
        evidence = _collect(submission, sandbox, rewards)
        found = _verdicts.from_reward(evidence, output, script, done.exit_code)
    elif data["parser"] == "swebench":
        found = _verdicts.from_markers(output)
    else:
        found = _verdicts.from_pytest(output)
    details = {
        "evaluator": "script",
        "parser": data["parser"],
        "exit_code": done.exit_code,
        "timed_out": done.timed_out,
        "test_log_path": str(log),
    }
    return evolve(found, details={**details, **found.details})


def _empty(sandbox: Sandbox, folders: list[str]) -> None:
    """Whatever the agent left there goes, be it a test, a reward or a link to elsewhere."""
    script = """for each; do
        if [ -L "$each" ] || [ ! -d "$each" ]; then rm -f "$each" && mkdir -p "$each" || exit
        else chmod -R u+rwx "$each" 2>/dev/null; find "$each" -mindepth 1 -delete || exit; fi
    done"""
    argv = ["sh", "-c", script, "sh", *folders]
    if sandbox.run(argv).exit_code == 0:
        return
    for folder in folders:  # the image's user is not root
        sandbox.claim(folder)
    if (done := sandbox.run(argv)).exit_code != 0:
        message = f"Could not make {' and '.join(folders)} ready: {done.complaint()}"
        raise InfrastructureError(message, retryable=False)


def _upload(submission: Submission, sandbox: Sandbox, target: str) -> str:
    """Copy the tests in, and return the text of their script."""
    grading = submission.task.grading
    if grading.files:
        sandbox.upload(grading.files, target)
    path = f"{target}/{grading.data['script']}"
    if text := grading.data.get("script_text"):
        sandbox.write(path, text.encode(), executable=True)
        return str(text)
    return (sandbox.read(path) or b"").decode(errors="replace")


def _collect(submission: Submission, sandbox: Sandbox, folder: str) -> dict[str, bytes]:
    """Copy the script's reward and reports to the evidence, and give them by name."""
    found = {}
    for name in _EVIDENCE:
        if (content := sandbox.read(f"{folder}/{name}")) is not None:
            (submission.folder / name).write_bytes(content)
            found[name] = content
    return found
