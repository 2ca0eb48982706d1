import pytest

from soma_bench import Registry, Settings, UsageError, hookimpl
from soma_bench_task_dirs import plugin
from support.tasks import SAVED, folder_of, source

PLAIN = {
    "task.yaml": """instruction: |-
  Fix the café's lamp.
  Be quick.
checks:
  - [python3, verify.py, 1.10, no]
  - python3 verify.py && true
protected_paths: verify.py
""",
    "repo/verify.py": "",
    "solution.sh": "echo fixed\n",
}
TERMINAL_BENCH = {
    "task.yaml": "instruction: Fix the café.\nparser_name: swebench\nmax_agent_timeout_sec: 3e3\n",
    "Dockerfile": "FROM base\n",
    "docker-compose.yaml": "services:\n  client: {}\n",
    "run-tests.sh": "echo one\necho two\n",
    "tests/config.json": "{}",
}
HARBOR = {
    "task.toml": '[verifier]\ntimeout_sec = 90.0\n[environment]\ncpus = 2\nmemory = "1.5G"\n',
    "instruction.md": "Fix the café.\nBe quick.\n",
    "environment/Dockerfile": "FROM swebench/sweb.eval.x86_64.a\n",
    "tests/test.sh": "echo one\n",
    "solution/solve.sh": "echo fixed\n",
}


def load(path, **flags):
    assert source("task_dirs").confidence(path, Settings()) == 3
    return source("task_dirs").load(path, Settings(flags))


def test_a_plain_folder_keeps_its_commands_as_written(tmp_path):
    [task] = load(folder_of(tmp_path / "lamp", PLAIN))
    assert task.grading.data == {
        "checks": [
            ["python3", "verify.py", "1.10", "no"],
            ["sh", "-c", "python3 verify.py && true"],
        ],
        "protected_paths": ["verify.py"],
    }
    assert (task.instance_id, task.environment.files) == ("lamp", tmp_path / "lamp/repo")


def test_a_folder_of_folders_loads_each_by_its_kind(tmp_path):
    for name, files in {"a": TERMINAL_BENCH, "b": HARBOR, "docs": {"README.md": ""}}.items():
        folder_of(tmp_path / name, files)
    bench, harbor = load(tmp_path)
    assert (bench.environment.build, bench.timeout) == (tmp_path / "a", 3000)
    assert {"tests", "solution.sh", "run-tests.sh"} <= set(bench.environment.exclude)
    assert (harbor.environment.cpus, harbor.environment.memory) == (2, "1536m")
    assert (harbor.grading.timeout, harbor.gold_script) == (90, "echo fixed\n")
    assert "conda activate" in harbor.environment.activation


def test_the_template_names_the_image_in_place_of_the_dockerfile(tmp_path):
    folder = folder_of(tmp_path / "Acme__lamp-7", TERMINAL_BENCH)
    [task] = load(folder / "task.yaml", image_template="r/{swebench_id}:{task_name}")
    assert task.environment.image == "r/acme_1776_lamp-7:Acme__lamp-7"
    assert task.environment.build is None
    with pytest.raises(UsageError, match=r"it may hold \{task_name\}"):
        load(folder, image_template="r:{name}")


@pytest.mark.parametrize("save", [SAVED[name] for name in ("bom", "utf-16", "crlf")])
@pytest.mark.parametrize("files", [PLAIN, TERMINAL_BENCH, HARBOR])
def test_a_folder_reads_alike_however_it_was_saved(tmp_path, files, save):
    folder = folder_of(tmp_path / "ma tâche", files)
    clean = load(folder)
    for name, text in files.items():
        (folder / name).write_bytes(save(text))
    assert load(folder) == clean


def test_faults_are_reported_together_with_line_and_field(tmp_path):
    tasks = {
        "a": PLAIN | {"task.yaml": "instruction: x\nchecks: [python3, v.py]\nprotected_path: y\n"},
        "b": PLAIN | {"task.yaml": "instruction: x\nchecks: []\nprotected_paths: [../task.yaml]\n"},
        "c": TERMINAL_BENCH | {"task.yaml": "instruction: x\n\tparser_name: y\n"},
        "d": {"task.yaml": "tags: []\nmax_test_timeout_sec: soon\n"},
        "e": HARBOR | {"task.toml": "[agent]\ntimeout_sec = 1\n[verifier]\ntimeout_sec = -1\n"},
        "f": {"run-tests.sh": ""},
        "g": PLAIN | {"task.yaml": "instruction: x\ninstruction: y\n"},
    }
    for name, files in tasks.items():
        folder_of(tmp_path / name, files)
    with pytest.raises(UsageError) as caught:
        load(tmp_path)
    for fault in (
        "a/task.yaml:2: checks: ambiguous; write one command as [[python3, v.py]]",
        "a/task.yaml:3: protected_path: unknown field; did you mean protected_paths?",
        "b/task.yaml:2: checks: expected a list of commands",
        "b/task.yaml:3: protected_paths: '../task.yaml' is not in",
        "c/task.yaml:2: not valid YAML",
        "d/task.yaml:1: instruction: missing",
        "d/task.yaml:2: max_test_timeout_sec: expected a number",
        "d/run-tests.sh: missing",
        "d/Dockerfile: missing; add it, or name the task's image with --image-template",
        "e/task.toml:4: verifier.timeout_sec: expected a number above 0",
        "f: looks like a task",
        "g/task.yaml:2: instruction: given twice",
    ):
        assert f"{tmp_path}/{fault}" in str(caught.value)


def test_a_wrong_field_hides_neither_its_neighbours_nor_their_faults(tmp_path):
    toml = '[environment]\ndocker_image = "i"\ncpus = "all"\nmemory = "lots"\nenv = "A=1"\n'
    files = {name: text for name, text in HARBOR.items() if "Dockerfile" not in name}
    with pytest.raises(UsageError) as caught:
        load(folder_of(tmp_path, files | {"task.toml": toml}))
    assert str(caught.value).replace(f"{tmp_path}/task.toml:", "").split("\n  ")[1:] == [
        "3: environment.cpus: expected a number above 0",
        "5: environment.env: expected an object, found text; "
        'write a table, such as { NAME = "value" }',
        "4: environment.memory: 'lots' is not a size such as 4G",
    ]


@pytest.mark.parametrize("local", [True, False])
def test_the_provider_says_whether_a_task_can_do_without_an_image(tmp_path, local):
    class Provider:
        name, summary, options = "mine", "A third party's sandboxes.", ()
        is_default, is_local = True, local

        @hookimpl
        def soma_bench_sandboxes(self):
            return [self]

    registry = Registry()
    registry.register(plugin, "task_dirs")
    registry.register(Provider(), "mine")
    folder_of(tmp_path, {"task.yaml": "instruction: x\n", "run-tests.sh": "true\n"})
    if local:
        assert registry.sources["task_dirs"].load(tmp_path, Settings())
    else:
        with pytest.raises(UsageError, match="Dockerfile: missing"):
            registry.sources["task_dirs"].load(tmp_path, Settings())


def test_a_misspelt_benchmark_type_is_refused_though_folders_have_none(tmp_path):
    with pytest.raises(UsageError, match="use one of: swe_explorer_edit, "):
        load(folder_of(tmp_path, PLAIN), benchmark_type="explore")


@pytest.mark.parametrize("line", [". ./verify.sh", "command -v ruff"])
def test_a_check_that_begins_with_a_builtin_gets_a_shell(tmp_path, line):
    files = PLAIN | {"task.yaml": f"instruction: Go.\nchecks: {line}\n"}
    [task] = load(folder_of(tmp_path / "lamp", files))
    assert task.grading.data["checks"] == [["sh", "-c", line]]


def test_a_plain_folders_solution_may_have_any_encoding(tmp_path):
    (folder_of(tmp_path / "lamp", PLAIN) / "solution.sh").write_bytes(b"echo caf\xe9")
    [task] = load(tmp_path / "lamp")
    assert task.gold_script.encode(errors="surrogateescape") == b"echo caf\xe9"
