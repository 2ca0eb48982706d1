import pytest

from support.patches import local_sandboxes


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with local_sandboxes(tmp_path_factory.mktemp("run")) as start:
        yield start
