"""A project as it was when the run began, and the copy of it that a child runs."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from attrs import evolve, field, frozen

from soma_bench import Miner
from soma_bench_miner._references import name_patterns


@frozen(kw_only=True)
class Project(Miner):
    """Its `origin` is the user's folder. Every other path here is a key of its `files`."""

    package: str
    """The name that the folder itself is imported by, which then begins each path. Else empty."""
    module: str
    """The one with the entry point."""
    imported: Sequence[str] = field(hash=False)
    """The files that this module's imports lead to."""
    programs: frozenset[str]
    """The files that are executable."""
    granted: Mapping[str, int] = field(hash=False)
    """Paths that are linked and not copied, with their places among those of `--miner-read`.

    A place holds on every machine, while an executor moves the paths themselves.
    """
    left_out: Sequence[Path] = field(hash=False)
    """What lies in the user's folder but is no part of the miner."""

    @property
    def how_to_import(self) -> dict[str, object]:
        """For the child: the module, and Python's path as seen from the copy of the folder."""
        return {"module": self.module, "path": [".."] if self.package else [".", "src"]}

    @property
    def top_names(self) -> set[str]:
        """What an `import` finds in the project itself."""
        code = (name for name in self.imported if name.endswith(".py"))
        inner = (name.removeprefix(f"{self.package or 'src'}/") for name in code)
        return {self.package, *(name.partition("/")[0].removesuffix(".py") for name in inner)}

    def without(self, paths: Collection[Path]) -> Project:
        folder = Path(self.origin).resolve()
        inside = [path for path in map(Path.resolve, paths) if folder in path.parents]
        gone = {Path(self.package, path.relative_to(folder)) for path in inside}
        files = {
            name: content
            for name, content in self.files.items()
            if gone.isdisjoint([Path(name), *Path(name).parents])
        }
        return evolve(self, files=files, left_out=[*self.left_out, *inside])

    def refers_to(self, name: str) -> bool:
        if name in self.imported or self._is_named_in_code(name):
            return True
        # A file of settings may name another.
        data = (each for each in self.files if each not in self.imported)
        naming = (each for each in data if Path(name).name.encode() in self.files[each])
        return any(map(self._is_named_in_code, naming))

    def _is_named_in_code(self, name: str) -> bool:
        patterns = name_patterns(code_of(self), self.package)
        path = Path(name.removeprefix(f"{self.package}/"))
        return any(fnmatch.filter([*path.parts, path.stem], each) for each in patterns)

    def write(self, folder: Path, granted_paths: Sequence[Path]) -> None:
        """Make a copy that any user can read, as a container's is not this one."""
        for name in (*self.files, *self.granted):
            for parent in reversed(Path(name).parents):
                (folder / parent).mkdir(exist_ok=True)
                (folder / parent).chmod(0o755)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
            (folder / name).chmod(0o755 if name in self.programs else 0o644)
        for name, place in self.granted.items():
            (folder / name).symlink_to(granted_paths[place])


def code_of(miner: Miner) -> list[bytes]:
    """The sources that loading it may run, of those that it was read with."""
    if isinstance(miner, Project):
        return [miner.files[name] for name in miner.imported if name in miner.files]
    return [miner.source]
