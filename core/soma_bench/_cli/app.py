"""Where the `soma-bench` program starts."""

from soma_bench._cli import interrupts


def main() -> None:
    """Run the command that `sys.argv` names, and exit."""
    interrupts.take_charge()
    # Slow to load, so Ctrl-C is likely to come in the middle of it.
    from soma_bench._cli.program import run

    run()
