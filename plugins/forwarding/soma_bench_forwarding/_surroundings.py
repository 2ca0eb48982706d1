"""What a proxy finds around it: its folders, its variables and the user's files."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from attrs import evolve, field, frozen

from soma_bench import Context, MeterAccess, UsageError
from soma_bench_forwarding._keeper import Launch
from soma_bench_forwarding._ports import LOOPBACK
from soma_bench_forwarding._program import Program
from soma_bench_miner import (
    CONFINE,
    UNCONFINED,
    Readable,
    data_paths,
    is_available,
    private_paths,
    readable,
    users_cache,
)

TRUST_IT = f"If you trust the proxy, give {UNCONFINED}."

_FOR_SERVERS = (
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/services",
    "/etc/protocols",
    "/etc/os-release",
    "/etc/ssl/openssl.cnf",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust/extracted",
)
_SETTINGS = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHON_DOTENV_DISABLED": "1",
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime has its own, whatever the proxy is told
}
_DOTENV = ".env"
_VOCABULARY_NAME = "[0-9a-f]" * 40
_LITELLMS_VOCABULARIES = "litellm/litellm_core_utils/tokenizers"


@frozen
class Surroundings:
    """Worked out once, for all of an arm's attempts."""

    program: Program
    readable: Readable | None = field(repr=False)
    """None if it is not confined."""
    vocabularies: Sequence[Path]
    dotenvs: tuple[Path, ...] = ()
    """Those that a library would find by climbing from its own code."""

    @classmethod
    def of(cls, program: Program, context: Context) -> Surroundings:
        """A proxy is confined unless the user says otherwise."""
        vocabularies = _vocabularies(program)
        if not context.settings[CONFINE]:
            return cls(program, None, vocabularies)
        if sys.platform != "linux" or not is_available():
            raise UsageError(
                "This machine cannot confine a proxy, which takes Linux with Landlock and "
                "libseccomp.",
                remedy=TRUST_IT,
            )
        code = program.code
        private = [*private_paths(context.settings), context.folder]
        private += [program.folder, program.folder / _DOTENV]
        also = [*code.paths, *vocabularies, *data_paths(code.variables), *map(Path, _FOR_SERVERS)]
        allowed = readable(code.pythons, also, private)
        folders = {folder for path in allowed.paths for folder in path.parents}
        dotenvs = {folder / _DOTENV for folder in folders} - set(allowed.paths)
        allowed = evolve(allowed, listed=[*allowed.listed, *code.listed])
        return cls(
            program, allowed, vocabularies, tuple(path for path in dotenvs if path.is_file())
        )

    def launch(self, own_folder: Path, port: int, meter: MeterAccess) -> Launch:
        """Fill an attempt's empty folder, and say how to start the proxy in it."""
        home, temporary = own_folder / "home", own_folder / "tmp"
        home.mkdir()
        temporary.mkdir()
        cache = temporary / "tiktoken"
        cache.mkdir()
        for path in self.vocabularies:
            (cache / path.name).symlink_to(path)
        work = self._working_folder(own_folder / "work")
        upstream = f"http://{LOOPBACK}:{meter.port}"
        command = self.program.command.filled(port, upstream)
        env = _SETTINGS | {
            "HOME": str(home),
            "TMPDIR": str(temporary),
            "TIKTOKEN_CACHE_DIR": str(cache),
            "OPENAI_API_KEY": meter.token,
            "OPENAI_BASE_URL": f"{upstream}/v1",
            "ANTHROPIC_API_KEY": meter.token,
            "ANTHROPIC_BASE_URL": upstream,
        }
        return Launch(
            argv=command.words,
            env={**env, **command.variables},
            cwd=work,
            own_folder=own_folder,
            readable=self.readable,
            blanked=self.dotenvs,
        )

    def _working_folder(self, top: Path) -> Path:
        """It has a link to each of the user's files, as has each parent that the command reaches.

        Relative paths then work as typed, and what the proxy makes there goes with the attempt.
        A link grants nothing. It turns a file that is silently missed into one that is refused.
        """
        users = self.program.folder
        climbed = max(text.count("../") for text in self.program.command.texts)
        folders = [*reversed(users.parents[:climbed]), users]
        for folder in folders:
            ours = top / folder.relative_to(folders[0])
            ours.mkdir()
            with suppress(FileNotFoundError, PermissionError):
                for path in folder.iterdir():
                    if path not in folders and not self._is_left_out(path):
                        (ours / path.name).symlink_to(path)
        return ours

    def _is_left_out(self, path: Path) -> bool:
        # It could not write to the log that it left when the user tried it by hand.
        if self.readable and path.suffix == ".log":
            return True
        is_dotenv = path.name.startswith(_DOTENV) and path.is_file()
        return is_dotenv and path.resolve() not in self.program.code.paths


def _vocabularies(program: Program) -> list[Path]:
    """Those of tiktoken that this machine has. It would download them into each new home.

    Without one, Headroom quietly stops compressing Messages. It installs LiteLLM, which has copies.
    """
    installed = [folder for python in program.code.pythons for folder in python.installed]
    caches = [*(folder / _LITELLMS_VOCABULARIES for folder in installed), users_cache().absolute()]
    by_name = {path.name: path for cache in caches for path in cache.glob(_VOCABULARY_NAME)}
    return list(by_name.values())
