"""The suite for sandbox providers."""

from __future__ import annotations

import random
import re
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar

import pytest

from soma_bench import (
    Environment,
    InfrastructureError,
    Mount,
    Registry,
    Sandbox,
    Sandboxes,
    SandboxProvider,
    SandboxSpec,
    Stop,
    is_local,
)
from soma_bench.testing import ScriptedModel, steps
from soma_bench.testing._running import context_for, write_files
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json, happens

_AWKWARD = ("", "two words", "it's", '"$HOME"', "$(echo run)", "-n", "*", "a\nb", "café 💡", "\\")
# It ends by itself, should the sandbox fail to end it.
_HEARTBEAT = "for _ in $(seq 1200); do echo >> beats; sleep 0.1; done"
_BEATING = f"({_HEARTBEAT}) & until test -s beats; do sleep 0.1; done"


def _bash(line: str) -> list[str]:
    return ["bash", "-c", line]


def _still_beating(sandbox: Sandbox) -> bool:
    return sandbox.run(_bash("rm beats; sleep 1; test -e beats")).exit_code == 0


class SandboxContract(ComponentContract):
    """For a provider whose sandboxes have bash and the usual Unix tools."""

    kind = "sandbox"
    image: ClassVar[str | None] = None
    """An image with bash, tar and coreutils, if the provider needs one."""

    @pytest.fixture(scope="class")
    @classmethod
    def sandboxes(
        cls,
        component: SandboxProvider,
        registry: Registry,
        flags: Mapping[str, Any],
        tmp_path_factory: pytest.TempPathFactory,
    ) -> Iterator[Sandboxes]:
        with component.open(context_for(registry, flags, tmp_path_factory.mktemp("run"))) as opened:
            yield opened

    @pytest.fixture
    def sandbox(self, sandboxes: Sandboxes) -> Iterator[Sandbox]:
        with closing(sandboxes.start(self._spec())) as started:
            yield started

    def _spec(self, *mounts: Mount) -> SandboxSpec:
        environment = Environment(image=self.image, workdir="/contract/repo")
        return SandboxSpec(environment=environment, mounts=mounts)

    def test_it_describes_itself(self, sandboxes: Sandboxes, sandbox: Sandbox) -> None:
        assert re.fullmatch(r"[a-z0-9]+-[a-z0-9]+", sandboxes.platform)
        assert_plain_json(sandbox.facts)
        assert isinstance(sandbox.facts["network_isolated"], bool)
        assert sandbox.workdir == sandbox.path("/contract/repo")
        assert not Path(sandbox.scratch).is_relative_to(sandbox.workdir)
        assert sandbox.run(["touch", "mine", f"{sandbox.scratch}/mine"]).exit_code == 0

    def test_exit_codes_are_true(self, sandbox: Sandbox) -> None:
        commands = (["true"], _bash("exit 3"), _bash("kill -9 $$"), ["no-such-program"])
        assert [sandbox.run(argv).exit_code for argv in commands] == [0, 3, 137, 127]

    def test_the_two_outputs_are_apart_or_in_order(self, sandbox: Sandbox) -> None:
        argv = _bash("printf 1; printf 2 >&2; printf 3")
        apart, merged = sandbox.run(argv), sandbox.run(argv, merge_output=True)
        assert (apart.stdout, apart.stderr, merged.stdout) == (b"13", b"2", b"123")

    def test_arguments_and_variables_stay_text(self, sandbox: Sandbox) -> None:
        printed = sandbox.run(["printf", r"%s\0", *_AWKWARD]).stdout
        assert tuple(printed.decode().split("\0")[:-1]) == _AWKWARD
        value = " ".join(_AWKWARD)
        assert sandbox.run(_bash('printf %s "$V"'), env={"V": value}).stdout.decode() == value

    def test_a_commands_folder_and_variables_are_its_own(self, sandbox: Sandbox) -> None:
        argv = _bash('echo "$(pwd -P) ${V-unset}"')
        first = sandbox.run(argv, cwd=sandbox.scratch, env={"V": "set"})
        assert first.stdout.decode() == f"{sandbox.scratch} set\n"
        assert sandbox.run(argv).stdout.decode() == f"{sandbox.workdir} unset\n"

    def test_the_hosts_variables_stay_outside(
        self, sandboxes: Sandboxes, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("LLM_API_KEY", "not-for-sandboxes")
        with closing(sandboxes.start(self._spec())) as sandbox:
            printed = sandbox.run(["env"]).stdout
        assert b"PATH=" in printed and b"not-for-sandboxes" not in printed

    def test_any_bytes_go_in_and_come_out(self, sandbox: Sandbox) -> None:
        content = random.Random(0).randbytes(1_500_000)
        same = sandbox.run(["cat"], stdin=iter([content[:7], content[7:]])).stdout == content
        assert same
        assert sandbox.run(["cat"], timeout=self.patience).exit_code == 0

    def test_a_command_can_be_talked_to_while_it_runs(self, sandbox: Sandbox) -> None:
        """Gateways and miners in containers depend on it."""
        asked = threading.Event()

        def answers() -> Iterator[bytes]:
            yield b"0\n" if asked.wait(self.patience) else b"1\n"

        argv = _bash("echo ready; read code; exit $code")
        assert sandbox.run(argv, stdin=answers(), stdout=lambda _: asked.set()).exit_code == 0

    def test_a_timeout_kills_the_command_and_its_children(self, sandbox: Sandbox) -> None:
        done = sandbox.run(_bash(f"{_BEATING}; sleep {self.patience}"), timeout=1)
        assert (done.exit_code, done.timed_out) == (None, True)
        assert not _still_beating(sandbox)

    def test_stop_kills_the_command_and_its_children(self, sandbox: Sandbox) -> None:
        stop, argv = Stop(), _bash(f"{_BEATING}; echo began; sleep {self.patience}")
        done = sandbox.run(argv, stdout=lambda _: stop.set(), stop=stop)
        assert (done.exit_code, done.timed_out) == (None, False)
        assert not _still_beating(sandbox)

    def test_a_background_process_lives_until_processes_are_stopped(self, sandbox: Sandbox) -> None:
        assert sandbox.run(_bash(f"set -m; {_BEATING}"), timeout=self.patience).exit_code == 0
        sandbox.run(["rm", "beats"])
        assert happens(lambda: sandbox.read("beats"), self.patience)
        sandbox.stop_processes()
        assert not _still_beating(sandbox)

    def test_commands_run_at_the_same_time(self, sandbox: Sandbox) -> None:
        def meet(mine: str, other: str) -> int | None:
            argv = _bash(f"touch {mine}; until test -e {other}; do sleep 0.1; done")
            return sandbox.run(argv, timeout=self.patience).exit_code

        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(meet, "ab", "ba")) == [0, 0]

    def test_files_arrive_as_they_are(self, sandbox: Sandbox, tmp_path: Path) -> None:
        folder = write_files(
            tmp_path / "files", {"a b/go": "#!/bin/sh\necho went", "a b/x.log": ""}
        )
        (folder / "a b/go").chmod(0o755)
        (folder / "link").symlink_to("a b/go")
        sandbox.upload(folder, sandbox.workdir, exclude=["*.log"])
        assert sandbox.run(_bash("test -L link && ./link")).stdout == b"went\n"
        assert sandbox.read(f"{sandbox.workdir}/a b/x.log") is None
        sandbox.write(path := f"{sandbox.scratch}/new/it's $HOME", b"\xff\0\r\n")
        assert sandbox.read(path) == b"\xff\0\r\n"

    def test_a_folder_can_be_downloaded(self, sandbox: Sandbox, tmp_path: Path) -> None:
        sandbox.run(_bash(r"mkdir -p made/in && printf '\377\0' > made/in/a && ln -s in/a made/b"))
        sandbox.download("made", tmp_path / "kept")
        assert (tmp_path / "kept/b").is_symlink()
        sandbox.upload(tmp_path / "kept", "again")
        assert sandbox.read(f"{sandbox.workdir}/again/b") == b"\xff\0"

    def test_it_says_whether_it_is_local(
        self, component: SandboxProvider, sandbox: Sandbox
    ) -> None:
        assert sandbox.is_local == is_local(component)

    def test_mounts_can_be_read(self, sandboxes: Sandboxes, tmp_path: Path) -> None:
        source = write_files(tmp_path / "mounted", {"folder/a": "1", "file": "2"})
        mounts = [Mount(source / name, f"/opt/contract/{name}") for name in ("folder", "file")]
        with closing(sandboxes.start(self._spec(*mounts))) as sandbox:
            paths = [sandbox.path(f"/opt/contract/{name}") for name in ("folder/a", "file")]
            assert sandbox.run(["cat", *paths]).stdout == b"12"

    def test_an_exposed_port_can_be_reached(self, sandbox: Sandbox) -> None:
        with ScriptedModel(steps()) as server:
            port = int(server.base_url.removesuffix("/v1").rpartition(":")[2])
            address = sandbox.expose(port).removeprefix("http://").replace(":", "/")
            ask = rf"exec 3<>/dev/tcp/{address} && printf 'GET / HTTP/1.0\r\n\r\n' >&3"
            done = sandbox.run(_bash(f"{ask} && head -c 5 <&3"), timeout=self.patience)
        assert done.stdout == b"HTTP/", done.complaint()

    def test_sandboxes_share_no_files(self, sandboxes: Sandboxes, sandbox: Sandbox) -> None:
        sandbox.run(["touch", "mine", f"{sandbox.scratch}/mine"])
        with closing(sandboxes.start(self._spec())) as other:
            assert other.id != sandbox.id
            assert other.read("mine") is other.read(f"{other.scratch}/mine") is None

    def test_cleaning_spares_a_live_run(self, sandboxes: Sandboxes, sandbox: Sandbox) -> None:
        sandbox.write("mine", b"kept")
        sandboxes.clean()
        assert sandbox.read("mine") == b"kept"

    def test_closing_ends_a_command_with_an_error(self, sandbox: Sandbox) -> None:
        """This is how an interrupt ends a grader, and it must not look like a failed test."""
        began, argv = threading.Event(), _bash(f"echo began; sleep {self.patience}")
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(sandbox.run, argv, stdout=lambda _: began.set())
            assert began.wait(self.patience)
            closed = time.monotonic()
            sandbox.close()
            assert isinstance(running.exception(), InfrastructureError)
            assert time.monotonic() - closed < self.patience
        sandbox.close()
        with pytest.raises(InfrastructureError):
            sandbox.run(["true"])

    def test_no_sandbox_outlives_its_run(
        self,
        component: SandboxProvider,
        registry: Registry,
        flags: Mapping[str, Any],
        tmp_path: Path,
    ) -> None:
        with component.open(context_for(registry, flags, tmp_path)) as sandboxes:
            forgotten = sandboxes.start(self._spec())
        with pytest.raises(InfrastructureError):
            forgotten.run(["true"])
