"""The real OpenClaw on real SWE-bench instances, with a scripted model."""

import json
from pathlib import Path

import pytest
from unidiff import PatchSet

from soma_bench import Usage
from soma_bench.testing import Edit, Read, Say, Shell, by_prompt, steps
from support import rough_provider
from support.backends import apply_gold, assert_billed, standin_tasks
from support.core import assert_tokens_equal_bill
from support.docker import containers
from support.miner import assert_the_guides_example_works_on
from support.openclaw import Finished, run, start, tool_results

pytestmark = [pytest.mark.standins, pytest.mark.timeout(2400)]

TESTS = {
    "django/django": "python tests/runtests.py --parallel 1 utils_tests.test_text",
    "pallets/flask": "python -m pytest -q -p no:cacheprovider tests/test_signals.py",
}


def fix_then_idle(task):
    """The task's first attempt reads, tests and makes the true fix. Its second does nothing."""
    files = PatchSet(task["patch"])
    edits = [
        Edit(file.path, *("".join(line.value for line in side) for side in sides))
        for file in files
        for sides in ((hunk.source_lines(), hunk.target_lines()) for hunk in file)
    ]
    tests = Shell("command -v python"), Shell(TESTS[task["repo"]])
    fix = steps(Read(files[0].path), *tests, *edits)
    openings = iter([fix, steps(Say("I will change nothing."))])
    return lambda talk: (fix if talk.turn else next(openings))(talk)


@pytest.fixture(scope="module")
def ran(tmp_path_factory, shared):
    """A task of Django and one of Flask. The main job, below, covers all four repositories."""
    source, every = standin_tasks(shared)
    tasks = [task for task in every if task["repo"] in TESTS]
    titles = {task["instance_id"]: task["problem_statement"].splitlines()[0] for task in tasks}
    script = by_prompt({titles[task["instance_id"]]: fix_then_idle(task) for task in tasks})
    chosen = [word for name in titles for word in ("--instance-id", name)]
    flags = ["--tasks", source, *chosen, "--concurrency", 2, "--repetitions", 2, "--grade-empty"]
    ran = run(tmp_path_factory.mktemp("standins"), script, *flags)
    assert (ran.code, len(ran.rows)) == (0, 2 * len(tasks))
    ran.tasks, ran.titles = {task["instance_id"]: task for task in tasks}, titles
    return ran


def pairs(ran):
    """Each task's id, the row of its idle attempt, and the row of its fix."""
    for name in ran.tasks:
        own = (row for row in ran.rows if row["instance_id"] == name)
        yield name, *sorted(own, key=lambda row: row["metadata"]["agent_steps"])


def exchanges(ran, name):
    return [each for each in ran.model.exchanges if ran.titles[name] in each.text]


def test_the_fix_resolves_each_instance_and_doing_nothing_none(ran):
    for _, idle, fixed in pairs(ran):
        assert (idle["status"], fixed["status"]) == ("completed", "completed")
        assert fixed["metadata"]["patch_evaluation"]["resolved"] is True
        assert idle["metadata"]["patch_evaluation"]["resolved"] is False


def test_nothing_of_openclaws_is_in_a_patch(ran):
    for name, idle, fixed in pairs(ran):
        patch = PatchSet(Path(fixed["metadata"]["patch_capture"]["patch_path"]).read_text())
        assert [f.path for f in patch] == [f.path for f in PatchSet(ran.tasks[name]["patch"])]
        assert idle["metadata"]["patch_capture"]["has_changes"] is False


def test_tests_run_in_the_tasks_own_python(ran):
    for name in ran.tasks:
        results = max((tool_results(each.body) for each in exchanges(ran, name)), key=len)
        python, output = results[1:3]
        assert python == "/opt/miniconda3/envs/testbed/bin/python"
        assert " passed" in output or "\nOK" in output


def test_the_guides_example_changes_its_calls(ran, tmp_path):
    assert_the_guides_example_works_on(ran.out, tmp_path)


def test_one_gateway_serves_all_with_an_agent_for_each(ran):
    assert len({row["metadata"]["gateway_name"] for row in ran.rows}) == 1
    assert len({row["metadata"]["agent_id"] for row in ran.rows}) == len(ran.rows)


def test_each_row_has_what_the_model_billed_for_it(ran):
    for name, idle, fixed in pairs(ran):
        own = exchanges(ran, name)
        openings = [each for each in own if not tool_results(each.body)]
        idling = min(openings, key=lambda each: each.usage.output_tokens)
        assert_billed(idle, idling.usage)
        assert_billed(fixed, sum((each.usage for each in own if each is not idling), Usage()))


def test_attempts_at_one_task_get_the_same_prompt(ran):
    for name in ran.tasks:
        first, second = (e.body for e in exchanges(ran, name) if not tool_results(e.body))
        assert first == second


def test_the_transcript_and_the_named_files_are_kept(ran):
    for name, _, fixed in pairs(ran):
        metadata = fixed["metadata"]
        lines = Path(metadata["trajectory_path"]).read_bytes().splitlines()
        roles = [json.loads(line).get("message", {}).get("role") for line in lines]
        assert roles.count("assistant") == metadata["agent_steps"]
        assert ran.titles[name] in Path(metadata["message_path"]).read_text()
        assert json.loads(Path(metadata["stdout_log"]).read_bytes())["status"] == "ok"
        assert metadata["plugin"] == {"enabled": False}
        agent = metadata["agent_id"]
        assert Path(metadata["state_dir"], f"agents/{agent}/sessions/{agent}.jsonl").is_file()


@pytest.mark.full
def test_the_main_job_on_a_provider_that_refuses_and_drops_calls(tmp_path, shared):
    source, tasks = standin_tasks(shared)
    # The provider has one list of commands, so it tries each task's fix, and one applies.
    fixes = "\n".join(apply_gold(task).replace("git apply", "git apply 2>&-") for task in tasks)
    commands = ["git log --oneline | head -3", "ls -R | head -3000", f"{fixes}\ntrue", "git diff"]
    faults = {2: "429", 9: "503", 17: "throttle", 26: "passing_400", 35: "stale"}
    flags = ["--tasks", source, "--baseline", "--miner", "stable", "--concurrency", 2]
    flags += [f"--instance-id={task['instance_id']}" for task in tasks]
    with (
        rough_provider(commands, at=faults) as provider,
        start(tmp_path, provider, *flags) as process,
    ):
        ran = Finished(tmp_path, provider, process.wait())
    assert {line["fault"] for line in provider.bill} == {None, *faults.values()}
    found = [row["metadata"] for row in ran.rows]
    assert [(each["patch_evaluation"]["resolved"], each["tries"]) for each in found] == [
        (True, 1)
    ] * 8
    assert sum(each["compression"]["changed"] for each in found) > 0
    assert_tokens_equal_bill(ran.rows, provider.bill)
    assert (ran.code, "with no blockers" in ran.said) == (0, True)


def test_the_key_is_in_no_file_and_no_container_is_left(ran):
    assert ran.files_with(ran.model.api_key) == []
    assert containers(ran.rows[0]["metadata"]["run_id"]) == []
