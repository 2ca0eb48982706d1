"""Images that lie inside a Docker-in-Docker image, or are published under another name."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import frozen

from soma_bench import Environment, InfrastructureError, SandboxSpec
from support.dind import content_of, data_folder_with, outer_image, prebaked
from support.docker import (
    build_image,
    closed_port,
    containers,
    docker,
    image_exists,
    opened,
    small_image,
    unique,
)

pytestmark = pytest.mark.docker

# Deletions, a replaced folder, links, an owner and a name that is not UTF-8, over three layers.
LAYERS = r"""
SHELL ["sh", "-c"]
RUN mkdir -p /repo/old && echo gone > /repo/gone && echo stale > /repo/old/stale
RUN rm -r /repo/gone /repo/old && mkdir /repo/old && echo lit > /repo/old/lamp \
 && ln /repo/old/lamp /repo/twin && ln -s twin /repo/link && chown 7:8 /repo/twin \
 && echo odd > "/tmp/$(printf '\377')"
ENV LAMP=on
"""


@frozen
class Baked:
    inner: str
    content: str
    data: bytes
    outer: str
    registry: str
    """One that refuses every connection."""


@pytest.fixture(scope="module")
def baked():
    programs = "perl sh bash cat chmod chown dirname head ln ls mkdir rm stat tar true"
    with closed_port() as port:
        registry = f"127.0.0.1:{port}"
        inner = f"{registry}/acme/{unique()}:lamp"
        with small_image(programs) as base:
            build_image(inner, "-", stdin=f"FROM {base}\n{LAYERS}")
            data, content = data_folder_with(inner), content_of(inner)
            docker("rmi", inner)
        with prebaked(f"{registry}/acme/{unique()}:lamp", data) as outer:
            yield Baked(inner, content, data, outer, registry)


@pytest.fixture(autouse=True)
def only_inside(baked):
    yield
    subprocess.run(["docker", "rmi", baked.inner], capture_output=True)


def fetch(folder, notes=None, **names):
    run_id = unique()
    try:
        with opened(folder, notes=notes, run_id=run_id) as sandboxes:
            sandboxes.fetch(Environment(**names))
    finally:
        assert containers(run_id) == []
        assert not docker("volume", "ls", "-q", f"--filter=label=soma-bench.run={run_id}")


def test_runs_that_ask_at_once_unpack_it_once_and_it_is_the_same_image(baked, tmp_path):
    notes, names = [], {"image": baked.inner, "inside": baked.outer}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: fetch(tmp_path, notes, **names), range(3)))
    assert notes == [f"Taking {baked.inner} out of {baked.outer}"]
    assert content_of(baked.inner) == baked.content

    environment = Environment(**names, workdir="/repo")
    with opened(tmp_path) as sandboxes:
        sandbox = sandboxes.start(SandboxSpec(environment=environment))
        shown = sandbox.run(["sh", "-c", "ls . old; cat link; stat -c %u:%g:%h twin; echo $LAMP"])
        sandbox.close()
        sandboxes.discard(environment)
    assert " ".join(shown.stdout.decode().split()) == ".: link old twin old: lamp lit 7:8:2 on"
    assert image_exists(baked.outer)  # it came from no registry, so it could not be fetched again


def test_a_data_folder_in_its_usual_place_and_of_the_other_driver_is_read_too(baked, tmp_path):
    def fill(root):
        (folder := root / "var/lib/docker").mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=data, check=True)

    fetch(tmp_path, image=baked.inner, inside=baked.outer)
    data = data_folder_with(baked.inner, driver="vfs")
    docker("rmi", baked.inner)
    with outer_image(f"soma-test/{unique()}", fill) as outer:
        fetch(tmp_path, image=baked.inner, inside=outer)
    assert content_of(baked.inner) == baked.content


def test_an_outer_image_that_cannot_give_it_says_why(baked, tmp_path):
    def refusal(image, outer):
        with pytest.raises(InfrastructureError) as raised:
            fetch(tmp_path, image=image, inside=outer)
        assert not (raised.value.retryable or raised.value.fatal or image_exists(image))
        return str(raised.value)

    other = f"{baked.registry}/acme/other:1"
    assert f"does not hold {other}. It holds {baked.inner}." in refusal(other, baked.outer)
    with outer_image(f"soma-test/{unique()}", lambda root: (root / "x").touch()) as empty:
        assert "It holds no image" in refusal(baked.inner, empty)
    with prebaked(f"soma-test/{unique()}", baked.data[: len(baked.data) // 2 + 1]) as cut:
        assert "holds a damaged copy" in refusal(baked.inner, cut)
    with prebaked(f"soma-test/{unique()}", baked.data.replace(b"lit\n", b"LIT\n")) as altered:
        assert "holds a damaged copy" in refusal(baked.inner, altered)
    absent = f"{baked.registry}/acme/absent:1"
    both = refusal(baked.inner, absent)
    assert f"could not pull {absent}" in both and f"could not pull {baked.inner}" in both


def test_a_mirror_is_pulled_with_the_login_and_removed_with_the_image(baked, registry, tmp_path):
    environment = Environment(image=baked.inner, mirror=registry.image)
    with opened(tmp_path, env=registry.env) as sandboxes:
        sandboxes.fetch(environment)
        assert content_of(baked.inner) == content_of(registry.image)
        sandboxes.discard(environment)
    assert not (image_exists(baked.inner) or image_exists(registry.image))


def test_without_its_outer_image_it_is_pulled_by_its_own_name(baked, registry, tmp_path):
    notes = []
    environment = Environment(image=registry.image, inside=f"{baked.registry}/acme/absent:1")
    with opened(tmp_path, notes=notes, env=registry.env) as sandboxes:
        sandboxes.fetch(environment)
        assert image_exists(registry.image)
        sandboxes.discard(environment)
    assert any(note.endswith(f"Trying {registry.image} itself.") for note in notes)
