"""The hooks: the `miner` commands. Each loads its module only when it is run."""

from collections.abc import Iterable

from attrs import evolve

from soma_bench import Command, Registry, Settings, hookimpl
from soma_bench import options as core
from soma_bench_lab import _options


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """`miner new`, `profile`, `check`, `replay`, `export` and `serve`."""
    reading = (_options.FROM, _options.ARM)
    sweeping = (_options.MAX_CUT, _options.HOLD_OUT, _options.JOBS)
    pricing = (_options.TOKENIZER, core.MODEL, core.PRICES)
    outputs = (_options.HTML, _options.KEEP, core.JSON)
    picture = evolve(_options.HTML, help="Write a page with a picture of where the tokens go.")
    choosing = (core.SET, core.COMPRESSOR, core.MINER_ENV)
    showing = (core.PROTECT, core.MINER_VIEW)
    mining = (*choosing, *showing, core.ON_MINER_ERROR, core.SERVICES)
    endpoint = (core.BASE_URL, core.API_KEY, core.KEYLESS, core.HEADER)
    buying: core.Group = (core.MAX_COST, *endpoint, *core.FOR_MINER_MODEL)
    return [
        Command("miner new", "Write a starter miner.", _new, (_options.NEW_FILE,)),
        Command(
            "miner profile",
            "Show where the tokens of recorded runs go, and the most that a miner could save.",
            _profile,
            (*reading, _options.TOKENIZER, core.PROTECT, picture, core.JSON),
        ),
        Command(
            "miner check",
            "Check a miner against the contract and the competition's rules.",
            _check,
            (
                _options.CHECKED,
                *reading,
                core.JSON,
                *showing,
                core.SERVICES,
                *choosing,
            ),
            uses=("compressor",),
        ),
        Command(
            "miner replay",
            "Estimate what miners would save on recorded runs, after cache effects.",
            _replay,
            (_options.MINERS, *reading, *sweeping, *pricing, *outputs, *mining, *buying),
            uses=("compressor",),
        ),
        Command(
            "miner export",
            "Write a miner, or one variant of it, as the one file to submit.",
            _export,
            (_options.FILE, _options.EXPORTED, *choosing),
            uses=("compressor",),
        ),
        Command(
            "miner serve",
            "Offer a miner as POST /transform and GET /health, on loopback.",
            _serve,
            (_options.FILE, _options.PORT, *choosing, *showing),
            uses=("compressor",),
        ),
    ]


def _new(registry: Registry, settings: Settings) -> int:
    from soma_bench_lab._new import write_starter

    return write_starter(settings)


def _profile(registry: Registry, settings: Settings) -> int:
    from soma_bench_lab._profile.command import profile

    return profile(settings)


def _check(registry: Registry, settings: Settings) -> int:
    from soma_bench_lab._check.command import check

    return check(registry, settings)


def _replay(registry: Registry, settings: Settings) -> int:
    from soma_bench_lab._replay.command import replay

    return replay(registry, settings)


def _export(registry: Registry, settings: Settings) -> int:
    from soma_bench_lab._export import export

    return export(registry, settings)


def _serve(registry: Registry, settings: Settings) -> int:
    from soma_bench_lab._serve.command import serve

    return serve(registry, settings)
