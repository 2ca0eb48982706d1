"""A miner's fault, with the name of the rule that it broke."""

from soma_bench import MinerError


class MinerFault(MinerError):
    """`rule` is the name under which `miner check` reports it, such as `pairing`."""

    def __init__(
        self, rule: str, cause: str, index: int | None = None, message: object = None
    ) -> None:
        super().__init__(rule, cause, index, message)
        self.rule = rule
        self.cause = cause
        """Continues "The miner ..."."""
        self.index = index
        self.message = message
        """The message at fault, if there is one; `index` is its place in the request."""

    @property
    def traceback(self) -> str | None:
        """What follows the cause's first line, such as where the miner raised or hung."""
        return self.cause.partition("\n")[2] or None

    def __str__(self) -> str:
        return f"The miner {self.cause}"
