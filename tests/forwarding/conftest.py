import pytest

from soma_bench_miner import is_available
from support import need


@pytest.fixture(autouse=True, scope="session")
def needs_landlock():
    need(is_available(), "needs Landlock and libseccomp")
