"""A run's containers: starting them, and making sure that none is left."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import requests
from attrs import asdict, evolve
from docker.errors import APIError, ImageNotFound

from soma_bench import (
    Context,
    Environment,
    InfrastructureError,
    Sandbox,
    SandboxSpec,
    Service,
    owners,
)
from soma_bench_docker import _options
from soma_bench_docker._container import Container, no_such_network
from soma_bench_docker._engine import ERRORS, Engine, explain, reporting
from soma_bench_docker._guest import guest_argv
from soma_bench_docker._images import SAVED, Image, Images
from soma_bench_docker._limits import Limits
from soma_bench_docker._mounts import Mounts
from soma_bench_docker._prepared import PreparedImages, prepared_name
from soma_bench_docker._service import ServiceContainer, check_platform, service_config

# Labels.
RUN = "soma-bench.run"
OWNER = "soma-bench.owner"
ROLE = "soma-bench.role"
KEPT = "soma-bench.kept"
PROJECT = "com.docker.compose.project"

_NOBODY = "65534:65534"
_TMPFS = "rw,exec,nosuid,nodev,mode=1777"


class DockerSandboxes:
    """The `Sandboxes` of one run, on one engine."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._keep = context.settings[_options.KEEP_CONTAINERS]
        self._engine = Engine(context)
        Limits.of(context.settings, Environment(), self._engine.info)  # refuse bad ones now
        wanted = context.settings[_options.PLATFORM] or self._engine.architecture
        self._architecture = wanted.removeprefix("linux/")
        self._labels = {
            RUN: context.run_id,
            OWNER: owners.me(),
            PROJECT: context.settings[_options.PROJECT] or context.run_id,
        }
        self._prepared = PreparedImages(self._engine, context)
        self._images = Images(self._engine, context, self._labels, self._prepared.make_room)
        self._mounts = Mounts(self._engine, context, self._labels)
        self._running: dict[str, Container] = {}
        self._unremoved: set[str] = set()
        self._starting = 0
        self._closed = False
        self._changed = threading.Condition()

    @property
    def platform(self) -> str:
        if self._architecture == "amd64":
            return "linux-x64"
        return f"linux-{self._architecture}"

    def fetch(self, environment: Environment) -> None:
        self._images.fetch(environment)

    def discard(self, environment: Environment) -> None:
        if not (environment.image or "").startswith(f"{SAVED}:"):
            self._prepared.discard(environment)
        self._images.discard(environment)

    def start(self, spec: SandboxSpec) -> Sandbox:
        return self._start_counted(spec, None)

    def start_prepared(self, spec: SandboxSpec, key: str) -> Sandbox | None:
        name = self._prepared_name(spec, key)
        image_id = self._prepared.find(name)
        try:
            return self._start_counted(spec, image_id) if image_id else None
        except InfrastructureError:
            if self._prepared.find(name) == image_id:
                raise
            return None  # another run has just removed it

    def keep_prepared(self, sandbox: Sandbox, spec: SandboxSpec, key: str) -> bool:
        image = self._images.fetch(spec.environment)
        with reporting("look at a container"):
            config = self._engine.api.inspect_container(sandbox.id)["Config"]
        # An image takes on its container's labels and variables. On a network those include the
        # user's proxy settings, which may hold a password.
        names = (each.partition("=")[0].lower() for each in config["Env"] or ())
        has_proxy = spec.network and any(name.endswith("_proxy") for name in names)
        # It holds no volume, and nothing of /dev/shm.
        would_lack_files = image.volumes or sandbox.scratch.startswith("/dev/")
        if self._keep or has_proxy or would_lack_files:
            return False
        return self._prepared.keep(sandbox.id, self._prepared_name(spec, key))

    def remove_prepared(self) -> Sequence[str]:
        return [f"image {name}" for name in self._prepared.remove_all()]

    def _prepared_name(self, spec: SandboxSpec, key: str) -> str:
        image = self._images.fetch(spec.environment)
        limits = Limits.of(self._context.settings, spec.environment, self._engine.info)
        workdir, variables = _workdir(spec.environment, image), limits.thread_variables()
        # In the containerd store, one id stands for all of an image's platforms.
        inputs = (key, image.id, image.architecture, workdir, variables)
        return prepared_name(spec.environment, *inputs)

    def _start_counted(self, spec: SandboxSpec, prepared: str | None) -> Sandbox:
        """`prepared` is the id of an image to use in place of the environment's own."""
        self._images.fetch(spec.environment)
        with self._changed:
            if self._closed:
                message = "The run has ended, so no container can start."
                raise InfrastructureError(message, retryable=False)
            self._starting += 1
        try:
            with reporting("start a container"):
                try:
                    return self._start(spec, prepared)
                except (APIError, requests.ConnectionError) as error:
                    if prepared and isinstance(error, ImageNotFound):
                        raise  # the task's own image is not in doubt, though its name may move
                    self._recover(error, spec)
                    return self._start(spec, prepared)
        finally:
            with self._changed:
                self._starting -= 1
                self._changed.notify_all()

    def clean(self) -> Sequence[str]:
        api = self._engine.api
        removed = []
        with reporting("remove what dead runs left"):
            for container in api.containers(all=True, filters={"label": OWNER}):
                labels = container["Labels"]
                if KEPT not in labels and owners.is_dead(labels[OWNER]):
                    self._engine.remove_container(container["Id"])
                    names = container["Names"] or [container["Id"]]
                    removed.append(f"container {names[0].lstrip('/')}")
            for volume in api.volumes(filters={"label": OWNER})["Volumes"] or ():
                if owners.is_dead(volume["Labels"][OWNER]):
                    with suppress(APIError):  # a kept container uses it, or another run was first
                        api.remove_volume(volume["Name"])
                        removed.append(f"volume {volume['Name']}")
        return removed

    def close(self) -> None:
        """Remove all that the run has made, also containers that are just starting."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._starting)
        if running := list(self._running.values()):
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda container: container.close(), running))
        for name in self._unremoved.copy():
            try:
                self._engine.remove_container(name)
            except ERRORS as error:
                self._context.warn(
                    f"The container {name} may be left ({explain(error)}). Run `soma-bench clean`."
                )
        if not self._keep:
            self._mounts.close()
        self._prepared.close()
        self._engine.api.close()

    def _start(self, spec: SandboxSpec, prepared: str | None) -> Container:
        image = self._images.fetch(spec.environment)
        if spec.serves_all_attempts:
            limits = Limits.of_shared(self._context.settings, spec.environment, self._engine.info)
        else:
            limits = Limits.of(self._context.settings, spec.environment, self._engine.info)
        service = spec.environment.service
        if service:
            check_platform(service, image)
            if "nofile" in service.container.ulimits:
                limits = evolve(limits, nofile=0)  # the guest leaves the task's own as it is
            if service.container.pids_limit and not self._context.settings.origin(_options.PIDS):
                limits = evolve(limits, pids=service.container.pids_limit)
        role = re.sub(r"[^a-z0-9]+", "-", spec.role.lower())
        name = f"soma-bench-{role}-{os.urandom(6).hex()}"
        workdir = _workdir(spec.environment, image)
        network = spec.network or "none"
        facts = {
            "image": image.name,
            "image_id": image.id,
            "image_is_built": bool(spec.environment.build and not spec.environment.image),
            "network": network,
            "network_isolated": network == "none",
            "limits": asdict(limits),
            "oom_kills": 0,
        }
        if prepared:
            facts["prepared_image_id"] = prepared
        config = self._config(spec, image, limits, workdir)
        container = None
        try:
            self._engine.api.create_container(prepared or image.id, name=name, **config)
            container = self._attach(name, facts, spec.environment.service, image)
            self._running[name] = container
            container.boot(workdir, read_only=spec.locked_down)
        except BaseException:
            if container:
                container.close()
            else:
                self._remove(name)
            raise
        if spec.mounts and image.architecture not in ("", self._architecture):
            self._context.warn(
                f"{image.name} is for {image.architecture}, and programs are installed for "
                f"{self._architecture}. Set {_options.PLATFORM.flag} linux/{image.architecture}."
            )
        return container

    def _attach(
        self, name: str, facts: dict[str, Any], service: Service | None, image: Image
    ) -> Container:
        if service is None:
            return Container(self._engine, name, facts, self._remove)
        stop = self._context.stop
        return ServiceContainer(
            self._engine, name, facts, self._remove, service=service, image=image, stop=stop
        )

    def _config(
        self, spec: SandboxSpec, image: Image, limits: Limits, workdir: str
    ) -> dict[str, Any]:
        """The arguments of the SDK's `create_container`."""
        host: dict[str, Any] = limits.host_config() | {
            "network_mode": spec.network or "none",
            "mounts": [self._mounts.resolve(mount, image) for mount in spec.mounts],
            "auto_remove": not self._keep,
            "init": False,  # the guest must be process 1
            "log_config": {"type": "none"},  # or the engine would store all that passes
        }
        threads = limits.thread_variables()
        variables = {name: threads[name] for name in threads if name not in image.variables}
        labels = self._labels | {ROLE: spec.role}
        if self._keep:
            labels[KEPT] = "true"
        config: dict[str, Any] = {
            "platform": self._engine.platform_for(image.architecture),
            "environment": variables,
            "entrypoint": guest_argv(image.architecture, limits.nofile),
            "stdin_open": True,  # until our connection ends, however it ends
            "healthcheck": {"test": ["NONE"]},
            "labels": labels,
            "use_config_proxy": spec.network not in (None, "none"),
        }
        if service := spec.environment.service:
            for_container, for_host = service_config(service, spec.network)
            config |= for_container
            host |= for_host
        if spec.locked_down:
            writable = ["/tmp", "/var/tmp"]
            if spec.environment.files:
                writable.append(workdir)
            config |= {"user": _NOBODY, "working_dir": workdir}
            variables["HOME"] = "/tmp"
            host |= {
                "cap_drop": ["ALL"],
                "security_opt": ["no-new-privileges"],
                "read_only": True,
                "tmpfs": dict.fromkeys(writable, _TMPFS),
            }
        taken = [*host.get("tmpfs", ()), *(mount.target for mount in spec.mounts)]
        host["mounts"] += self._mounts.for_volumes_of(image, but=taken)
        return config | {"host_config": self._engine.api.create_host_config(**host)}

    def _recover(self, error: APIError | requests.ConnectionError, spec: SandboxSpec) -> None:
        """Return if a second try could go better; else raise, with the remedy if one is known."""
        cause = explain(error).lower()
        if not isinstance(error, APIError):
            self._engine.wait_until_back()
        elif isinstance(error, ImageNotFound):  # it was removed since it was fetched
            self._images.forget(spec.environment)
        elif "bind source path does not exist" in cause:  # an engine with a view of its own
            self._mounts.can_bind = False
        elif re.search(r"perl\W+executable file not found", cause):
            raise InfrastructureError(
                f"The image {self._images.fetch(spec.environment).name} has no perl, which runs "
                "the commands in a sandbox. Add it to the image, as with `apk add perl` or "
                "`dnf install perl-interpreter`.",
                retryable=False,
            ) from None
        elif spec.network and re.search("network .* not found", cause):
            raise no_such_network(spec.network) from None
        else:
            raise error

    def _remove(self, name: str) -> None:
        """Never raises: an attempt's result must not be lost over its container."""
        try:
            if self._keep:
                self._engine.api.stop(name, timeout=0)
                self._context.notify(f"Kept the container {name}")
            else:
                self._engine.remove_container(name)
        except ERRORS:
            if not self._keep:
                self._unremoved.add(name)
        self._running.pop(name, None)


def _workdir(environment: Environment, image: Image) -> str:
    if environment.workdir:
        return str(PurePosixPath(image.workdir, environment.workdir))
    if environment.files and image.workdir == "/":  # the whole image must not be the repository
        return "/workspace"
    return image.workdir
