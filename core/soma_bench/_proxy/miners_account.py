"""The second account of an attempt, for its compressor's calls to `--miner-model`."""

from __future__ import annotations

from attrs import evolve, frozen

from soma_bench import options
from soma_bench._model.findings import Failure
from soma_bench._model.settings import Settings
from soma_bench._model.stop import Stop
from soma_bench._model.tasks import AttemptKey
from soma_bench._model.usage import Usage
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy.account import Account
from soma_bench._proxy.outcome import HOPELESS, OUTAGES, ProviderFault
from soma_bench._proxy.upstream import Upstream
from soma_bench.prices import Pricing


def miners_pricing_of(settings: Settings, upstream: Upstream) -> Pricing:
    """The user's prices for `Upstream.for_miner`, or else the list prices at that endpoint."""
    return Pricing(upstream.model, upstream.base_url, Pricing.of_miner(settings).rates)


class MinersAccount(Account):
    """It has its own price and recording, and the attempt's budgets, but for `--max-calls`.

    Whatever stops it stops the attempt, so a miner cannot go on as if it had been answered.
    """

    is_miners = True

    def __init__(self, attempt: Account) -> None:
        upstream = Upstream.for_miner(attempt.settings)
        assert upstream
        pricing = miners_pricing_of(attempt.settings, upstream)
        super().__init__(
            key=attempt.key,
            settings=attempt.settings,
            pricing=pricing if pricing.known else None,
            ledger=_AttemptsLedger(attempt),
            folder=attempt.folder,
            stop=Stop(),
        )
        self.upstream = upstream
        self.lost_time = attempt.lost_time
        self._attempt = attempt

    def halted(self) -> Failure | None:
        """Why the attempt has been stopped, if it has."""
        return self._attempt.halted()

    def admit(self) -> Failure | None:
        """Open a call's account, or say why the attempt may make no more."""
        return self._attempt.admit_service()

    def halt(self, reason: Failure | ProviderFault) -> None:
        """Stop the attempt, in words that say whose model failed."""
        if isinstance(reason, Failure):
            self._attempt.halt(reason)
        elif reason.error.meaning in HOPELESS:
            self._attempt.halt(evolve(self.failure_of(reason.error), fatal=True))
        else:
            self._attempt.halt(evolve(reason, error=self._explained(reason.error)))

    def failure_of(self, error: ProviderError) -> Failure:
        """For an error that is no fault of the miner."""
        error = self._explained(error)
        message = f"{error.message}\n{error.remedy}".strip()
        may_pass = error.meaning in OUTAGES
        return Failure("infrastructure", "run", message, retryable=may_pass, by_provider=True)

    def _explained(self, error: ProviderError) -> ProviderError:
        model, has_own_url = options.MINER_MODEL.flag, self.settings[options.MINER_BASE_URL]
        url = options.MINER_BASE_URL.flag if has_own_url else options.BASE_URL.flag
        key = options.MINER_API_KEY.env[0] if has_own_url else "the API key"
        remedies = {
            Meaning.BAD_KEY: f"Check {key}.",
            Meaning.NO_CREDIT: "Add credit to the account.",
            Meaning.NO_MODEL: f"Check {model} and {url}.",
            Meaning.REFUSAL: f"Check {model}, and the miner's request.",
            Meaning.UNREACHABLE: f"Check {url}.",
        }
        return evolve(
            error,
            message=f"A call to {model} {self.upstream.model} failed. {error.message}",
            remedy=remedies.get(error.meaning, error.remedy),
        )


@frozen
class _AttemptsLedger:
    """Passes each entry on to the run's ledger through the attempt's own account."""

    attempt: Account

    def admit(self, key: AttemptKey) -> bool:
        return self.attempt.admit_service() is None

    def charge(self, key: AttemptKey, usage: Usage) -> None:
        self.attempt.charge_service(usage, tokens=usage.known_tokens + usage.estimated_tokens)

    def pin(self, key: AttemptKey, host: str | None) -> str | None:
        return None
