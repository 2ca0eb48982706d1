"""Replacing a run's secrets in text, in results and in files."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from attrs import evolve

from soma_bench import options
from soma_bench._model.option import Option
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Miner
from soma_bench._providers.hosts import PUBLIC_HEADERS
from soma_bench._registry import Registry
from soma_bench.files import write_atomically
from soma_bench.redaction._remnants import Remnants
from soma_bench.redaction._secrets import (
    is_number_or_switch,
    is_opaque,
    is_secret,
    may_be_token,
    parts_of,
    secret_fields,
    stands_out,
)
from soma_bench.variables import split_arm

MARK = b"[redacted]"
"""What stands in the place of a secret."""
_BLOCK = 1 << 24


@functools.cache
def fingerprint(name: str, value: str) -> str:
    """What is stored in place of a value, so that a change shows. Slow, since it may be short."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), name.encode(), 50_000).hex()[:16]


def passed_values(option: Option[Any], settings: Settings) -> dict[str, str]:
    """What an option with `passes_secrets` hands on, by name."""
    return dict(_passed_pairs(option, settings))


def _passed_pairs(option: Option[Any], settings: Settings) -> Iterator[tuple[str, str]]:
    """A name may come more than once, with a value for each miner."""
    for entry in settings[option]:
        assignment = split_arm(entry)[1] if option is options.MINER_ENV else entry
        match re.split(r"\s*[=:]\s*", assignment, maxsplit=1):
            case [name, value]:
                yield name, value
            case [name]:
                yield name, settings.environment.get(name, "")


class Redactor:
    """Replaces secrets, also where they are escaped as in JSON or in a URL.

    A short or plain value, such as `postgres`, may be common text. It is replaced only where it
    follows its name. A long random one is also replaced where only its beginning or end is left.
    """

    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        """Each secret is a name and its value."""
        self._secrets = tuple(secrets)
        self._adds_hashes = False
        found = dict(pair for secret in self._secrets for pair in _replacements(*secret))
        # The longest first, since one secret may hold another.
        self._replacements = sorted(found.items(), key=lambda pair: -len(pair[0]))
        remnants = (each for _, value in self._secrets for each in Remnants.of(value))
        self._remnants = list(dict.fromkeys(remnants))

    @classmethod
    def of(cls, registry: Registry, settings: Settings, miner: Miner | None = None) -> Redactor:
        """For the secrets in the environment and `.env`, and those that options or a miner hold."""
        variables = [*settings.environment.items(), *settings.dotenv.items()]
        secrets = [pair for pair in variables if is_secret(*pair)]
        declared = (*options.ALL, *registry.plugin_options)
        # In `.env`, any variable may hold a secret, unless an option says that it is a setting.
        public = {name for option in declared if not option.secret for name in option.env}
        rest = {name: value for name, value in settings.dotenv.items() if name not in public}
        secrets += cls.secrets_in_dotenv(rest)
        passed = list(miner.variables.items()) if miner else []
        for option in declared:
            if option.secret:
                secrets += [pair for pair in variables if pair[0] in option.env]
                secrets.append((option.name, str(settings.values.get(option.name) or "")))
            elif option.passes_secrets and option is not options.HEADER:
                passed += _passed_pairs(option, settings)
        secrets += [pair for pair in passed if is_secret(*pair) or may_be_token(pair[1])]
        for option in (options.EXTRA_BODY, options.AGENT_SETTINGS, options.MCP_SERVERS):
            secrets += secret_fields(settings[option] or "")
        # The model's name is no secret under any name, and recordings must keep it.
        models = (settings[options.MODEL], settings[options.MINER_MODEL])
        secrets = [pair for pair in secrets if pair[1] not in models]
        return cls(secrets) + cls.of_headers(passed_values(options.HEADER, settings))

    @classmethod
    def of_headers(cls, headers: Mapping[str, str]) -> Redactor:
        """For the values of these headers, but for those that are known to be public."""
        return cls(pair for pair in headers.items() if not PUBLIC_HEADERS.fullmatch(pair[0]))

    @staticmethod
    def secrets_in_dotenv(variables: Mapping[str, str]) -> list[tuple[str, str]]:
        """The secrets among the variables of a `.env`, where people keep them under any name."""
        return [pair for pair in variables.items() if is_secret(*pair) or is_opaque(pair[1])]

    def __add__(self, other: Redactor) -> Redactor:
        return Redactor([*self._secrets, *other._secrets])

    def data(self, data: bytes) -> bytes:
        """The bytes with each secret replaced."""
        for secret, replacement in self._replacements:
            if self._adds_hashes and secret in data:
                replacement += b"#" + fingerprint("", os.fsdecode(secret)).encode()
            data = data.replace(secret, replacement)
        for remnants in self._remnants:
            data = remnants.replaced(data, MARK)
        return data

    def text(self, text: str) -> str:
        """The text with each secret replaced."""
        return self.data(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def value(self, value: Any) -> Any:
        """Plain JSON, with every text in it redacted."""
        if isinstance(value, Mapping):
            return {name: self.value(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(each) for each in value]
        return self.text(value) if isinstance(value, str) else value

    def keys(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Counts by names that an agent or a compressor chose, which `value` would leave alone."""
        return {self.text(name): count for name, count in counts.items()}

    def fingerprints(self) -> frozenset[str]:
        """One for each secret. What one redactor made is clean for any whose are among its own."""
        texts = (sorted(old for old, _ in _replacements(*secret)) for secret in self._secrets)
        return frozenset(fingerprint("", repr(each)) for each in texts if each)

    def hashing(self) -> Redactor:
        """One whose marks tell secrets apart, for what a run's identity is made of."""
        hashing = Redactor()
        hashing._replacements = self._replacements
        hashing._adds_hashes = True
        return hashing

    def result(self, result: Result) -> Result:
        """With all that an agent, a miner, a grader or a provider may have said redacted."""
        failure, capture, evaluation = result.failure, result.capture, result.evaluation
        if failure:
            failure = evolve(failure, message=self.text(failure.message))
        return evolve(
            result,
            failure=failure,
            capture=evolve(
                capture,
                error=self.value(capture.error),
                warnings=tuple(map(self.text, capture.warnings)),
                details=self.value(capture.details),
            ),
            evaluation=evolve(
                evaluation,
                reason=self.value(evaluation.reason),
                warnings=tuple(map(self.text, evaluation.warnings)),
                details=self.value(evaluation.details),
            ),
            warnings=tuple(map(self.text, result.warnings)),
            metadata=self.value(result.metadata),
        )

    def scrub(self, folder: Path) -> None:
        """Redact every file under a folder, and leave it all to its owner alone."""
        for path in (folder, *folder.rglob("*")):
            if path.is_symlink():
                continue
            mode = path.stat().st_mode & 0o700
            if path.is_file() and any(block != self.data(block) for block in _blocks(path)):
                write_atomically(path, map(self.data, _blocks(path)))
            path.chmod(mode)


def _replacements(name: str, value: str) -> Iterator[tuple[bytes, bytes]]:
    """Each text to look for, with what takes its place."""
    value = value.strip()
    if not value:
        return
    for part in filter(stands_out, parts_of(value)):
        for spelling in _spellings(part):
            yield os.fsencode(spelling), MARK
    if not stands_out(value) and not is_number_or_switch(value):
        for label in (f"{name}=", f"{name}: "):
            yield os.fsencode(label + value), os.fsencode(label) + MARK


def _spellings(value: str) -> set[str]:
    """The value as it is, in a URL, and in JSON as any encoder may escape it."""
    found = {value, quote(value, safe="", errors="surrogateescape")}
    for only_ascii in (True, False):
        once = json.dumps(value, ensure_ascii=only_ascii)[1:-1]
        found |= {once, json.dumps(once, ensure_ascii=only_ascii)[1:-1]}  # a tool call's arguments
    return found | {each.replace("<", "\\u003c") for each in found}  # JSON inside a web page


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole lines, so that no secret is cut in two."""
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            yield block + file.readline()
