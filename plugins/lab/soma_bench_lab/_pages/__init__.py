"""`--html`: a self-contained page, which replaces no file of the user's."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from soma_bench import UsageError, __version__, files
from soma_bench.terminal import say
from soma_bench_lab import _options


class PageFile:
    """The page of one command, whose template in this folder has that command's name."""

    def __init__(self, path: Path, command: str) -> None:
        self._path = path
        self._command = command
        self._title = f"SOMA Bench {command}"
        self._refuse_to_overwrite()
        self._refuse_if_unwritable()

    def write(self, **values: object) -> None:
        """Fill in the template, and say where the page is."""
        import jinja2

        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        templates = jinja2.Environment(
            loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
        )
        html = templates.get_template(f"{self._command}.html").render(
            title=self._title, command=self._command, version=__version__, **values
        )
        try:
            files.write_atomically(self._path, html.encode(errors="backslashreplace"))
        except OSError as error:
            raise self._cannot_write(error) from None
        say(f"Wrote {self._path}")

    def _refuse_if_unwritable(self) -> None:
        """The page comes last, after work that may be long and may cost money."""
        nearest = next(folder for folder in self._path.parents if os.path.lexists(folder))
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> UsageError:
        return UsageError(f"Cannot write {self._path}: {error.strerror}.")

    def _refuse_to_overwrite(self) -> None:
        """Only an empty file or an earlier page of this command may be replaced."""
        path, flag = self._path, _options.HTML.flag
        if path.is_dir():
            raise UsageError(f"{path} is a folder; name a file.", where=flag)
        if not path.is_file():
            return
        content = path.read_bytes()
        if content and f"<title>{self._title}</title>".encode() not in content:
            raise UsageError(f"{path} is a file of yours. Name another.", where=flag)
