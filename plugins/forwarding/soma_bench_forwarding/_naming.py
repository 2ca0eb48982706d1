"""From `--miner-proxy NAME=COMMAND` to miners."""

from __future__ import annotations

import re
from pathlib import Path

from attrs import field, frozen

from soma_bench import Miner, Settings, UsageError, layout
from soma_bench_forwarding import _options
from soma_bench_forwarding._command import Command
from soma_bench_forwarding._secrets import stored_form

_NAME = re.compile(r"\w[\w.+@-]*")
_EXAMPLE = f"{_options.PROXY.flag} 'mine=python proxy.py --port {{port}} --upstream {{upstream}}'"


@frozen(kw_only=True)
class ProxyMiner(Miner):
    """Its `source`, which a run stores, is the command without its secrets."""

    command: str = field(repr=False)
    folder: Path
    """Where it was typed, which is not where an executor's machines start."""


def named_proxies(settings: Settings) -> list[Miner]:
    """One for each use of the flag."""
    miners: dict[str, Miner] = {}
    for entry in settings[_options.PROXY]:
        name, equals, text = (part.strip() for part in entry.partition("="))
        # The entry is never quoted, since it may hold a secret.
        if not (equals and _NAME.fullmatch(name)):
            raise UsageError(
                "it must begin with the arm's name, which is one word, and then =.",
                where=_options.PROXY.flag,
                remedy=f"For example: {_EXAMPLE}",
            )
        origin = f"{_options.PROXY.flag} {name}"
        if name == layout.BASELINE or name in miners:
            raise UsageError(f"the name {name!r} is taken. Choose another.", where=origin)
        source = stored_form(Command.parse(text, origin))
        miners[name] = ProxyMiner(
            name, source, origin, compressor=_options.COMPRESSOR, command=text, folder=Path.cwd()
        )
    return list(miners.values())


def command_of(miner: Miner) -> tuple[Command, Path]:
    """With the folder of its relative paths. Any other miner's source is taken for a command."""
    if isinstance(miner, ProxyMiner):
        text, folder = miner.command, miner.folder
    else:
        text, folder = miner.source.decode("utf-8-sig", "replace"), Path(miner.origin).parent
    return Command.parse(text, miner.origin).over(miner.variables), folder.absolute()
