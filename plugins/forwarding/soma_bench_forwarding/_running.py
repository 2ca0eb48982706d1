"""A proxy as the run sees it, and what is said of its end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from soma_bench.redaction import Redactor
from soma_bench_forwarding._process import ProxyProcess
from soma_bench_miner import READ, TIMEOUT, UNCONFINED

_LINES_QUOTED = 20
_SIGNS_OF_CONFINEMENT = ("permission denied", "eacces", "unreachable")


@frozen
class RunningProxy:
    """One attempt's proxy."""

    port: int
    metadata: Mapping[str, Any]
    process: ProxyProcess
    _redactor: Redactor = field(repr=False)
    _is_confined: bool
    timeout: float | None
    """Over one call, beside its waits for the meter. None leaves that to the run."""
    timeout_flag = TIMEOUT.flag
    refused_hosts: list[str] = field(factory=list, init=False)

    @property
    def warnings(self) -> list[str]:
        if not self.refused_hosts:
            return []
        return [
            f"The proxy tried to reach {', '.join(self.refused_hosts)}, but it has no network. "
            "If it needs a model or a vocabulary from there, it may have compressed less "
            "than it can: see its log. Download that first and name it in the command, or give "
            f"{UNCONFINED}."
        ]

    @property
    def last_lines(self) -> str:
        log = self._redactor.data(self.process.tail).decode(errors="replace").strip()
        return "\n".join(line[:500] for line in log.splitlines()[-_LINES_QUOTED:])

    def crash(self) -> str | None:
        if not self.process.has_ended.is_set():
            return None
        return self.explained(f"{self.process.ending}.")

    def explained(self, cause: str) -> str:
        """A sentence that continues "The proxy ...", with the end of the log."""
        cause = " ".join([cause, *self.warnings])
        if not self.last_lines:
            return f"The proxy {cause} It printed nothing."
        text = f"The proxy {cause} Its log ends:\n{self.last_lines}"
        if self._is_confined and any(sign in text.lower() for sign in _SIGNS_OF_CONFINEMENT):
            text += (
                "\nA proxy has no network, reads only its code and the files that its "
                f"command names, and writes only in its home. {READ.flag} PATH lets it read a "
                f"path, and {UNCONFINED} allows everything."
            )
        return text
