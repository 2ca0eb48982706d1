"""Every first-party plugin, held to the suite for its kind."""
# ruff: noqa: RUF012

import json
import shlex

import pytest
from attrs import evolve

import soma_bench
from soma_bench import Settings
from soma_bench.testing import TINY_AGENT, Shell, ToolCall, contracts
from support import BASE_IMAGE
from support.docker import derived_image
from support.forwarding import CUT_PROXY
from support.relatives import PRO_SCRIPTS, pro_row, rows_with_images, smith_row
from support.tasks import TRUTH, folder_of, jsonl, soma_row, swebench_row

IN_DOCKER = {"sandbox": "docker"}
LAMP = {
    "task.yaml": "instruction: Light it.\nchecks: [[grep, -qx, lit, lamp]]\n",
    "repo/lamp": "dark\n",
    "solution.sh": "echo lit > lamp\n",
}


def first_task(registry, path, **flags):
    return soma_bench.load_tasks(registry, Settings({"tasks": path, **flags}))[0]


class TestLocalSandbox(contracts.SandboxContract):
    name = "local"


@pytest.mark.docker
class TestDockerSandbox(contracts.SandboxContract):
    name, image = "docker", BASE_IMAGE


@pytest.mark.docker
class TestRockSandbox(contracts.SandboxContract):
    name, image = "rock", BASE_IMAGE

    @pytest.fixture(scope="class")
    @classmethod
    def flags(cls, rock):
        return {"rock_url": rock.url, "rock_proxy_address": "127.0.0.1"}


class WithFileTools(contracts.BackendContract):
    file_tools = True


class TestCommandBackend(WithFileTools):
    name = "command"
    options = {"command": shlex.join(TINY_AGENT)}


@pytest.mark.docker
class TestClaudeCodeBackend(WithFileTools):
    name, image, options = "claude-code", BASE_IMAGE, IN_DOCKER


@pytest.mark.docker
class TestCodexBackend(WithFileTools):
    name, image, options = "codex", BASE_IMAGE, IN_DOCKER
    searches = [Shell("rg --files")]


@pytest.mark.full
class TestCodexBackendWithAModelOfItsCatalogue(WithFileTools):
    name, options = "codex", {"model": "openai/gpt-6.2-sol"}


@pytest.mark.docker
class TestCopilotBackend(WithFileTools):
    name, image, options = "copilot", BASE_IMAGE, IN_DOCKER
    searches = [ToolCall("glob", {"pattern": "*.txt"}), ToolCall("grep", {"pattern": "only in"})]


@pytest.mark.docker
@pytest.mark.full
class TestOpenClawBackend(WithFileTools):
    name, image, options = "openclaw", BASE_IMAGE, IN_DOCKER


@pytest.mark.docker
class TestRockBackend(WithFileTools):
    name, image = "rock", BASE_IMAGE

    @pytest.fixture(scope="class")
    @classmethod
    def flags(cls, rock, tmp_path_factory):
        agent = {
            "run_cmd": "python ${working_dir}/agent.py ${prompt}",
            "working_dir": "program",
            "project_path": "/workspace",
            "runtime_env_config": {"type": "python", "pip_index_url": None},
        }
        files = {"agent.yaml": json.dumps(agent), "program/agent.py": TINY_AGENT[-1]}
        folder = folder_of(tmp_path_factory.mktemp("agent"), files)
        # In place of the SDK's download of Python.
        link = "mkdir -p runtime-env/bin && ln -s /usr/bin/python3 runtime-env/bin/python"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ROCK_RTENV_PYTHON_V31114_INSTALL_CMD", link)
            yield {
                "sandbox": "rock",
                "rock_url": rock.url,
                "rock_proxy_address": "127.0.0.1",
                "rock_agent_config": folder / "agent.yaml",
            }


@pytest.mark.full
class TestTargetBackend(WithFileTools):
    name = "target"
    options = {"command": shlex.join(TINY_AGENT), "target_revision": "1"}


class TestMinerInAProcess(contracts.CompressorContract):
    name = "miner"


@pytest.mark.docker
class TestMinerInAContainer(contracts.CompressorContract):
    name = "miner"
    options = {"miner_runtime": "container", "miner_image": BASE_IMAGE}


class TestForwardingProxies(contracts.ForwarderContract):
    name, options = "forwarding", {"miner_proxy": [f"cut={CUT_PROXY}"]}


class TestTaskFolders(contracts.SourceContract):
    name = "task_dirs"

    @pytest.fixture
    def location(self, tmp_path):
        terminal_bench = {
            "task.yaml": "instruction: Light it.\n",
            "Dockerfile": f"FROM {BASE_IMAGE}\n",
            "run-tests.sh": "pytest /tests\n",
            "tests/test_lamp.py": "",
        }
        folder_of(tmp_path / "tasks/plain", LAMP)
        return folder_of(tmp_path / "tasks/terminal", terminal_bench).parent

    @pytest.fixture
    def faulty_location(self, tmp_path):
        return folder_of(tmp_path / "faulty", LAMP | {"task.yaml": "instruction: [\n"})


class TestSomaTaskLists(contracts.SourceContract):
    name = "soma_tasks"

    @pytest.fixture
    def location(self, tmp_path):
        return jsonl(tmp_path / "tasks.jsonl", soma_row(1), soma_row(2))

    @pytest.fixture
    def faulty_location(self, tmp_path):
        return jsonl(tmp_path / "faulty.jsonl", soma_row(1), soma_row(2, instance_id=None))


class TestBenchmarkManifests(contracts.SourceContract):
    name = "manifest"

    @pytest.fixture
    def location(self, cli, tmp_path):
        folder_of(tmp_path / "tasks/lamp", LAMP)
        cli("benchmark-make-manifest", "--tasks=tasks", "--output-file=manifest.jsonl")
        return tmp_path / "manifest.jsonl"

    @pytest.fixture
    def faulty_location(self, tmp_path):
        return jsonl(tmp_path / "faulty.jsonl", {"trajectory_id": "one", "repo": "acme/lamp"})


@pytest.mark.shared
class TestSweBenchRows(contracts.SourceContract):
    name, options = "huggingface", IN_DOCKER

    @pytest.fixture
    def location(self, shared):
        return shared / "data/swebench-verified-standins.jsonl"

    @pytest.fixture
    def faulty_location(self, tmp_path):
        return jsonl(tmp_path / "faulty.jsonl", swebench_row(1), swebench_row(instance_id=None))


class TestSweBenchRowFormat(contracts.RowFormatContract):
    name = "swebench"

    @pytest.fixture
    def row(self):
        return swebench_row()

    @pytest.fixture
    def faulty_row(self, row):
        return row | {"problem_statement": 7}


class TestSomaRowFormat(TestSweBenchRowFormat):
    name = "soma_tasks"

    @pytest.fixture
    def row(self):
        return soma_row()


class TestSweSmithRowFormat(TestSweBenchRowFormat):
    name = "swesmith"

    @pytest.fixture
    def row(self):
        return smith_row()


class TestSweBenchProRowFormat(TestSweBenchRowFormat):
    name = "swebench_pro"

    @pytest.fixture
    def row(self):
        return pro_row()


class TestScriptGrader(contracts.GraderContract):
    name = "script"

    @pytest.fixture
    def task(self, registry, tmp_path):
        return first_task(registry, folder_of(tmp_path / "lamp", LAMP))


class TestManifestGrader(TestScriptGrader):
    name = "manifest"


@pytest.mark.docker
class TestRunTestsGrader(contracts.GraderContract):
    name, options, right = "run_tests", IN_DOCKER, "echo lit > lamp"

    @pytest.fixture(scope="class")
    @classmethod
    def image(cls):
        report = r"{\"tests\": [{\"nodeid\": \"t.py::lit\", \"outcome\": \"$o\"}]}"
        script = f'grep -qx lit lamp && o=passed || o=failed; echo "{report}" > /tmp/report.json'
        lines = f"WORKDIR /repo\nRUN echo dark > lamp && echo {shlex.quote(script)} > /go.sh"
        with derived_image(f"{lines} && sed -i '1i#!/bin/sh' /go.sh && chmod +x /go.sh") as name:
            yield name

    @pytest.fixture
    def task(self, registry, tmp_path, image):
        place = {"ref": image, "workdir": "/repo"}
        row = soma_row(FAIL_TO_PASS=["t.py::lit"], report_path="/tmp/report.json")
        row["images"] = {"env": place, "test": place | {"run_tests": "/go.sh"}}
        return first_task(registry, jsonl(tmp_path / "tasks.jsonl", row))


@pytest.mark.docker
class TestExploreGrader(contracts.GraderContract):
    name, options = "explore", IN_DOCKER
    right = f"echo '{json.dumps(TRUTH['read_core_regions'])}' > explore-result.json"

    def is_success(self, evaluation):
        return evaluation.details["scores"]["recall"] == 1

    @pytest.fixture
    def task(self, registry, tmp_path):
        rows = jsonl(tmp_path / "rows.jsonl", swebench_row(image=BASE_IMAGE, ground_truth=TRUTH))
        task = first_task(registry, rows, benchmark_type="swe_explorer_explore")
        files = folder_of(tmp_path / "repo", {"lamp.py": "\n" * 10, "wick.py": "\n" * 20})
        return evolve(task, environment=evolve(task.environment, files=files, activation=""))


@pytest.mark.standins
class TestSweBenchGrader(contracts.GraderContract):
    name, options = "swebench", IN_DOCKER
    instance = "pallets__flask-5014"

    @pytest.fixture
    def task(self, registry, shared):
        rows = shared / "data/swebench-verified-standins.jsonl"
        return first_task(registry, rows, instance_id=self.instance)


@pytest.mark.full
class TestSweBenchHarnessGrader(TestSweBenchGrader):
    name = "swebench_harness"
    instance = "django__django-15851"  # it installs from its own folder, so uses no network

    def is_success(self, evaluation):
        return evaluation.resolved and evaluation.details["summary"]["pass_to_pass"]["success"] == 8


@pytest.mark.standins
class TestSweBenchProGrader(contracts.GraderContract):
    name = "swebench_pro"

    @pytest.fixture(scope="class")
    @classmethod
    def row(cls, tmp_path_factory):
        with rows_with_images(tmp_path_factory.mktemp("pro")) as rows:
            yield next(row for row in rows if "dockerhub_tag" in row)

    @pytest.fixture
    def flags(self, tmp_path, row):
        scripts = folder_of(tmp_path / "run_scripts" / row["instance_id"], PRO_SCRIPTS).parent
        return IN_DOCKER | {"swebench_pro_scripts": scripts, "grade_network": "none"}

    @pytest.fixture
    def task(self, registry, tmp_path, row):
        return first_task(registry, jsonl(tmp_path / "rows.jsonl", row))


class TestGoldBackend(contracts.ComponentContract):
    kind, name = "backend", "gold"


class TestNoopBackend(contracts.ComponentContract):
    kind, name = "backend", "noop"


class TestTranslation(contracts.TranslationContract):
    name, options = "messages-to-chat", {"translate": True}


class TestThreadExecutor(contracts.ExecutorContract):
    name = "threads"


class TestRayExecutor(contracts.ComponentContract):
    """`tests/ray` runs the whole suite for executors, on a cluster."""

    kind, name = "executor", "ray"


class TestUntilDecided(contracts.StopRuleContract):
    name, options = "until-decided", {"until_decided": True}


class TestScorecard(contracts.ReporterContract):
    name = "scorecard"


def test_no_first_party_component_is_left_out():
    suites = [each for name, each in globals().items() if name.startswith("Test")]
    catalogs = soma_bench.Registry.discover().catalogs.values()
    components = [each for each in catalogs if each.kind not in ("miner", "preset", "command")]
    offered = {(catalog.kind, each.name) for catalog in components for each in catalog}
    assert offered == {(suite.kind, suite.name) for suite in suites}
