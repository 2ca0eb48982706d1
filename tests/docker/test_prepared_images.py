"""Later attempts in a large repository start from an image of it, as it was prepared."""

import json
import time

import pytest
from attrs import evolve

from soma_bench import Environment, InfrastructureError, Mount, SandboxSpec, patches
from soma_bench._run import preparation
from soma_bench._run.preparation import Preparation
from soma_bench_docker import _prepared
from support.docker import closed_port, derived_image, docker, image_exists, opened, unique
from support.patches import sh

pytestmark = pytest.mark.docker

HISTORY = """git init -q -b main . && git config user.name a && git config user.email a@a \\
&& echo open > answer && git add . && git commit -qm base \\
&& echo SECRET > answer && git commit -qam SECRET && git tag SECRET && git reset -q --hard HEAD~"""
SEARCH = """git cat-file --batch-all-objects --batch | grep -ac SECRET
grep -rl 'tags/SECRE[T]' .git /var/tmp"""


def inside(sandbox, script):
    done = sandbox.run(["sh", "-ec", script])
    assert done.exit_code == 0, done.complaint()
    return done.stdout


def prepared_images(environment):
    pattern = f"{_prepared._prefix(environment)}*"
    return docker("images", "--format={{.Repository}}:{{.Tag}}", pattern).split()


@pytest.fixture
def environment(monkeypatch):
    """Its repository counts as large. What other tests have prepared is out of sight."""
    monkeypatch.setattr(preparation, "MANY_FILES", 1)
    monkeypatch.setattr(_prepared, "PREPARED", unique("soma-test-prepared"))
    with derived_image(f"LABEL test={unique()}\nWORKDIR /repo\nRUN {HISTORY}") as image:
        yield Environment(image=image)
        for name in prepared_images(Environment(image=image)):
            docker("rmi", name)


def prepare(sandboxes, environment, *, keeps_history=False, **fields):
    """A sandbox, its snapshot, and whether both were there already."""
    spec = SandboxSpec(environment=environment, **fields)
    work = Preparation(sandboxes, spec, lambda sandbox: sandbox)
    kept = work.start_kept(keeps_history)
    sandbox = kept or work.fill(sandboxes.start(spec))
    return sandbox, work.snapshot(sandbox, keeps_history=keeps_history), bool(kept)


def test_a_later_run_reuses_a_checkout_but_none_of_an_agents_damage(environment, tmp_path):
    environment = evolve(environment, checkout="echo set-up > made")
    with opened(tmp_path) as sandboxes:
        first, _, was_kept = prepare(sandboxes, environment)
        assert not was_kept
        inside(first, "rm -rf .git made /var/tmp/soma-bench; echo damage > answer")
    with opened(tmp_path) as sandboxes:
        second, snapshot, was_kept = prepare(sandboxes, environment)
        assert was_kept
        assert second.facts["image_id"] == first.facts["image_id"]
        assert inside(second, f"cat answer made; set +e; {SEARCH}; true") == b"open\nset-up\n0\n"
        inside(second, "cp -p answer /tmp/was; echo shut > answer; touch -r /tmp/was answer")
        patches.capture(second, snapshot, tmp_path / "patch")
        (change,) = patches.split((tmp_path / "patch").read_bytes())
        assert change.text.endswith(b"-open\n+shut\n")
        assert not prepare(sandboxes, evolve(environment, checkout="true"))[2]
    with opened(tmp_path) as sandboxes:
        docker("rmi", environment.image)  # as when its name moves to a newer one
        assert len(sandboxes.remove_prepared()) == 4
    assert not prepared_images(environment)
    assert image_exists(first.facts["image_id"])
    docker("rmi", first.facts["image_id"])


def test_an_image_that_kept_its_history_is_not_used_where_that_must_go(environment, tmp_path):
    with opened(tmp_path) as sandboxes:
        assert (
            inside(prepare(sandboxes, environment, keeps_history=True)[0], "git tag") == b"SECRET\n"
        )
        assert inside(prepare(sandboxes, environment)[0], "git tag") == b""


def test_an_edited_folder_is_copied_again_and_old_images_go(environment, tmp_path, monkeypatch):
    monkeypatch.setattr(_prepared, "_KEPT_BETWEEN_RUNS", 2)
    (folder := tmp_path / "files").mkdir()
    (folder / "a").write_text("1")
    environment = evolve(environment, files=folder, workdir="/copy")
    with opened(tmp_path) as sandboxes:
        prepare(sandboxes, environment)
        time.sleep(1)  # the engine gives an image's age in whole seconds
        sh(folder, "cp -p a ../was; printf 2 > a; touch -r ../was a")
        assert inside(prepare(sandboxes, environment)[0], "cat a") == b"2"
        assert prepare(sandboxes, environment)[2]
        assert len(prepared_images(environment)) == 4
    assert len(prepared_images(environment)) == 2


def test_nothing_is_kept_of_a_small_repository_or_one_with_a_mount_in_it(
    environment, tmp_path, monkeypatch
):
    with opened(tmp_path) as sandboxes:
        prepare(sandboxes, environment, mounts=(Mount(tmp_path, "/repo/mounted"),))
        monkeypatch.setattr(preparation, "MANY_FILES", 100)
        prepare(sandboxes, environment)
    assert not prepared_images(environment)


def test_discarding_an_image_removes_what_was_prepared_from_it(environment, tmp_path):
    with opened(tmp_path) as sandboxes:
        prepare(sandboxes, environment)[0].close()
        assert prepared_images(environment)
        sandboxes.discard(environment)
        assert not prepared_images(environment)


def test_nothing_is_kept_of_a_container_that_died_while_it_was_saved(environment, tmp_path):
    spec = SandboxSpec(environment=environment)
    with opened(tmp_path) as sandboxes:
        sandbox, api = sandboxes.start(spec), sandboxes._engine.api
        commit = api.commit
        api.commit = lambda *args, **more: (commit(*args, **more), docker("kill", sandbox.id))
        assert not sandboxes.keep_prepared(sandbox, spec, "key")
    assert not prepared_images(environment)


def test_a_proxys_password_is_not_kept_if_the_image_names_the_same_variables(
    environment, tmp_path, monkeypatch
):
    proxies = {"default": {"httpProxy": "http://me:password@127.0.0.1:1"}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    with derived_image('ENV http_proxy="" HTTP_PROXY=""') as image, monkeypatch.context() as patch:
        engine = docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
        patch.setenv("DOCKER_CONFIG", str(tmp_path))
        spec = SandboxSpec(environment=Environment(image=image), network="bridge")
        with opened(tmp_path, env={"DOCKER_HOST": engine}) as sandboxes:
            sandbox = sandboxes.start(spec)
            assert b"password" in inside(sandbox, "echo $http_proxy")
            assert not sandboxes.keep_prepared(sandbox, spec, "key")


def test_prepared_images_make_room_before_a_full_disk_stops_the_run(environment, tmp_path):
    def free_bytes():
        return {"/data": 1e9 if prepared_images(environment) else 1e12}

    with opened(tmp_path) as sandboxes, closed_port() as port:
        prepare(sandboxes, environment)[0].close()
        assert prepared_images(environment)
        sandboxes._engine.free_bytes_by_folder = free_bytes
        with pytest.raises(InfrastructureError, match="could not pull"):
            sandboxes.fetch(Environment(image=f"127.0.0.1:{port}/next"))
