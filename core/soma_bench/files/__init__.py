"""Reading files as people save them, and writing files that survive a crash."""

from soma_bench.files._hashes import file_sha256, folder_sha256, path_sha256
from soma_bench.files._json import dumps, loads
from soma_bench.files._names import safe_name, slug, user_path
from soma_bench.files._problems import Problems
from soma_bench.files._reading import (
    MAX_NESTING,
    MAX_RECORD_BYTES,
    Record,
    read_ids,
    read_json,
    read_records,
    read_text,
)
from soma_bench.files._writing import json_lines, write_atomically

__all__ = [
    "MAX_NESTING",
    "MAX_RECORD_BYTES",
    "Problems",
    "Record",
    "dumps",
    "file_sha256",
    "folder_sha256",
    "json_lines",
    "loads",
    "path_sha256",
    "read_ids",
    "read_json",
    "read_records",
    "read_text",
    "safe_name",
    "slug",
    "user_path",
    "write_atomically",
]
