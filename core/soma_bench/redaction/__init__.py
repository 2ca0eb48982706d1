"""Knowing a run's secrets by their values, and keeping them out of all that is stored or shown."""

from soma_bench.redaction._redactor import MARK, Redactor, fingerprint, passed_values
from soma_bench.redaction._secrets import is_secret

__all__ = ["MARK", "Redactor", "fingerprint", "is_secret", "passed_values"]
