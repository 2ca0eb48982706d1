import json
import re
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from support import BASE_IMAGE, SHARED, SOMA_BENCH, clean_env, forked, has_image, need

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=300)
settings.load_profile("seeded")

OUR_FRAME = re.compile(r'File "[^"]*/soma_bench\w*/[^"]*", line \d+')
SLOWEST_FOLDERS = ("openclaw", "ray", "product", "classic", "swebench", "run_tests", "task_dirs")
STANDIN_IMAGE = "swebench/sweb.eval.x86_64.pallets_1776_flask-5014:latest"

NEEDS_DATA = "needs benchmark data that is not in this repository, in ../shared/data"


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="also run the slow tests, and those that need Docker"
    )


def pytest_configure(config):
    if config.getoption("--full"):
        settings.load_profile("thorough")
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full"):
        # The longest files go first, or one worker would be left alone with them at the end.
        items.sort(key=lambda item: item.path.parent.name not in SLOWEST_FOLDERS)
        return
    config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
    items[:] = filter(is_quick, items)


def is_quick(item):
    return not {mark.name for mark in item.iter_markers()} & {"full", "docker", "standins"}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    marks = {mark.name for mark in item.iter_markers()}
    if marks & {"shared", "standins"}:
        need((SHARED / "data").is_dir(), NEEDS_DATA)
    if marks & {"docker", "standins"}:
        need(has_image(BASE_IMAGE), f"needs a Docker engine with the image {BASE_IMAGE}")
    if "standins" in marks:
        need(has_image(STANDIN_IMAGE), "needs the stand-in SWE-bench images")


@pytest.fixture(scope="session")
def shared():
    need((SHARED / "data").is_dir(), NEEDS_DATA)
    return SHARED


class Ran(subprocess.CompletedProcess):
    def json(self):
        return json.loads(self.stdout)


def run_in_a_new_python(argv, **options):
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", **options
    )


@pytest.fixture
def cli(tmp_path, request):
    """Runs the installed command in the test's folder. No run may end in a traceback of ours."""
    may_fork = not request.node.get_closest_marker("new_python")

    def run(*args, env=None, cwd=None, timeout=800):
        argv, env = [SOMA_BENCH, *map(str, args)], clean_env(env)
        start = forked.run if may_fork and forked.can_run(env) else run_in_a_new_python
        done = start(argv, cwd=cwd or tmp_path, env=env, timeout=timeout)
        print(done.stdout[-4000:], done.stderr[-4000:], sep="\n")
        # A miner's own traceback is shown on purpose, so look for a frame in one of our packages.
        assert not OUR_FRAME.search(done.stderr)
        return Ran(done.args, done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="module")
def browser():
    """One for each file of tests: while it is open, its thread can run no other event loop."""
    from support.pages import chromium

    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a report offline. No page may raise, or load anything but files."""
    errors, loaded, pages = [], [], []

    def open_page(path, fragment="", **options):
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: loaded.append(request.url))
        page.goto(path.as_uri() + fragment)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        assert page.evaluate("[window.ran, document.querySelectorAll('img, b').length]") == [
            None,
            0,
        ]
        page.close()
    assert not errors
    assert all(url.startswith("file:") for url in loaded)
