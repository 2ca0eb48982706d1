"""Reading images from an archive of an engine's data folder, in the classic image store's layout.

The store keeps a layer's files unpacked, and beside them the bytes of the layer's archive that
lay between the files. Together they give that archive again, so the layer keeps its digest,
owners and deletions, and no file is ever written to this machine by its name.
"""

from __future__ import annotations

import base64
import hashlib
import os
import posixpath
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from soma_bench.files import dumps, loads

DAMAGED = (tarfile.TarError, LookupError, ValueError, EOFError, zlib.error)
"""All that reading a store raises when a part of it is missing or garbled."""

_LAYER_FOLDERS = {"overlay2": "overlay2/{}/diff", "vfs": "vfs/dir/{}"}
"""Where each storage driver keeps a layer's files."""
_FILE = 1  # the type of a record that stands for a file's content; the others hold bytes
_GZIP = zlib.MAX_WBITS + 16
_CHUNK = 1 << 20
_Part = bytes | tarfile.TarInfo


class ImageStore:
    """`top` is the data folder's path in the archive."""

    def __init__(self, archive: tarfile.TarFile, top: str = ".") -> None:
        self._archive = archive
        self._top = top
        self._members = {posixpath.normpath(member.name): member for member in archive}
        self._driver = ""
        self._ids: dict[str, str] = {}
        for driver in _LAYER_FOLDERS:
            index = f"image/{driver}/repositories.json"
            if self._path(index) in self._members and not self._ids:
                self._driver = driver
                for names in loads(self._read(index))["Repositories"].values():
                    self._ids |= names

    def names(self) -> list[str]:
        """Of all its images."""
        return sorted(self._ids)

    def id_of(self, name: str) -> str | None:
        """The id of its image of this name, if it has one."""
        return self._ids.get(_as_stored(name))

    def saved(self, image_id: str, name: str) -> Iterator[bytes]:
        """The image as `docker save` would write it."""
        config = self._read(f"image/{self._driver}/imagedb/content/{_as_path(image_id)}")
        layers: list[str] = []
        digests = loads(config)["rootfs"]["diff_ids"]
        for digest, chain_id in zip(digests, _chain_ids(digests), strict=True):
            layers.append(f"{len(layers)}.tar")
            yield from self._member(layers[-1], list(self._parts_of(chain_id)), digest)
        listed = {"Config": "config.json", "RepoTags": [_as_stored(name)], "Layers": layers}
        yield from self._member("config.json", [config], image_id)
        yield from self._member("manifest.json", [dumps([listed])])
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _parts_of(self, chain_id: str) -> Iterator[_Part]:
        """A layer's archive, in order."""
        about = f"image/{self._driver}/layerdb/{_as_path(chain_id)}"
        folder = _LAYER_FOLDERS[self._driver].format(self._read(f"{about}/cache-id").decode())
        for line in zlib.decompress(self._read(f"{about}/tar-split.json.gz"), _GZIP).splitlines():
            record = loads(line)
            if record["type"] != _FILE:
                yield base64.b64decode(record["payload"] or "")
            elif record.get("size"):
                yield self._file(f"{folder}/{_name_in(record)}")

    def _member(self, name: str, parts: Sequence[_Part], digest: str = "") -> Iterator[bytes]:
        """One file of the saved image's archive, checked against its digest if it has one."""
        header = tarfile.TarInfo(name)
        header.size = sum(len(part) if isinstance(part, bytes) else part.size for part in parts)
        yield header.tobuf()
        found = hashlib.sha256()
        for part in parts:
            for chunk in [part] if isinstance(part, bytes) else self._chunks(part):
                found.update(chunk)
                yield chunk
        if digest and digest != f"sha256:{found.hexdigest()}":
            raise ValueError(f"its part {digest[:19]} has other content")
        yield bytes(-header.size % tarfile.BLOCKSIZE)

    def _path(self, path: str) -> str:
        return posixpath.normpath(f"{self._top}/{path}")

    def _file(self, path: str) -> tarfile.TarInfo:
        member = self._members.get(self._path(path))
        if member and member.islnk():  # of a file's several names, one has the content
            member = self._members.get(posixpath.normpath(member.linkname))
        if member is None or not member.isfile():
            raise LookupError(f"it has no file {path}")
        return member

    def _chunks(self, member: tarfile.TarInfo) -> Iterator[bytes]:
        file = self._archive.extractfile(member)
        while file and (chunk := file.read(_CHUNK)):
            yield chunk

    def _read(self, path: str) -> bytes:
        return b"".join(self._chunks(self._file(path)))


def _as_stored(name: str) -> str:
    """Without Docker Hub's own prefixes, and with a tag."""
    name = name.removeprefix("docker.io/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _as_path(digest: str) -> str:
    return digest.replace(":", "/")


def _chain_ids(digests: Iterable[str]) -> Iterator[str]:
    """The store files a layer under a hash of it and all that lie below it."""
    chain = ""
    for digest in digests:
        both = hashlib.sha256(f"{chain} {digest}".encode()).hexdigest()
        chain = f"sha256:{both}" if chain else digest
        yield chain


def _name_in(record: dict[str, Any]) -> str:
    """A name that is not UTF-8 is kept in base64."""
    return record.get("name") or os.fsdecode(base64.b64decode(record["name_raw"]))
