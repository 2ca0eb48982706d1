import base64
import json
import shutil
import socket
import subprocess

import pytest
from attrs import frozen

from support import eventually, need
from support.docker import closed_port, docker, small_image

# The bcrypt hash of the password below.
HTPASSWD = "reader:$2b$04$abcdefghijklmnopqrstuu6UlhCCy/507jnokiz14da8zOjudXudi\n"
PASSWORD = "a-token-for-tests"


@frozen
class PrivateRegistry:
    host: str
    image: str
    env: dict


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """A real registry on loopback that asks for a password, with an image that only it has."""
    need(shutil.which("docker-registry"), "needs Debian's package docker-registry")
    folder = tmp_path_factory.mktemp("registry")
    with closed_port() as port:
        host = f"127.0.0.1:{port}"
    (folder / "users").write_text(HTPASSWD)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": host},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "users")}},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    login = base64.b64encode(f"reader:{PASSWORD}".encode()).decode()
    (folder / "config.json").write_text(json.dumps({"auths": {host: {"auth": login}}}))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    serve = ["docker-registry", "serve", folder / "registry.yml"]
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(listening)
            programs = "perl sh bash cat chmod dirname head mkdir rm tar true"
            engine = docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
            with small_image(programs, f"{host}/team/private:1") as image:
                docker("--config", str(folder), "-H", engine, "push", image)
            env = {"DOCKERHUB_USERNAME": "reader", "DOCKERHUB_TOKEN": PASSWORD}
            yield PrivateRegistry(host, image, env | {"SOMA_DOCKER_REGISTRY": host})
            subprocess.run(["docker", "rmi", image], capture_output=True)
        finally:
            server.kill()
