"""tiktoken's `cl100k_base`, which the SOMA network has and a confined miner cannot fetch."""

from __future__ import annotations

import hashlib
import os
import tempfile
import urllib.request
from pathlib import Path

from soma_bench import Context, Miner, UsageError, programs
from soma_bench_miner._project import code_of

_VOCABULARY = "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
_VOCABULARY_SHA256 = "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"
_VOCABULARY_FILE = hashlib.sha1(_VOCABULARY.encode()).hexdigest()  # as tiktoken names it


def is_used_by(miner: Miner) -> bool:
    """Whether the miner's source looks as if it loads this vocabulary."""
    code = b"".join(code_of(miner))
    return b"tiktoken" in code and any(
        name in code for name in (b"cl100k_base", b"encoding_for_model")
    )


def users_cache() -> Path:
    """The folder in which tiktoken keeps its downloads for this user."""
    default = Path(tempfile.gettempdir(), "data-gym-cache")
    return Path(os.environ.get("TIKTOKEN_CACHE_DIR") or default)


def cache_for(miner: Miner, context: Context) -> Path | None:
    """A folder that holds it. A miner that uses it must not run without: it would be another."""
    if (users_cache() / _VOCABULARY_FILE).is_file():
        return users_cache()

    def fill(folder: Path) -> None:
        with urllib.request.urlopen(_VOCABULARY, timeout=30) as response:
            content = response.read()
        if hashlib.sha256(content).hexdigest() != _VOCABULARY_SHA256:
            raise OSError("wrong checksum")
        (folder / _VOCABULARY_FILE).write_bytes(content)

    try:
        return programs.install(context, "cl100k_base", fill)
    except UsageError:
        if not is_used_by(miner):
            return None
    raise UsageError(
        f"The miner {miner.origin} uses tiktoken's cl100k_base, which could not be downloaded. "
        "Set TIKTOKEN_CACHE_DIR to a tiktoken cache that holds it."
    )


def file_in(cache: Path) -> Path:
    """The vocabulary's file in a tiktoken cache."""
    return cache / _VOCABULARY_FILE
