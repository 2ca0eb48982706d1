"""Telling a secret from a setting, by the name of its variable and the shape of its value."""

import os
import re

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
_FIELD = re.compile(r"""(?<![\w-])([\w-]+)["']?\s*[:=]\s*["']([^"'\\]+)["']""")


def is_secret(name: str, value: str) -> bool:
    """By the variable's name or the value's shape. `MAX_TOKENS=2000` and `KEY_DIR=/x` are not."""
    if _KEY_SHAPE.fullmatch(value) or _URL_PASSWORD.search(value) or "PRIVATE KEY" in value:
        return True
    if is_number_or_switch(value) or _is_path(value):
        return False
    if _MAYBE_SECRET_NAME.search(name) and may_be_token(value):
        return True
    # As in END_TOKEN=<eos>, which is a tokenizer's.
    is_marker = "TOKEN" in name.upper() and value.startswith(("<", "["))
    return bool(_SECRET_NAME.search(name)) and not is_marker


def secret_fields(text: str) -> list[tuple[str, str]]:
    """The names and values of the secrets in JSON or TOML, such as an MCP server's token."""
    fields = _FIELD.findall(text)
    return [(name, value) for name, value in fields if is_secret(name.replace("-", "_"), value)]


def is_number_or_switch(value: str) -> bool:
    """Whether it is a value such as `2000` or `true`, which is a secret under no name."""
    return bool(_NUMBER_OR_SWITCH.fullmatch(value))


def parts_of(secret: str) -> list[str]:
    """The secret, and each part of it that may be shown alone.

    A token may come without its scheme, a password without its URL, and a key line by line.
    """
    words = [word for word in re.split(r"[\s;]+", secret) if is_opaque(word)]
    return [secret, _SCHEME.sub("", secret), *_URL_PASSWORD.findall(secret), *words]


def stands_out(value: str) -> bool:
    """Whether it would not turn up in other text by chance."""
    is_plain = value.isalpha() or value.isdecimal()
    return len(value) >= (12 if is_plain else 8)


def may_be_token(value: str) -> bool:
    """Whether it has a scheme such as `Bearer`, or is one long word that is no path or setting."""
    token = _SCHEME.sub("", value)
    if token != value:
        return True
    is_relative_path = "/" in token and ("." in token or token == token.lower())
    is_one_word = not (re.search(r"\s", token) or is_relative_path or _is_path(token))
    return len(token) >= 12 and is_one_word and not _SETTING_SHAPE.fullmatch(token)


def is_opaque(value: str) -> bool:
    """Whether it is a long run of letters and digits that means nothing to a reader."""
    if len(value) < 12 or _is_path(value) or _SETTING_SHAPE.fullmatch(value):
        return False
    if re.search(r"\s|://", value):
        return False
    return bool(re.search(r"\d", value) and re.search("[A-Za-z]", value))


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too, but its first part names no folder."""
    return value.startswith("/") and os.path.isdir("/" + value.split("/")[1])  # noqa: PTH112
