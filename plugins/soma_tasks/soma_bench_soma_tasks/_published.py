"""Where a row's images are published. The competition's rows name a repository that is private."""

import re

from soma_bench import Settings, UsageError
from soma_bench_soma_tasks._options import COMPETITION_REPOSITORY, DIND_REPOSITORY

_COMPETITION_DATASET = "soma114/soma-competition-dataset"
_COMPETITION_IMAGE = re.compile(r"(docker\.io/)?(dendritex?hq/|[\w-]+/soma-is-tasks[:@])")


def published_in(image: str | None, benchmark: str | None, settings: Settings) -> str | None:
    """The user's repository, else the competition's for its own rows.

    Other rows get none, or one with a competition task's id would be graded by that task's tests.
    """
    if chosen := settings[DIND_REPOSITORY]:
        if not re.fullmatch(r"([\w.:-]+/)*[\w.-]+", chosen, re.ASCII):
            raise UsageError(
                f"{settings.origin(DIND_REPOSITORY)} is {chosen!r}; use a repository without a "
                f"tag, such as {COMPETITION_REPOSITORY}."
            )
        return chosen
    if benchmark == _COMPETITION_DATASET or _COMPETITION_IMAGE.match(image or ""):
        return COMPETITION_REPOSITORY
    return None
