"""Knowing a run's secrets by their values, and keeping them out of all that is stored or shown."""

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
from soma_bench._providers.hosts import PUBLIC_HEADERS
from soma_bench._registry import Registry
from soma_bench.files import write_atomically

__all__ = ["MARK", "Redactor", "fingerprint", "is_secret", "passed_values"]

MARK = b"[redacted]"
_SECRET_NAME = re.compile(
    r"((API|ACCESS|PRIVATE)_?KEY|TOKEN|(^|_)(TOK|PAT|PW|PASS|AUTH|DSN|JWT|CREDS))(_ID|_?\d*)$"
    r"|SECRET|PASSW(OR)?D|_PWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION|COOKIE|WEBHOOK",
    re.IGNORECASE,
)
# As in SORT_KEY and TOKEN_MODE, so the value decides.
_MAYBE_SECRET_NAME = re.compile(r"(KEY|TOKEN|AUTH)(_|\d|$)", re.IGNORECASE)
_KEY_SHAPE = re.compile(r"(sk-|gh[opsu]_|github_pat_|hf_|xox[abp]-|glpat-|AKIA|eyJ)[\w.-]{12,}")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_SCHEME = re.compile(r"^(bearer|basic|token)\s+", re.IGNORECASE)
_NUMBER_OR_SWITCH = re.compile(r"[-+]?[\d.,_]{0,11}|true|false|yes|no|on|off", re.IGNORECASE)
# Short lower-case words and numbers, as in `gpt-4o-mini` and `head_and_tail`, or a marker.
_WORD = r"([a-z]{1,15}|\d{1,8}|[a-z\d]{1,4})"
_SETTING_SHAPE = re.compile(
    rf"(?!.*(secret|token|key|pass)){_WORD}([-_./:]{_WORD})*|[<\[.].{{,15}}"
)
_BLOCK = 1 << 24


def is_secret(name: str, value: str) -> bool:
    """By the variable's name or the value's shape. `MAX_TOKENS=2000` and `KEY_DIR=/x` are not."""
    if _KEY_SHAPE.fullmatch(value) or _URL_PASSWORD.search(value) or "PRIVATE KEY" in value:
        return True
    if _NUMBER_OR_SWITCH.fullmatch(value) or _is_path(value):
        return False
    if _MAYBE_SECRET_NAME.search(name) and _may_be_token(value):
        return True
    is_marker = "TOKEN" in name.upper() and value.startswith(("<", "["))
    return bool(_SECRET_NAME.search(name)) and not is_marker


@functools.cache
def fingerprint(name: str, value: str) -> str:
    """What is stored in place of a value, so that a change shows. Slow, since it may be short."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), name.encode(), 50_000).hex()[:16]


def passed_values(option: Option[Any], settings: Settings) -> dict[str, str]:
    """What an option with `passes_secrets` hands on, by name."""
    found = {}
    for entry in settings[option]:
        name, *value = re.split(r"\s*[=:]\s*", entry, maxsplit=1)
        found[name] = value[0] if value else settings.environment.get(name, "")
    return found


class Redactor:
    """Replaces secrets, also where they are escaped as in JSON or in a URL.

    A short or plain value, such as `postgres`, may be common text. It is replaced only where it
    follows its name.
    """

    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        """Each secret is a name and its value."""
        self._secrets = tuple(secrets)
        self._adds_hashes = False
        found = dict(pair for secret in self._secrets for pair in _replacements(*secret))
        # The longest first, since one secret may hold another.
        self._replacements = sorted(found.items(), key=lambda pair: -len(pair[0]))

    @classmethod
    def of(cls, registry: Registry, settings: Settings) -> Redactor:
        """For the secrets in the environment and `.env`, and those that options hold or pass on."""
        variables = [*settings.environment.items(), *settings.dotenv.items()]
        secrets = [pair for pair in variables if is_secret(*pair)]
        declared = (*options.ALL, *registry.plugin_options)
        public = {name for option in declared if not option.secret for name in option.env}
        rest = {name: value for name, value in settings.dotenv.items() if name not in public}
        secrets += cls.secrets_in_dotenv(rest)
        passed: dict[str, str] = {}
        for option in declared:
            if option.secret:
                secrets += [pair for pair in variables if pair[0] in option.env]
                secrets.append((option.name, str(settings.values.get(option.name) or "")))
            elif option.passes_secrets and option is not options.HEADER:
                passed |= passed_values(option, settings)
        secrets += [pair for pair in passed.items() if is_secret(*pair) or _may_be_token(pair[1])]
        # The model's name is no secret under any name, and recordings must keep it.
        secrets = [pair for pair in secrets if pair[1] != settings[options.MODEL]]
        return cls(secrets) + cls.of_headers(passed_values(options.HEADER, settings))

    @classmethod
    def of_headers(cls, headers: Mapping[str, str]) -> Redactor:
        return cls(pair for pair in headers.items() if not PUBLIC_HEADERS.fullmatch(pair[0]))

    @staticmethod
    def secrets_in_dotenv(variables: Mapping[str, str]) -> list[tuple[str, str]]:
        """People keep secrets in such a file under any name."""
        return [pair for pair in variables.items() if is_secret(*pair) or _is_opaque(pair[1])]

    def __add__(self, other: Redactor) -> Redactor:
        return Redactor([*self._secrets, *other._secrets])

    def data(self, data: bytes) -> bytes:
        for secret, replacement in self._replacements:
            if self._adds_hashes and secret in data:
                replacement += b"#" + fingerprint("", os.fsdecode(secret)).encode()
            data = data.replace(secret, replacement)
        return data

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def value(self, value: Any) -> Any:
        """Plain JSON, with every text in it redacted."""
        if isinstance(value, Mapping):
            return {name: self.value(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(each) for each in value]
        return self.text(value) if isinstance(value, str) else value

    def hashing(self) -> Redactor:
        """One whose marks tell secrets apart, for what a run's identity is made of."""
        hashing = Redactor()
        hashing._replacements, hashing._adds_hashes = self._replacements, True
        return hashing

    def result(self, result: Result) -> Result:
        """With all that an agent, a miner, a grader or a provider may have said redacted."""
        failure, capture, evaluation = result.failure, result.capture, result.evaluation
        return evolve(
            result,
            failure=failure and evolve(failure, message=self.text(failure.message)),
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
    value = value.strip()
    if not value:
        return
    # A token may be shown without its scheme, a password without its URL, a key line by line.
    parts = [value, _SCHEME.sub("", value), *_URL_PASSWORD.findall(value)]
    parts += [word for word in re.split(r"[\s;]+", value) if _is_opaque(word)]
    for part in filter(_stands_out, parts):
        for spelling in _spellings(part):
            yield os.fsencode(spelling), MARK
    if not _stands_out(value) and not _NUMBER_OR_SWITCH.fullmatch(value):
        for label in (f"{name}=", f"{name}: "):
            yield os.fsencode(label + value), os.fsencode(label) + MARK


def _spellings(value: str) -> set[str]:
    found = {value, quote(value, safe="", errors="surrogateescape")}
    for only_ascii in (True, False):
        once = json.dumps(value, ensure_ascii=only_ascii)[1:-1]
        found |= {once, json.dumps(once, ensure_ascii=only_ascii)[1:-1]}  # a tool call's arguments
    return found


def _stands_out(value: str) -> bool:
    """Whether it would not turn up in other text by chance."""
    return len(value) >= 12 or (len(value) >= 8 and not (value.isalpha() or value.isdecimal()))


def _may_be_token(value: str) -> bool:
    token = _SCHEME.sub("", value)
    if token != value:
        return True
    is_relative_path = "/" in token and ("." in token or token == token.lower())
    is_one_word = not (re.search(r"\s", token) or is_relative_path or _is_path(token))
    return len(token) >= 12 and is_one_word and not _SETTING_SHAPE.fullmatch(token)


def _is_opaque(value: str) -> bool:
    if (
        len(value) < 12
        or _is_path(value)
        or re.search(r"\s|://", value)
        or _SETTING_SHAPE.fullmatch(value)
    ):
        return False
    return bool(re.search(r"\d", value) and re.search("[A-Za-z]", value))


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too, but its first part names no folder."""
    return value.startswith("/") and os.path.isdir("/" + value.split("/")[1])  # noqa: PTH112


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole lines, so that no secret is cut in two."""
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            yield block + file.readline()
