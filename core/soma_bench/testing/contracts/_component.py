"""What holds for every kind of component."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import pytest

from soma_bench import Registry


class ComponentContract:
    """The base of every suite."""

    kind: ClassVar[str]
    """Such as `backend` or `executor`. The other suites set it themselves."""
    name: ClassVar[str]
    """The component to test."""
    plugin: ClassVar[object] = None
    """The module or object with its hooks, if it is not installed."""
    options: ClassVar[Mapping[str, Any]] = {}
    """Options to run with, by name. The sandbox is `local` unless they say otherwise."""
    patience: ClassVar[float] = 30.0
    """Seconds to wait for what should happen at once."""

    @pytest.fixture(scope="class")
    @classmethod
    def flags(cls) -> Mapping[str, Any]:
        """Override this in place of `options` if they need other fixtures."""
        return cls.options

    @pytest.fixture(scope="class")
    @classmethod
    def registry(cls) -> Registry:
        """The installed plugins, with the one under test."""
        registry = Registry.discover()
        if cls.plugin is not None:
            registry.register(cls.plugin, "under-test")
        return registry

    @pytest.fixture(scope="class")
    @classmethod
    def component(cls, registry: Registry) -> Any:
        """The object under test."""
        (catalog,) = [each for each in registry.catalogs.values() if each.kind == cls.kind]
        return catalog[cls.name]

    def test_the_summary_is_one_line(self, component: Any) -> None:
        assert len(component.summary.strip().splitlines()) == 1

    def test_options_have_help(self, component: Any) -> None:
        for option in component.options:
            assert option.help.strip(), f"{option.flag} has no help"


def assert_plain_json(value: Mapping[str, Any]) -> None:
    """Fail unless it could be stored as strict JSON."""
    try:
        json.dumps(dict(value), allow_nan=False)
    except (TypeError, ValueError) as error:
        pytest.fail(f"{value!r} is not plain JSON: {error}")


def happens(condition: Callable[[], object], seconds: float) -> bool:
    """Whether the condition comes true within that time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
