"""The one endpoint that the proxy forwards to, and how to address it."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from attrs import evolve, field, frozen

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.settings import Settings
from soma_bench._providers import hosts
from soma_bench._providers.credentials import credentials, key_headers
from soma_bench._providers.requests import chooses_host, needs_cache_marks
from soma_bench._wires import APIS
from soma_bench._wires.api import Api, Json
from soma_bench.files import loads
from soma_bench.redaction import Redactor

ANY_HOST = "any"
"""The value of `--provider` that pins no host."""
_SURELY_A_KEY = 24  # characters
_HISTORY_FIELDS = tuple(api.history_field for api in APIS.values())
_NOT_FOR_EXTRA_BODY = ("model", *_HISTORY_FIELDS, "stream", *hosts.OTHER_MODEL_FIELDS)


@frozen(kw_only=True)
class Upstream:
    """The model and its endpoint, with what the user wants added to each request."""

    model: str
    base_url: str
    provider: hosts.Provider
    key: str | None = field(repr=False)
    key_origin: str | None
    headers: Mapping[str, str] = field(repr=False)
    api_version: str | None
    chosen_host: str | None = None
    """A name or `ANY_HOST` if the user chose; else the run pins the first that it sees."""
    adds_cache_marks: bool = False
    effort: str | None = None
    extra_body: Mapping[str, Any] = field(factory=dict, repr=False)

    @classmethod
    def of(cls, settings: Settings) -> Upstream | None:
        """None if no model is set, or an arm has set it to ""."""
        model = settings[options.MODEL]
        return cls.of_model(model, settings) if model else None

    @classmethod
    def of_model(cls, model: str, settings: Settings) -> Upstream:
        """Any model at the agent's endpoint.

        Do not set it in `settings`, where the variable that names the model may choose the key.
        """
        pair = credentials(settings)
        _check_url(pair.url, pair.url_origin)
        _check_key(pair.key, pair.key_origin)
        provider = hosts.provider_at(pair.url, pair.key_origin)
        extra_body = parse_extra_body(settings[options.EXTRA_BODY])
        return cls(
            model=hosts.model_id(provider, model),
            base_url=pair.url.rstrip("/"),
            provider=provider,
            key=pair.key,
            key_origin=pair.key_origin,
            headers=dict(map(read_header, settings[options.HEADER])),
            api_version=settings[options.API_VERSION],
            chosen_host=_chosen_host(settings[options.PROVIDER], extra_body),
            adds_cache_marks=settings[options.CACHE_MARKS] and needs_cache_marks(model),
            effort=settings[options.EFFORT] or None,
            extra_body=extra_body,
        )

    @classmethod
    def for_miner(cls, settings: Settings) -> Upstream | None:
        """That of `--miner-model`, if it is given. Nothing meant for the agent's model applies."""
        model = settings[options.MINER_MODEL]
        if not model:
            return None
        endpoint = cls._miners_own_endpoint(settings) or cls.of_model(model, settings)
        return evolve(
            endpoint,
            model=hosts.model_id(endpoint.provider, model),
            chosen_host=ANY_HOST,
            adds_cache_marks=False,  # a text that is sent once would only pay for the writing
            effort=None,
            extra_body={},
        )

    @classmethod
    def _miners_own_endpoint(cls, settings: Settings) -> Upstream | None:
        """It never gets the key or the headers of the agent's."""
        url = settings[options.MINER_BASE_URL]
        if not url:
            return None
        key, key_origin = settings[options.MINER_API_KEY], settings.origin(options.MINER_API_KEY)
        _check_url(url, options.MINER_BASE_URL.flag)
        _check_key(key, key_origin)
        return cls(
            model="",
            base_url=url.rstrip("/"),
            provider=hosts.provider_at(url, None),
            key=key,
            key_origin=key_origin,
            headers={},
            api_version=None,
        )

    @property
    def address(self) -> str:
        """The endpoint's host name, which may be stored, as its whole URL may not."""
        return urlsplit(self.base_url).hostname or ""

    @property
    def nests_effort(self) -> bool:
        """An endpoint that is told which host to use is a router, or a gateway in front of one."""
        return self.provider.nests_effort or self.chosen_host not in (None, ANY_HOST)

    @property
    def query(self) -> dict[str, str]:
        """The parameters to add to each URL."""
        return {"api-version": self.api_version} if self.api_version else {}

    def headers_for(self, api: Api) -> dict[str, str]:
        """The user's own headers, and the key."""
        headers = dict(self.headers)
        if self.key is not None:
            headers |= key_headers(self.provider, api, self.key, self.api_version)
        return headers

    @functools.cached_property
    def error_redactor(self) -> Redactor:
        """Providers quote a key or a header that they refuse, and the agent must not see it."""
        return Redactor([("key", self.key or "")]) + Redactor.of_headers(self.headers)

    @functools.cached_property
    def reply_redactor(self) -> Redactor:
        """A model's words must not be altered over a placeholder such as `no-key-required`."""
        if self.key and len(self.key) >= _SURELY_A_KEY:
            return Redactor([("key", self.key)])
        return Redactor()


def listen_address(text: str) -> tuple[str, int]:
    """The host and port of `--proxy-listen`."""
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"--proxy-listen is {text!r}; use HOST:PORT.")
    return host.strip("[]"), int(port)


def parse_extra_body(text: str | None) -> Json:
    """The object of `--extra-body`."""
    if not text:
        return {}
    example = """such as '{"temperature": 0}'"""
    try:
        body = loads(text)
    except ValueError as error:
        raise UsageError(f"--extra-body is not JSON: {error}. Give an object, {example}.") from None
    if not isinstance(body, dict):
        raise UsageError(f"--extra-body must be a JSON object, {example}.")
    for name in _NOT_FOR_EXTRA_BODY:
        if name in body:
            raise UsageError(f"--extra-body cannot set {name!r}, which the run decides. Remove it.")
    return body


def _chosen_host(name: str | None, extra_body: Json) -> str | None:
    name = (name or "").strip() or None
    if name and name.lower() == ANY_HOST:
        return ANY_HOST
    if not chooses_host(extra_body):
        return name
    if name:
        raise UsageError("Both --provider and --extra-body choose the host. Keep one of them.")
    return ANY_HOST  # the user's own routing goes through as it is


def _check_url(url: str, origin: str | None) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.username or parts.query:
        raise UsageError(
            f"{origin} must be a URL such as https://host/v1, without credentials or a query."
        )


def _check_key(key: str | None, origin: str | None) -> None:
    if key and not (key.isascii() and key.isprintable()):
        raise UsageError(f"{origin} holds a character that no key has. Paste the key again.")


def read_header(text: str) -> tuple[str, str]:
    """The name in lower case and the value, from a value of `--header`."""
    found = re.fullmatch(r"([\w-]+)\s*:\s*([ -~]*)", text.strip(), re.ASCII)
    if not found:
        raise UsageError("--header must be written as 'Name: value', on one line.")
    return found[1].lower(), found[2]
