"""`soma-bench plugins`."""

from soma_bench import Command, ExitCode, Registry, Settings, options, terminal
from soma_bench.terminal import columns


def _list(registry: Registry, settings: Settings) -> int:
    listing = {
        plural: [
            {"name": each.name, "plugin": catalog.plugin_of[each.name], "summary": each.summary}
            for each in catalog
        ]
        for plural, catalog in registry.catalogs.items()
    }
    if settings[options.JSON]:
        terminal.print_json({**listing, "broken": registry.broken})
        return ExitCode.OK
    rows = [["kind", "name", "plugin", "summary"]]
    for plural, catalog in registry.catalogs.items():
        for each in listing[plural]:
            rows.append(
                [catalog.kind, each["name"], each["plugin"], each["summary"].splitlines()[0]]
            )
    rows += [["BROKEN", "", name, why] for name, why in registry.broken.items()]
    print(columns(rows))
    return ExitCode.OK


COMMAND = Command(
    "plugins", "List what the installed plugins offer.", _list, [options.JSON], order=90
)
