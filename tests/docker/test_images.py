"""Pulling, building and removing images. No pull leaves loopback."""

import base64
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from docker import APIClient

from soma_bench import Environment, InfrastructureError, SandboxSpec, UsageError
from soma_bench_docker import _pulling
from soma_bench_docker.plugin import DockerProvider
from support import BASE_IMAGE
from support.docker import (
    PULL,
    Relay,
    closed_port,
    context_for,
    derived_image,
    image_exists,
    opened,
    unique,
)

pytestmark = pytest.mark.docker


@pytest.fixture
def missing():
    with closed_port() as port:
        yield Environment(image=f"127.0.0.1:{port}/unavailable/timeout-tests:temporary")


def test_a_private_image_is_pulled_once_with_the_login_and_can_be_discarded(tmp_path, registry):
    environment, notes = Environment(image=registry.image), []
    with opened(tmp_path, env=registry.env, notes=notes) as sandboxes:
        with ThreadPoolExecutor() as pool:
            list(pool.map(sandboxes.fetch, [environment] * 4))
        assert notes == [f"Pulling {registry.image}"]
        sandboxes.discard(environment)
    assert not image_exists(registry.image)


@pytest.mark.parametrize(
    ("change", "remedy"),
    [({"DOCKERHUB_TOKEN": "wrong"}, "may read it"), ({"SOMA_DOCKER_REGISTRY": ""}, "--docker-reg")],
)
def test_a_wrong_or_absent_login_is_not_retried(tmp_path, registry, change, remedy):
    refused = pytest.raises(InfrastructureError, match=remedy)
    with opened(tmp_path, env=registry.env | change) as sandboxes, refused as refusal:
        sandboxes.fetch(Environment(image=registry.image))
    assert not refusal.value.retryable


def test_the_login_goes_with_pulls_from_its_own_registry_only(tmp_path, missing):
    """The relay takes each pull, so that the engine never hears of it."""
    login = {"DOCKERHUB_USERNAME": "me", "DOCKERHUB_TOKEN": "secret"}
    name = unique()
    wanted = {f"me/{name}": True, f"docker.io/me/{name}:1": True, name: True, missing.image: False}
    wanted |= {f"docker.io.invalid/{name}": False, f"localhost/docker.io/{name}": False}
    with Relay() as relay, opened(tmp_path, env=login | {"DOCKER_HOST": relay.url}) as sandboxes:
        relay.answers[PULL] = lambda: (404, {"message": "no such repository"})
        for image, sent in wanted.items():
            with pytest.raises(InfrastructureError, match="no such repository"):
                sandboxes.fetch(Environment(image=image))
            header = re.search(r"X-Registry-Auth: (\S+)", relay.requests[-1])
            auth = json.loads(base64.urlsafe_b64decode(header[1])) if header else {}
            assert (auth.get("password") == "secret") is sent, image


def test_a_token_needs_a_user_name(tmp_path):
    with pytest.raises(UsageError, match="DOCKERHUB_USERNAME is not"):
        opened(tmp_path, env={"DOCKERHUB_TOKEN": "secret"})


@pytest.mark.parametrize(
    ("status", "cause", "retryable"),
    [
        (500, "toomanyrequests: You have reached your pull rate limit", True),
        (200, "read tcp: connection reset by peer", True),
        (200, "received unexpected HTTP status: 503 Service Unavailable", True),
        (500, "unexpected status from HEAD request to http://{name}: 500 Server Error", True),
        (200, "error from registry: unknown error", True),
        (200, "error from registry: Rate exceeded", True),
        (500, "unexpected status from HEAD request to http://{name}: 403 Forbidden", False),
        (404, 'failed to resolve reference "{name}": {name}: not found', False),
        (404, "manifest for {name} not found: manifest unknown", False),
        (404, "pull access denied for {name}, repository does not exist", False),
    ],
)
def test_only_passing_faults_of_a_pull_are_worth_a_retry(
    tmp_path, missing, status, cause, retryable
):
    cause = cause.format(name=missing.image)
    with Relay() as relay, opened(tmp_path, env={"DOCKER_HOST": relay.url}) as sandboxes:
        relay.answers[PULL] = lambda: (status, {"message": cause, "error": cause})
        with pytest.raises(InfrastructureError, match=cause) as refusal:
            sandboxes.fetch(missing)
    assert (refusal.value.retryable, refusal.value.fatal) == (retryable, False)


@pytest.mark.parametrize("name", ["two words", "../../info", "127.0.0.1:1/UPPER", "-x"])
def test_a_bad_image_name_is_not_retried(tmp_path, name):
    with opened(tmp_path) as sandboxes, pytest.raises(InfrastructureError) as refusal:
        sandboxes.fetch(Environment(image=name))
    assert name in str(refusal.value)
    assert not refusal.value.retryable


def test_a_pull_shows_its_progress(tmp_path, missing, monkeypatch):
    monkeypatch.setattr(_pulling, "_PROGRESS_SECONDS", 0)
    event = {"id": "a", "status": "Downloading", "progressDetail": {"current": 2e6, "total": 9e6}}
    notes = []
    with Relay() as relay, opened(tmp_path, env={"DOCKER_HOST": relay.url}, notes=notes) as boxes:
        relay.answers[PULL] = lambda: (200, event)
        with pytest.raises(InfrastructureError, match="could not find the image"):
            boxes.fetch(missing)
    assert notes[-1].endswith(": 2 of 9 MB")


def test_an_interrupt_does_not_wait_for_a_stalled_pull(tmp_path, missing):
    over = threading.Event()
    with Relay() as relay:
        context = context_for(tmp_path, env={"DOCKER_HOST": relay.url})
        relay.answers[PULL] = lambda: context.stop.set() or (over.wait(60) and (500, {}))
        stopped = pytest.raises(InfrastructureError, match="stopped while fetching")
        with DockerProvider().open(context) as sandboxes, stopped:
            sandboxes.fetch(missing)
        over.set()


def test_an_image_that_could_not_be_fetched_again_is_not_discarded(tmp_path):
    with derived_image(f"ENV X={unique()}") as image, opened(tmp_path) as sandboxes:
        sandboxes.discard(Environment(image=image))
        assert image_exists(image)


def test_the_containerd_store_loses_only_what_was_pulled(tmp_path, missing):
    """There, an image that was built or loaded has a digest too."""
    store = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
    found = 200, {"Id": "sha256:1", "RepoDigests": ["x@sha256:1"]}
    with Relay() as relay:
        relay.answers[r"GET \S*/info"] = lambda: (
            200,
            {"Architecture": "x86_64", "NCPU": 1} | store,
        )
        relay.answers[r"GET \S*/images/json"] = lambda: (200, [])
        relay.answers[r"GET \S*/images/"] = lambda: found
        relay.answers["DELETE"] = relay.answers[PULL] = lambda: (200, {})
        with opened(tmp_path, env={"DOCKER_HOST": relay.url}) as sandboxes:
            sandboxes.fetch(missing)
            sandboxes.discard(missing)
            assert not relay.requests[-1].startswith("DELETE")
            replies = iter([(404, {"message": "No such image"})])
            relay.answers[r"GET \S*/images/"] = lambda: next(replies, found)
            sandboxes.fetch(missing)
            sandboxes.discard(missing)
            assert relay.requests[-1].startswith("DELETE")


@pytest.mark.parametrize(("oldest", "spoken"), [("1.24", "1.41"), ("1.44", "1.44")])
def test_a_later_engine_is_spoken_to_in_the_nearest_api(tmp_path, missing, oldest, spoken):
    cause = {"message": "no matching manifest for linux/arm64/v8 in the manifest list entries"}
    with Relay() as relay:
        relay.answers = {
            "GET /version": lambda: (200, {"ApiVersion": "1.52", "MinAPIVersion": oldest}),
            r"GET \S*/info": lambda: (200, {"Architecture": "aarch64", "NCPU": 1}),
            r"GET \S*/images/": lambda: (404, {"message": "No such image"}),
            PULL: lambda: (200, {"errorDetail": cause}),
        }
        refused = pytest.raises(InfrastructureError, match="--docker-platform linux/amd64")
        with opened(tmp_path, env={"DOCKER_HOST": relay.url}) as sandboxes, refused:
            sandboxes.fetch(missing)
        assert relay.requests[-1].startswith(f"POST /v{spoken}/")


def test_a_folder_is_built_once_without_its_hidden_files(tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nWORKDIR /app\nCOPY . .\n")
    (tmp_path / ".dockerignore").write_text("ignored\r\n!solution.sh\r\n", "utf-8-sig")
    for name in ("code", "ignored", "solution.sh"):
        (tmp_path / name).write_text(unique())
    environment, notes = Environment(build=tmp_path, exclude=("solution.sh",)), []
    with opened(tmp_path, notes=notes) as sandboxes:
        box = sandboxes.start(SandboxSpec(environment=environment))
        listed = box.run(["ls"]).stdout.split()
    with opened(tmp_path, notes=notes) as sandboxes:
        sandboxes.fetch(environment)
        sandboxes.discard(environment)
    assert listed == [b"Dockerfile", b"code"]
    assert notes == [f"Building {tmp_path}"]
    assert not image_exists(box.facts["image"])


@pytest.mark.parametrize("removals", [2, 3])
def test_a_build_that_meets_another_images_removal_is_repeated(tmp_path, monkeypatch, removals):
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nLABEL test={unique()}\n")
    causes = ['unable to find image "sha256:5f"', "No such image: sha256:5f"]
    causes.append("failed to get digest sha256:5f: no such file or directory")
    faults = [[{"error": cause}] for cause in causes[-removals:]]
    really = APIClient.build
    monkeypatch.setattr(
        APIClient,
        "build",
        lambda *args, **named: faults.pop() if faults else really(*args, **named),
    )
    environment = Environment(build=tmp_path)
    with opened(tmp_path) as sandboxes:
        if removals == 3:
            with pytest.raises(InfrastructureError, match="unable to find image"):
                sandboxes.fetch(environment)
        sandboxes.fetch(environment)
        sandboxes.discard(environment)
    assert not faults


def test_a_build_succeeds_though_every_look_at_the_cache_meets_a_removal(tmp_path, monkeypatch):
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nLABEL test={unique()}\n")
    really = APIClient.build
    skipped_cache = []

    def build(*args, **named):
        skipped_cache.append(bool(named.get("nocache")))
        if named.get("nocache"):
            return really(*args, **named)
        return [{"error": 'unable to find image "sha256:5f"'}]

    monkeypatch.setattr(APIClient, "build", build)
    environment = Environment(build=tmp_path)
    with opened(tmp_path) as sandboxes:
        sandboxes.fetch(environment)
        sandboxes.discard(environment)
    assert skipped_cache == [False, False, True]


def test_a_failed_build_shows_its_last_output_and_is_not_retried(tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {BASE_IMAGE}\nRUN expr 6 '*' 7 && false\n")
    failed = pytest.raises(InfrastructureError, match=r"(?s)non-zero code: 1.*42")
    with opened(tmp_path) as sandboxes, failed as refusal:
        sandboxes.fetch(Environment(build=tmp_path))
    assert not refusal.value.retryable
