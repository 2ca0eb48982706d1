"""Docker-in-Docker images in the shape that the SOMA competition publishes."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import eventually, need
from support.docker import docker


def data_folder_with(*images, driver="overlay2"):
    """An archive of the data folder of a second real engine, which has loaded these images."""
    need(os.geteuid() == 0 and shutil.which("dockerd"), "needs root and dockerd")
    with tempfile.TemporaryDirectory() as name:  # short, since it holds sockets
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps({"storage-driver": driver}))
        host = f"unix://{folder}/docker.sock"
        places = {"config-file": "config.json", "data-root": "data", "exec-root": "run"}
        engine = ["dockerd", "-H", host, f"--pidfile={folder}/pid", "--iptables=false"]
        engine += [f"--{flag}={folder / place}" for flag, place in places.items()]
        engine += ["--bridge=none", f"--containerd-namespace={folder.name.replace('_', '0')}"]
        # In a network of its own, or it would remove the first engine's bridge.
        isolated = ["unshare", "--net", "--mount", *engine]
        with subprocess.Popen(isolated, stderr=subprocess.DEVNULL) as daemon:
            try:
                eventually(lambda: daemon.poll() is not None or _answers(host))
                assert daemon.poll() is None
                with subprocess.Popen(["docker", "save", *images], stdout=subprocess.PIPE) as save:
                    load = ["docker", "-H", host, "load", "-q"]
                    subprocess.run(load, stdin=save.stdout, capture_output=True, check=True)
            finally:
                daemon.terminate()
        pack = ["tar", "--xattrs", "--xattrs-include=trusted.overlay.*", "--numeric-owner"]
        pack += ["-cf", "-", "-C", folder / "data", "."]
        return subprocess.run(pack, capture_output=True, check=True).stdout


def _answers(host):
    return subprocess.run(["docker", "-H", host, "version"], capture_output=True).returncode == 0


@contextmanager
def outer_image(name, fill):
    """An image like `docker:dind`, with the files that `fill` writes into a folder."""
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        with subprocess.Popen(["tar", "-c", "-C", folder, "."], stdout=subprocess.PIPE) as tar:
            make = ["docker", "import", "-c", "VOLUME /var/lib/docker", "-", name]
            subprocess.run(make, stdin=tar.stdout, capture_output=True, check=True)
    try:
        yield name
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True)


def prebaked(name, data):
    return outer_image(name, lambda root: (root / "prebaked.tar").write_bytes(data))


def content_of(image):
    """Unlike its id, this is the same in both image stores, however the image got there."""
    return docker("inspect", "--format={{.RootFS.Layers}} {{.Config.Env}} {{.Created}}", image)
