"""`soma-bench doctor`.

`machine` has the checks that call no model. With `--call`, `trial` holds the short conversation of
`prompts` through the run's own proxy, within an `allowance`, and `replies` and `figures`
judge what came of it.
"""

from __future__ import annotations

from soma_bench import Command, ExitCode, Option, Registry, Settings, options, terminal
from soma_bench._builtin.doctor.finding import Status
from soma_bench._builtin.doctor.machine import check_machine

CALL = Option[bool](
    "call",
    bool,
    False,
    "Also make a few small paid calls, to check tools, streams, usage, caching and prices for "
    "the agent of --backend. It first prints the most that they may cost.",
)


def _doctor(registry: Registry, settings: Settings) -> int:
    from soma_bench._run.presets import preset_of
    from soma_bench.redaction import Redactor

    if preset := preset_of(registry, settings):
        settings = settings.replace(**preset.settings)
    backend = registry.backends.chosen(settings) if settings[options.BACKEND] else None
    findings = check_machine(registry, settings, will_call=settings[CALL])
    if settings[CALL]:
        from soma_bench._builtin.doctor.endpoint import check_endpoint

        has_model = any(each.check == "model" and each.status is Status.OK for each in findings)
        findings += check_endpoint(registry, settings, backend, has_model=has_model)

    redact = Redactor.of(registry, settings).text
    findings = [each.on_one_line(redact) for each in findings]
    if settings[options.JSON]:
        terminal.print_json([each.to_json() for each in findings])
    else:
        print(terminal.columns([row for each in findings for row in each.rows()]))
    return ExitCode.INCOMPLETE if any(each.fails for each in findings) else ExitCode.OK


COMMAND = Command(
    "doctor",
    "Check that this machine is ready for a real run. It calls no model unless you give --call.",
    _doctor,
    [CALL, options.BACKEND, options.PRESET, options.SANDBOX, *options.FOR_MODEL, options.JSON],
    uses=("sandbox", "backend"),
    group="Main commands",
    order=20,
    examples={"Also try your model's endpoint.": "soma-bench doctor --call"},
)
