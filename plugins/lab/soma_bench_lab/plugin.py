"""The hooks: the `miner` commands. Each loads its module only when it is run."""

from collections.abc import Iterable

from attrs import evolve

from soma_bench import Command, Registry, Settings, hookimpl
from soma_bench import options as core
from soma_bench_lab import _options

_GROUP = "Writing a miner"
_REPLAY_EXAMPLES = {
    "Compare two miners on the bundled samples.": "soma-bench miner replay lean mask",
    "Try three values of a constant in your miner, on a run of yours.": (
        "soma-bench miner replay my_miner.py --from my-run --set HEAD_LINES=10,30,100"
    ),
}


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
        Command(
            "miner new",
            "Write a starter miner.",
            _new,
            (_options.NEW_FILE,),
            group=_GROUP,
            order=41,
        ),
        Command(
            "miner profile",
            "Show where the tokens of recorded runs go. It also shows the most that a miner "
            "could save.",
            _profile,
            (*reading, _options.TOKENIZER, core.PROTECT, picture, core.JSON),
            group=_GROUP,
            order=42,
        ),
        Command(
            "miner check",
            "Check that a miner works and follows the rules. The rules are those of the SOMA "
            "network's competition.",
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
            group=_GROUP,
            order=44,
        ),
        Command(
            "miner replay",
            "Estimate what miners would save on recorded runs. The estimate includes their "
            "effect on the prompt cache.",
            _replay,
            (_options.MINERS, *reading, *sweeping, *pricing, *outputs, *mining, *buying),
            uses=("compressor",),
            group=_GROUP,
            order=43,
            examples=_REPLAY_EXAMPLES,
        ),
        Command(
            "miner export",
            "Write a miner as one file, ready to submit. It may be one variant of the miner, as "
            "--set makes them.",
            _export,
            (_options.FILE, _options.EXPORTED, *choosing),
            uses=("compressor",),
            group=_GROUP,
            order=45,
        ),
        Command(
            "miner serve",
            "Serve a miner over HTTP on this machine. The routes are POST /transform and GET "
            "/health.",
            _serve,
            (_options.FILE, _options.PORT, *choosing, *showing),
            uses=("compressor",),
            group=_GROUP,
            order=46,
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
