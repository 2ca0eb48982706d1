"""What a dry run says of task folders: what is refused and why, what is skipped, what is asked."""

import pytest

from soma_bench import Plan, Settings, UsageError
from support import rows
from support.suites import bench, harbor
from support.tasks import folder_of, installed

IMAGE = "base"
PLAIN = {"task.yaml": "instruction: x\nchecks: ['true']\n", "repo/a": ""}


def plan(tmp_path, tasks, **flags):
    for name, files in tasks.items():
        folder_of(tmp_path / "tasks" / name, files)
    usual = {"tasks": tmp_path / "tasks", "backend": "noop", "output_dir": tmp_path / "out"}
    return Plan.of(installed(), Settings(usual | flags))


def described(tmp_path, tasks, **flags):
    return plan(tmp_path, tasks, **flags).describe(installed())


def with_service(**settings):
    return bench(IMAGE, service=settings)


def with_toml(text, **files):
    return harbor(IMAGE, toml=text, files=files)


TWO_SERVICES = {"docker-compose.yaml": "services: {client: {}, db: {}}", "Dockerfile": None}
GPU = {"resources": {"reservations": {"devices": [{"capabilities": ["gpu"]}]}}}
REFUSED = [
    (bench(IMAGE, files=TWO_SERVICES), "the Compose services db"),
    ({"task.toml": '[[steps]]\nname = "one"\n'}, "not supported: several steps, by [[steps]]."),
    (with_toml("[environment]\ngpus = 1"), "a GPU"),
    (with_service(deploy=GPU), "a GPU"),
    (with_toml('[environment]\nos = "windows"'), "a container of windows"),
    (with_toml('[environment]\nskills_dir = "/skills"'), "skills for its agent"),
    (with_toml('[[environment.mcp_servers]]\nname = "a"'), "MCP servers"),
    (with_toml('[verifier.env]\nA = "${LLM_API_KEY}"'), "your variable LLM_API_KEY"),
    (with_service(environment=["LLM_API_KEY"]), "your variable LLM_API_KEY"),
    (with_service(command="echo $LLM_API_KEY"), "your variable LLM_API_KEY"),
    (with_service(env_file="../../.env"), "your variables in ../../.env"),
    (with_service(privileged=True), "a privileged container"),
    (with_service(cap_add=["SYS_ADMIN"]), "the capability SYS_ADMIN"),
    (with_service(network_mode="host"), "the network mode host"),
    (with_service(pid="host"), "pid in docker-compose.yaml"),
    (with_service(deploy={"replicas": 2}), "several replicas"),
    (with_service(healthcheck={"tries": 2}), "healthcheck.tries in"),
    (with_service(cap_drop=["ALL"]), "dropping the capability ALL"),
    (with_service(mem_limit="lots"), "mem_limit: expected a size"),
    (with_service(volumes=["./a\0b:/a"]), "null byte"),
    (with_toml('artifacts = [{source = "/a", service = "db"}]'), "the Compose service db"),
    (with_toml('[verifier]\nenvironment_mode = "Separate"'), "expected one of shared, separate"),
    (with_toml("", **{"tests/.harborignore": "!"}), "pattern"),
    (with_service(volumes=["/etc:/host"]), "/etc of this machine as a volume"),
    (with_service(volumes=["../good:/other"]), "../good of this machine as a volume"),
    (with_service(build=".."), "a build from files outside its folder"),
    (with_service(stdin_open="often"), "docker-compose.yaml:8: stdin_open: expected true or false"),
    (
        bench(IMAGE, dockerfile="RUN --mount=type=secret,id=a true\n"),
        "BuildKit, for RUN --mount=type=secret in Dockerfile:3",
    ),
    (
        bench(IMAGE, dockerfile="RUN <<EOF\ntrue\n"),
        "Dockerfile:3: the here-document has no",
    ),
    (bench(IMAGE, fields="parser_name: junit\n"), "parser_name is 'junit'"),
    (bench(IMAGE, fields="\ttags: x\n"), "task.yaml:3: not valid YAML"),
    ({"run-tests.sh": ""}, "looks like a task"),
]


@pytest.mark.parametrize(("files", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_folder_is_refused_by_its_cause_and_only_when_it_is_chosen(tmp_path, files, cause):
    tasks = {"bad": files, "good": bench(IMAGE)}
    for flags in ({}, {"instance_id": "bad"}):
        with pytest.raises(UsageError) as caught:
            described(tmp_path, tasks, **flags)
        assert cause in str(caught.value) and str(caught.value).startswith("bad: ")
        assert ("--skip-unsupported" in str(caught.value)) == (not flags)
    assert list(described(tmp_path, tasks, instance_id="good").tasks) == ["good"]
    rest = described(tmp_path, tasks, skip_unsupported=True)
    assert list(rest.tasks) == ["good"] and cause in rest.skipped_tasks["bad"]
    with pytest.raises(UsageError, match="bad: "):
        described(tmp_path, tasks, instance_id="bad", skip_unsupported=True)


def test_a_link_out_of_the_folder_is_no_volume(tmp_path):
    folder_of(tmp_path / "tasks/a", with_service(volumes=["./data:/data"]))
    (tmp_path / "tasks/a/data").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="data of this machine"):
        described(tmp_path, {})


@pytest.mark.parametrize(
    ("sandbox", "files", "cause"),
    [
        ("local", bench(IMAGE), "lives in an image"),
        ("local", harbor(IMAGE), "needs a container"),
        ("rock", bench(IMAGE), "ROCK cannot build"),
        ("rock", bench(IMAGE, fields="image: a\n", service={"user": "b"}), "it sets user, which"),
        ("rock", with_toml('[environment]\ndocker_image="a"\n[verifier]\nuser=7'), "tests' user"),
        ("rock", with_toml('[environment]\ndocker_image="a"\nallow_internet=false'), "forbids a"),
    ],
)
def test_a_sandbox_refuses_what_it_cannot_apply(tmp_path, sandbox, files, cause):
    with pytest.raises(UsageError, match=cause):
        described(tmp_path, {"a": files}, sandbox=sandbox)


def test_skipped_tasks_are_named_in_the_plan_the_summary_and_the_scorecard(tmp_path, cli):
    plan(tmp_path, {"fine": PLAIN, "on-a-gpu": with_toml("[environment]\ngpus = 1")})
    run = ("run", "--tasks", "tasks", "--backend", "noop", "--sandbox", "local")
    run += ("--output-dir", "out", "--skip-unsupported")
    said = cli(*run, "--dry-run").stdout
    assert "Skipped on-a-gpu: it needs what is not supported: a GPU." in said
    done = cli(*run)
    assert done.returncode == 0 and "1 unsupported task(s) were skipped: on-a-gpu" in done.stdout
    assert [row["instance_id"] for row in rows(tmp_path / "out")] == ["fine"]
    card = cli("report", "out", "--json").json()
    assert "a GPU" in card["arms"]["baseline"]["skipped_tasks"]["on-a-gpu"]
    assert "The figures leave out 1 unsupported task: on-a-gpu." in card["notes"]


def test_fields_without_an_effect_are_named(tmp_path):
    tasks = {
        "a": with_toml('version = "1"\n[environment]\nstorage = "9G"\n[metadata]\nany = 1'),
        "b": bench(IMAGE, fields="tags: []\nmax_agent_timeout: 9\n", service={"ports": ["80:80"]}),
    }
    assert described(tmp_path, tasks).unused_fields == {
        "environment.storage": ["a"],
        "max_agent_timeout": ["b"],
        "ports": ["b"],
    }


def test_the_harnesses_default_limits_hold_and_a_canary_is_dropped(tmp_path):
    text = "<!-- harbor-canary GUID 1 -->\n# CANARY\n\n# Title\n<!-- canary -->\n"
    tasks = {"a": bench(IMAGE), "b": harbor(IMAGE, files={"instruction.md": text})}
    first, second = plan(tmp_path, tasks).tasks
    assert (first.timeout, first.grading.timeout, second.grading.timeout) == (360, 60, 600)
    assert second.prompt == "# Title\n<!-- canary -->\n"


@pytest.mark.parametrize(
    ("dockerfile", "shown"),
    [
        ("COPY . .\nCOPY * /all/\nCOPY *.sh /bin/\nRUN echo running tests", ()),
        ("copy --chown=1 \\\n # a remark\n ./tests/exp*.txt /a/", ("tests/expected.txt",)),
        ('ADD ["tests/", "/a b/"]', ("tests",)),
        ("ARG PART=tests\nCOPY ${PART}/expected.txt .", ("tests/expected.txt",)),
        ("COPY . .\nRUN rm -r tests solution.sh", ("solution.sh", "tests")),
        ("COPY . /a\nRUN echo /a/solution.sh > x; cat /b/solution.sh solution.sh", ()),
        ("COPY . /a\nFROM b\nCOPY --from=0 /a/tests/expected.txt .", ("tests/expected.txt",)),
        ("RUN --mount=target=/a cd /a && sh run-tests.sh", ("run-tests.sh",)),
        ("COPY . /a\nRUN chmod +x /a/run-tests.sh tests/absent", ("run-tests.sh",)),
        ("COPY --from=other tests /a\nRUN cat solution.sh <<A\nCOPY tests .\nA", ()),
    ],
)
def test_a_build_is_given_only_the_hidden_files_that_it_names(tmp_path, dockerfile, shown):
    files = bench(IMAGE, dockerfile=dockerfile, files={"setup.sh": ""})
    (task,) = plan(tmp_path, {"a": files}).tasks
    assert task.environment.recipe.shown == shown


def test_only_a_folder_that_was_made_from_a_row_has_a_base_commit(tmp_path):
    tasks = {
        "a": bench(IMAGE, files={"tests/config.json": '{"base_commit": "9c1f"}'}),
        "b": harbor("swebench/sweb.eval.x86_64.a"),
        "c": bench(IMAGE, files={"tests/config.json": "// not JSON"}),
        "d": PLAIN,
    }
    assert [task.base_commit for task in plan(tmp_path, tasks).tasks] == [
        "9c1f",
        "HEAD",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("toml", "asks"),
    [
        ("[environment]\nallow_internet = true", True),
        ('[environment]\nnetwork_mode = "public"', True),
        ('[environment]\nallow_internet = false\n[agent]\nnetwork_mode = "public"', True),
        ('[verifier]\nnetwork_mode = "public"', True),
        ('[environment]\nallow_internet = true\nnetwork_mode = "no-network"', False),
        ("", False),
    ],
)
def test_a_declared_network_needs_the_users_answer(tmp_path, toml, asks):
    tasks = {"a": with_toml(toml)}
    if asks:
        with pytest.raises(UsageError, match=r"--agent-network .* --no-agent-network"):
            described(tmp_path, tasks)
    else:
        assert not described(tmp_path, tasks).agent_network
    for answer in (True, False):
        arm = described(tmp_path, tasks, agent_network=answer).arms["baseline"]
        assert arm.settings["agent_network"] is answer


def test_a_network_is_never_wider_than_the_task_or_the_user_allows(tmp_path):
    tasks = {"a": with_toml('[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["a.invalid"]')}
    with pytest.raises(UsageError, match=r"only the hosts a\.invalid"):
        described(tmp_path, tasks, agent_network=True)
    assert described(tmp_path, tasks, agent_network=False).task_count == 1
    with pytest.raises(UsageError, match="cannot obey --no-agent-network"):
        described(tmp_path, {"b": PLAIN}, instance_id="b", sandbox="local", agent_network=False)


def test_an_edit_to_what_only_the_container_gets_changes_the_tasks_second_hash(tmp_path):
    before = described(tmp_path, {"a": with_toml("")})
    after = described(tmp_path, {"a": with_toml('[agent]\nuser = "b"')})
    assert before.tasks == after.tasks and before.task_files != after.task_files


def test_tasks_keep_the_hashes_that_the_first_release_stored(tmp_path):
    tasks = {
        "bench": {"task.yaml": "instruction: x\n", "Dockerfile": "FROM a\n"}
        | dict.fromkeys(["run-tests.sh", "solution.sh"], "true\n"),
        "harbor": {"task.toml": "", "instruction.md": "x", "environment/Dockerfile": "FROM a\n"}
        | dict.fromkeys(["tests/test.sh", "solution/solve.sh"], "true\n"),
    }
    assert described(tmp_path, tasks).tasks == {
        "bench": "fcd2e867adcbca497512c1c23ed072cfe9a3b2457303c278e71ded6069494fe9",
        "harbor": "2425883f3b2e55ce3e89b35982fb48bcea5a3a3e5e238ecc51c678f68059448e",
    }


def test_a_faulty_solution_blocks_no_agent_and_says_what_is_wrong(tmp_path):
    files = {"solution.sh": None, "solution.yaml": "- {command: a, max_timeout_sec: nan}"}
    assert described(tmp_path, {"a": bench(IMAGE, files=files)}).task_count == 1
    assert "command 1: max_timeout_sec" in plan(tmp_path, {}).tasks[0].gold_script


def test_a_compose_file_can_forbid_the_network_to_either_container(tmp_path):
    internal = "services: {main: {}}\nnetworks: {default: {internal: True}}"
    offline = "services: {main: {image: a, network_mode: none}}"
    tasks = {
        "a": with_toml("", **{"environment/docker-compose.yaml": internal}),
        "b": with_toml("[verifier.environment]", **{"tests/docker-compose.yaml": offline}),
    }
    networks = [(task.network.agent, task.network.tests) for task in plan(tmp_path, tasks).tasks]
    assert networks == [(False, False), (None, False)]


def test_the_gold_backend_refuses_a_task_without_a_solution(tmp_path):
    tasks = {"bare": PLAIN, "solved": PLAIN | {"solution.sh": "true"}}
    flags = {"backend": "gold", "sandbox": "local"}
    with pytest.raises(UsageError, match="bare: it has no gold patch or solution script"):
        described(tmp_path, tasks, **flags)
    assert list(described(tmp_path, tasks, skip_unsupported=True, **flags).tasks) == ["solved"]


@pytest.mark.parametrize("target", ["/tests", "/tests/"])
def test_a_volume_of_the_tests_is_empty_for_the_agent(tmp_path, target):
    files = with_service(volumes=[f"./tests:{target}"]) | {"tests/test_hidden.py": ""}
    (task,) = plan(tmp_path, {"a": files}).tasks
    assert not task.refusal and task.environment.service.copies == ()
