"""What the user adds to an agent, whichever it is: files, variables, settings and MCP servers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from attrs import evolve, field, frozen

from soma_bench._model.sandbox import Mount


@frozen(kw_only=True)
class Additions:
    """The runner applies the mounts and variables. A backend hands the rest to its agent."""

    mounts: tuple[Mount, ...] = ()
    variables: Mapping[str, str] = field(factory=dict, repr=False)
    settings: Mapping[str, Any] = field(factory=dict, repr=False)
    """In the agent's own form."""
    mcp_servers: Mapping[str, Mapping[str, Any]] = field(factory=dict, repr=False)
    """By name. Each has `command`, with any `args` and `env`, or `url`."""
    places: Mapping[str, str] = field(factory=dict)
    """Where the sandbox has each mount's target, if that is somewhere else."""

    def in_place(self) -> Additions:
        """With `located` applied to its variables, settings and servers."""
        return evolve(
            self,
            variables=self.located(self.variables),
            settings=self.located(self.settings),
            mcp_servers=self.located(self.mcp_servers),
        )

    def located(self, value: Any) -> Any:
        """Text or plain JSON, with each mount's target spelt as the sandbox has it."""
        if isinstance(value, Mapping):
            return {name: self.located(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.located(each) for each in value]
        if not isinstance(value, str) or not self.places:
            return value
        # The longest first, since one target may lie inside another.
        any_target = "|".join(map(re.escape, sorted(self.places, key=len, reverse=True)))
        # The target /agent is in /agent/lib, but not in /agents or /my/agent.
        whole_path = rf"(?<![\w./-])({any_target})(?![\w.-])"
        return re.sub(whole_path, lambda found: self.places[found[0]], value)


@frozen
class HookRuns:
    """How often an attempt's hooks ran. An agent goes on without one that fails."""

    worked: int = 0
    failed: int = 0

    def with_one(self, *, worked: bool) -> HookRuns:
        """After one more run."""
        return HookRuns(self.worked + worked, self.failed + (not worked))
