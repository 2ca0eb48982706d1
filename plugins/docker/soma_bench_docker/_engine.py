"""Reaching the Docker engine, and saying what went wrong there."""

from __future__ import annotations

import json
import math
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, TypeVar

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, NotFound, create_api_error_from_http_exception
from docker.utils import kwargs_from_env, parse_host, version_lt

from soma_bench import Context, InfrastructureError, UsageError
from soma_bench.options import REMOVE_IMAGES
from soma_bench_docker._containerd import containerd_root
from soma_bench_docker._options import PLATFORM

T = TypeVar("T")

ERRORS = (DockerException, OSError, urllib3.exceptions.HTTPError)
"""All that the SDK raises when the engine refuses, is away, or breaks off a reply."""

_API = "1.41"  # that of Docker 20.10
_CALL_SECONDS = 600
_RESTART_SECONDS = 120
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Engine:
    """The SDK's low-level client as `api`, and what the engine says of itself as `info`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        address = "its default socket"
        try:
            connection = _connection(dict(context.settings.environment))
            address = connection.get("base_url", address)
            if address.startswith("ssh://"):
                raise UsageError(
                    f"Docker at {address} needs its socket forwarded. Run `ssh -NL "
                    "/tmp/docker.sock:/var/run/docker.sock HOST` and set "
                    "DOCKER_HOST=unix:///tmp/docker.sock."
                )
            with _client(connection, _API, 30) as probe:
                offered = probe.version(api_version=False)
            self._newest_api = offered["ApiVersion"]
            self.api = _client(connection, _api_version(offered), _CALL_SECONDS)
            self.info: dict[str, Any] = self.api.info()
        except ERRORS as error:
            raise UsageError(_unreachable(address, error)) from None
        if self.info.get("OSType", "linux") != "linux":
            raise UsageError("Docker runs Windows containers here. Switch it to Linux containers.")
        self.architecture = _ARCHITECTURES.get(self.info["Architecture"], self.info["Architecture"])
        on_a_socket = self.api.base_url.startswith("http+docker://")
        has_our_name = on_a_socket and self.info.get("Name") == socket.gethostname()
        self.is_local = has_our_name and not _runs_outside_our_container(connection)
        """Whether the engine sees this machine's files."""
        self.uses_containerd_store = "io.containerd" in str(self.info.get("DriverStatus"))
        with reporting("say where it keeps its data"):
            self._data_folders = self._find_data_folders()

    def call_across_restart(self, call: Callable[[], T]) -> T:
        """Make a call that is safe to repeat, and if the engine is away, again once it is back."""
        try:
            return call()
        except requests.ConnectionError:
            self.wait_until_back()
            return call()

    def wait_until_back(self) -> None:
        """Wait out a restart, which would otherwise use up the retries of every attempt."""
        deadline = time.monotonic() + _RESTART_SECONDS
        pause = 0.05
        if self._answers():
            return
        self._context.notify("Docker does not answer. Waiting for it to come back.")
        while not self._answers():
            pause = min(2 * pause, 2)
            if self._context.stop.wait(pause):
                raise InfrastructureError("The run was stopped while Docker was away.")
            if time.monotonic() > deadline:
                raise InfrastructureError(
                    f"Docker has not answered for {_RESTART_SECONDS} s. Start it, then run the "
                    "same command again.",
                    fatal=True,
                )

    def free_bytes(self) -> float:
        """On the fullest disk that holds the engine's data; infinite if all are out of sight."""
        return min(self.free_bytes_by_folder().values(), default=math.inf)

    def free_bytes_by_folder(self) -> dict[str, int]:
        """For each folder of images, containers or volumes that can be seen from here."""
        free = {}
        for folder in self._data_folders:
            with suppress(OSError):
                free[folder] = shutil.disk_usage(folder).free
        return free

    def inspect_image(self, name: str, platform: str | None) -> dict[str, Any]:
        """Describe an image, for this platform if the engine holds it for several.

        In the containerd store one name and id stand for all of an image's platforms. Asked for
        none, the engine describes its own, or leaves the fields empty if it lacks that one.
        """
        found: dict[str, Any] = self.api.inspect_image(name)  # type: ignore[no-untyped-call]
        if not self.uses_containerd_store:
            return found
        candidates = [platform] if platform else []
        if found.get("Architecture") == "":
            candidates += PLATFORM.choices
        for candidate in candidates:
            architecture = candidate.removeprefix("linux/")
            if found.get("Architecture") == architecture:
                break
            query = json.dumps({"os": "linux", "architecture": architecture})
            with suppress(NotFound):
                variant = self._get_newest(f"images/{name}/json", platform=query)
                if variant.get("Architecture") == architecture:  # before 28.1, it ignores the query
                    return variant | {"Id": found["Id"]}  # no container starts from a variant's id
        return found

    def has_image(self, name: str) -> bool:
        """Whether the engine holds an image of this name."""
        with reporting(f"find the image {name}"):
            try:
                self.inspect_image(name, None)
            except NotFound:
                return False
        return True

    def platform_for(self, architecture: str) -> str | None:
        """What to create a container with, or the containerd store would prefer its own."""
        if self.uses_containerd_store and architecture not in ("", self.architecture):
            return f"linux/{architecture}"
        return None

    def remove_container(self, name: str) -> None:
        """Remove it with its anonymous volumes, and return when it is gone."""
        try:
            self.api.remove_container(name, v=True, force=True)
        except NotFound:
            pass
        except APIError as error:
            if error.status_code != 409:
                raise
            self.wait_until_removed(name, 120)  # it is removing itself

    def wait_until_removed(self, name: str, seconds: int) -> None:
        """Wait for a container that removes itself."""
        try:
            self.api.wait(name, timeout=seconds, condition="removed")
        except NotFound:
            return

    def recent_events(self, container: str) -> dict[str, dict[str, str]]:
        """The attributes of what happened to a container, by action, such as `oom` or `die`."""
        now = datetime.fromisoformat(self.api.info()["SystemTime"]).timestamp()  # its own clock
        period: dict[str, Any] = {"since": int(now) - 600, "until": f"{now:.6f}"}
        events = self.api.events(**period, filters={"container": container}, decode=True)
        return {event["Action"]: event["Actor"]["Attributes"] for event in events}

    def _find_data_folders(self) -> list[str]:
        if not self.is_local:
            return []
        folders = [self.info.get("DockerRootDir")]
        if self.uses_containerd_store:  # it does not follow Docker's `data-root`
            containerd = self._get_newest("info").get("Containerd") or {}  # since Docker 27
            folders.append(containerd_root(containerd.get("Address")))
        return [folder for folder in folders if folder]

    def _get_newest(self, path: str, **query: str) -> dict[str, Any]:
        """Ask in the engine's newest API, for what ours lacks."""
        url = f"{self.api.base_url}/v{self._newest_api}/{path}"
        reply = self.api.get(url, params=query, timeout=_CALL_SECONDS)
        try:
            reply.raise_for_status()
        except requests.HTTPError as error:
            create_api_error_from_http_exception(error)
        return dict(reply.json())

    def _answers(self) -> bool:
        try:
            return bool(self.api.ping())
        except ERRORS:
            return False


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """Turn the SDK's errors into ours. `action` completes "Docker could not ..."."""
    try:
        yield
    except ERRORS as error:
        raise failure(action, explain(error)) from error


def failure(action: str, cause: str) -> InfrastructureError:
    """The error for something that the engine could not do. A full disk stops the run."""
    message = f"Docker could not {action}: {cause.rstrip('.')}."
    if "no space left" in cause.lower():
        remedy = (
            f"Free some disk space, then run the same command again; {REMOVE_IMAGES.flag} helps."
        )
        return InfrastructureError(f"{message} {remedy}", fatal=True)
    return InfrastructureError(message)


def explain(error: BaseException) -> str:
    """The engine's own words, or else the innermost cause, without the layers around it."""
    if isinstance(error, APIError):
        return str(error.explanation or error)
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)


def _api_version(offered: dict[str, Any]) -> str:
    """Ours, or the nearest that the engine speaks: later ones drop fields that are read here."""
    oldest = str(offered.get("MinAPIVersion", _API))
    newest = str(offered["ApiVersion"])
    if version_lt(newest, _API):
        return newest
    if version_lt(_API, oldest):
        return oldest
    return _API


def _client(connection: dict[str, Any], version: str, timeout: int) -> docker.APIClient:
    client = docker.APIClient(**connection, version=version, timeout=timeout)
    client.trust_env = False  # or REQUESTS_CA_BUNDLE would replace the engine's own authority
    return client


def _connection(environment: dict[str, str]) -> dict[str, Any]:
    """Choose the engine as the `docker` command does."""
    environment = dict(os.environ) | environment
    if not environment.get("DOCKER_HOST"):
        name = environment.get("DOCKER_CONTEXT")
        context = ContextAPI.get_context(name)
        if context is None:
            which = f"The Docker context {name!r}" if name else "The current Docker context"
            raise UsageError(f"{which} does not exist. Choose one from `docker context ls`.")
        if context.name != "default":
            return {"base_url": context.Host, "tls": context.TLSConfig or False}
    return dict(kwargs_from_env(environment))


def _runs_outside_our_container(connection: dict[str, Any]) -> bool:
    """A container on the host's network has the host's name too, but files of its own.

    Linux gives a socket's other end the process number 0 if that process is out of our sight.
    """
    if sys.platform != "linux":
        return False
    path = parse_host(connection.get("base_url")).removeprefix("http+unix://")
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.connect("/" + path.lstrip("/"))
        return probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) == 0
    return False


def _unreachable(address: str, error: BaseException) -> str:
    cause = explain(error)
    if "permission denied" in cause.lower():
        remedy = "Add your user to the group `docker`, or use rootless Docker."
    else:
        remedy = (
            "Install and start Docker, or point DOCKER_HOST at an engine. "
            "A task folder that you trust can also run without Docker, with --sandbox local."
        )
    return f"Docker cannot be reached at {address}: {cause}. {remedy}"
