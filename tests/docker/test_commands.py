"""Commands and tunnels, through the guest of one real container."""

import hashlib
import itertools
import random
import socket
import socketserver
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from soma_bench import Stop
from soma_bench_docker._channel import STOP_PROCESSES
from soma_bench_docker._guest import guest_argv
from support import eventually
from support.docker import opened, spec

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("run"), docker_pids=300) as sandboxes:
        yield sandboxes.start(spec())


@pytest.fixture
def box(running):
    yield running
    running.stop_processes()


def sh(box, script, **options):
    return box.run(["bash", "-c", script], **options)


def sleepers(box):
    return int(box.run(["pgrep", "-c", "-x", "sleep"]).stdout)


@pytest.mark.parametrize(
    ("argv", "code"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -TERM $$"], 143),
        (["no-such-program"], 127),
        (["true; true"], 127),
        (["/etc/passwd"], 126),
        (["echo", "a\0b"], 126),
        (["echo", "x" * 3_000_000], 126),
    ],
    ids=range(8),
)
def test_exit_codes_are_a_shells(box, argv, code):
    assert box.run(argv).exit_code == code


def test_arguments_variables_and_folder_arrive_as_given(box):
    odd = "a 'b' \"$c\"\né\udcff"
    script = 'printf "%s|" "$1" "$2" "$X" "$PWD"'
    done = box.run(["sh", "-c", script, "sh", odd, ""], env={"X": odd}, cwd="/etc")
    assert done.stdout == f"{odd}||{odd}|/etc|".encode(errors="surrogateescape")
    assert sh(box, 'echo "$PWD$X"').stdout == b"/repo\n"
    assert b"cannot enter /nowhere" in box.run(["true"], cwd="/nowhere").stderr


def test_half_a_surrogate_pair_is_replaced_and_spoils_no_other_byte(box):
    assert box.run(["printf", "%s", "\ud83d é\udcff"]).stdout == "? é".encode() + b"\xff"


def test_a_command_inherits_no_descriptor_and_no_ignored_signal(box):
    assert sh(box, "ls /proc/$$/fd; true").stdout.split() == [b"0", b"1", b"2"]
    assert box.run(["grep", "SigIgn", "/proc/self/status"]).stdout.split()[1] == b"0" * 16


def test_streams_are_apart_or_merged_in_order(box):
    script = "echo 1; echo 2 >&2; echo 3"
    apart = sh(box, script)
    assert (apart.stdout, apart.stderr) == (b"1\n3\n", b"2\n")
    assert sh(box, script, merge_output=True).stdout == b"1\n2\n3\n"


def test_many_commands_at_once_each_get_their_own_bytes_back(box):
    def echoed(size):
        data = random.Random(size).randbytes(size)
        return box.run(["cat"], stdin=data).stdout == data

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(echoed, [0, 1, 65536, 1 << 20, (1 << 20) + 1, 5_000_000] * 2))


def test_input_and_output_are_live(box):
    answered = threading.Event()

    def questions():
        yield b"one\n"
        assert answered.wait(30)
        yield b"two\n"

    heard = []
    box.run(["cat"], stdin=questions(), stdout=lambda chunk: (heard.append(chunk), answered.set()))
    assert heard == [b"one\n", b"two\n"]


def test_a_stalled_reader_holds_back_its_own_command_only(box):
    stalled, go_on, sizes = threading.Event(), threading.Event(), []

    def slow(chunk):
        stalled.set()
        go_on.wait(60)
        sizes.append(len(chunk))

    with ThreadPoolExecutor() as pool:
        flood = pool.submit(box.run, ["head", "-c", "60000000", "/dev/zero"], stdout=slow)
        stalled.wait(30)
        written = sh(box, "sleep 0.5; grep wchar /proc/$(pgrep -x head)/io").stdout.split()[1]
        go_on.set()
    assert int(written) < 2 << 20
    assert (flood.result().exit_code, sum(sizes)) == (0, 60_000_000)


def test_input_is_taken_no_faster_than_the_command_reads(box):
    counter = itertools.count()
    endless = (bytes(1 << 16) for _ in counter)
    assert sh(box, "head -c 10 | wc -c; sleep 0.3", stdin=endless).stdout == b"10\n"
    assert next(counter) < 32


@pytest.mark.parametrize("script", ["sleep 99 & sleep 99", "sleep 99 & yes"])
def test_a_timeout_kills_the_group_and_no_other(box, script):
    sh(box, "sleep 99 &")
    done = sh(box, script, timeout=0.3, stdout=len)
    assert (done.exit_code, done.timed_out) == (None, True)
    eventually(lambda: sleepers(box) == 1)


def test_a_stop_cuts_a_command_short(box):
    stop = Stop()
    done = sh(box, "echo started; sleep 99", stop=stop, stdout=lambda _: stop.set())
    assert (done.exit_code, done.timed_out) == (None, False)


def test_a_failing_sink_or_source_kills_the_command_and_is_raised(box):
    with pytest.raises(ZeroDivisionError):
        sh(box, "echo; sleep 99", stdout=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sh(box, "sleep 99", stdin=(bytes(1 // n) for n in (1, 0)))
    eventually(lambda: sleepers(box) == 0)


def test_a_background_child_neither_delays_the_end_nor_dies_of_it(box):
    script = "(until [ -e go ]; do sleep 0.02; done; seq 100000 && touch alive) & echo done"
    assert sh(box, script).stdout == b"done\n"
    box.write("go", b"")
    eventually(lambda: box.read("alive") is not None)


def test_stopping_processes_reaches_daemons_and_cures_a_full_process_table(box):
    sh(box, "setsid nohup sleep 99 >/dev/null 2>&1 &")
    fill = "$| = 1; while (defined(my $p = fork)) { $p or exec 'sleep', 99 } print 1; sleep 99"
    full = threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(box.run, ["perl", "-e", fill], stdout=lambda _: full.set())
        full.wait(60)
        refused = box.run(["true"])
        box.stop_processes()
    assert refused.exit_code == 126
    assert b"cannot start a process" in refused.stderr
    assert box.run(["ps", "-eo", "comm="]).stdout.split() == [b"soma-bench-gues", b"ps"]


@pytest.mark.parametrize(
    "accident",
    [
        "pkill -9 perl",
        "kill -9 1; kill -STOP 1; kill 1; kill -9 -1",
        "for fd in /proc/1/fd/*; do echo noise > $fd; done",
        "rm -rf /tmp/* /tmp/.[!.]*",
    ],
)
def test_the_guest_survives_a_careless_agent(box, accident):
    box.write(f"{box.scratch}/kept", b"yes")
    sh(box, accident)
    assert box.read(f"{box.scratch}/kept") == b"yes"


@pytest.fixture
def echo_port():
    class Echo(socketserver.BaseRequestHandler):
        def handle(self):
            while chunk := self.request.recv(1 << 16):
                self.request.sendall(chunk)
            self.request.sendall(b"bye")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


CLIENT = """
import concurrent.futures, hashlib, socket, sys
data = sys.stdin.buffer.read()
def exchange(_):
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as s:
        concurrent.futures.ThreadPoolExecutor().submit(lambda: (s.sendall(data), s.shutdown(1)))
        return hashlib.sha256(s.makefile("rb").read()).hexdigest()
print(*concurrent.futures.ThreadPoolExecutor(8).map(exchange, range(int(sys.argv[2]))))
"""


def through_tunnel(box, port, data, connections):
    inner = box.expose(port).rpartition(":")[2]
    done = box.run(["python3", "-c", CLIENT, inner, str(connections)], stdin=data, timeout=120)
    return done.stdout.decode().split()


@pytest.mark.parametrize(("size", "connections"), [(4_000_000, 4), (10, 300)])
def test_a_tunnel_carries_bytes_and_half_closes_both_ways(box, echo_port, size, connections):
    data = random.Random(0).randbytes(size)
    expected = [hashlib.sha256(data + b"bye").hexdigest()] * connections
    assert through_tunnel(box, echo_port, data, connections) == expected
    eventually(lambda: not any(t.name.startswith("tunnel") for t in threading.enumerate()))


def test_a_tunnel_to_a_closed_port_ends_the_connection(box):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        answers = through_tunnel(box, closed.getsockname()[1], b"hello", 1)
    assert answers == [hashlib.sha256(b"").hexdigest()]


def test_the_only_interface_is_loopback(box):
    assert sh(box, "ls -d /sys/class/net/*/").stdout == b"/sys/class/net/lo/\n"
    assert box.facts["network_isolated"] is True
    assert box.run(["getent", "hosts", "localhost"]).exit_code == 0


def test_the_guest_refuses_to_run_unless_it_is_process_1(box):
    """It stops processes with `kill -1`, so this is only ever tried inside the container."""
    sh(box, "sleep 99 &")
    eventually(lambda: sleepers(box) == 1)
    request = STOP_PROCESSES + struct.pack(">II", 1, 0)
    done = box.run(guest_argv("", 0), stdin=request, timeout=60)
    assert sleepers(box) == 1
    assert done.exit_code != 0 and b"process 1" in done.stderr
