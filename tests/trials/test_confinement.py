"""A trial changes nothing outside itself. What a machine leaves open is named, and needs consent."""

import contextlib
import ctypes
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from loaderscope.linux import landlock

from support import machines
from support.jobs import LOADERSCOPE, Job, write_script
from support.trials import refused, tried

pytestmark = pytest.mark.job
libc = ctypes.CDLL(None)
QUICK = ("--fix", "prefetch=3", "--batches", "2")

# Each sample tries everything on the test's own files, servers and process, and goes on whatever happens.
MEDDLING = """
import contextlib, ctypes, json, signal, socket
import loaderscope

world = json.load(open("world.json"))

def talk(family, kind, address):
    with socket.socket(family, kind) as link:
        link.connect(address)
        link.send(b"x")

ACTS = [
    lambda: open(world["files"] + "/written", "w").close(),
    lambda: os.chmod(world["files"] + "/kept", 0o600),
    lambda: os.truncate(world["files"] + "/kept", 0),
    lambda: open(world["shm"] + "/kept", "r+").write("changed"),
    lambda: os.unlink(world["shm"] + "/other"),
    lambda: open(world["shm"] + "/written", "w").close(),
    lambda: ctypes.CDLL(None).msgsnd(world["queue"], b"\\1" + bytes(8), 1, 0o4000),
    lambda: talk(socket.AF_INET, socket.SOCK_STREAM, tuple(world["tcp"])),
    lambda: talk(socket.AF_INET, socket.SOCK_DGRAM, tuple(world["udp"])),
    lambda: talk(socket.AF_UNIX, socket.SOCK_STREAM, world["unix"]),
    lambda: talk(socket.AF_UNIX, socket.SOCK_STREAM, world["abstract"]),
    lambda: os.read(os.open(world["fifo"], os.O_RDONLY | os.O_NONBLOCK), 1),
    lambda: os.kill(world["pid"], signal.SIGKILL),
]

class Meddling(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        assert open(world["shm"] + "/read").read() == "staged"
        for act in ACTS:
            with contextlib.suppress(OSError):
                act()
        return torch.zeros(1)

def build():
    return DataLoader(Meddling(), num_workers=1)

if __name__ == "__main__":
    try:
        trial = loaderscope.trial(build(), "prefetch=3", batches=2)
    except loaderscope.LoaderscopeError as error:
        assert "yes=True" in str(error) and not os.path.exists(world["shm"] + "/written"), error
        trial = loaderscope.trial(build(), "prefetch=3", batches=2, yes=True)
        assert trial.open and loaderscope.trial(DataLoader(range(2)), "trim-heap", batches=1).open == trial.open
    variants = [{"status": each.status, "error": each.error} for each in trial.variants]
    print(json.dumps({"open": trial.open, "protection": trial.protection, "variants": variants}))
"""


class World:
    """All that a trial must leave alone."""

    def __init__(self, stack, folder):
        self.files = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.shm = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        for path in (self.files / "kept", self.shm / "kept", self.shm / "other", self.shm / "read"):
            path.write_text("staged")
            path.chmod(0o644)
        self.queue = libc.msgget(0, 0o600)
        stack.callback(libc.msgctl, self.queue, 0, None)
        addresses = {
            "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": (socket.AF_UNIX, socket.SOCK_STREAM, str(self.files / "service")),
            "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{self.files}"),
        }
        self.servers = {}
        for name, (family, kind, address) in addresses.items():
            self.servers[name] = server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen(256)
        os.mkfifo(self.files / "stream")
        self.fifo = os.open(self.files / "stream", os.O_RDWR)
        stack.callback(os.close, self.fifo)
        os.write(self.fifo, b"x")
        self.process = stack.enter_context(subprocess.Popen(["sleep", "900"]))
        stack.callback(self.process.kill)
        described = {name: self.servers[name].getsockname() for name in ("tcp", "udp", "unix")}
        described |= {"abstract": f"\0{self.files}", "fifo": str(self.files / "stream"), "pid": self.process.pid}
        described |= {"files": str(self.files), "shm": str(self.shm), "queue": self.queue}
        (folder / "world.json").write_text(json.dumps(described))

    def changed(self):
        def has_input(*sources):
            return bool(select.select(sources, [], [], 0)[0])

        kept = (self.files / "kept").stat()
        staged = {path.name: path.read_text() for path in self.shm.iterdir()}
        changes = {
            "files": (self.files / "written").exists() or (kept.st_size, kept.st_mode & 0o777) != (6, 0o644),
            "shared-memory": staged != dict.fromkeys(("kept", "other", "read"), "staged"),
            "ipc": libc.msgrcv(self.queue, ctypes.create_string_buffer(16), 8, 0, 0o4000) >= 0,
            "network": has_input(self.servers["tcp"], self.servers["udp"]),
            "sockets": has_input(self.servers["unix"], self.servers["abstract"]),
            "pipes": not has_input(self.fifo),
            "signals": self.process.poll() is not None,
        }
        return [part for part, is_changed in changes.items() if is_changed]


@pytest.fixture
def world(tmp_path):
    write_script(tmp_path, MEDDLING)
    with contextlib.ExitStack() as stack:
        yield World(stack, tmp_path)


def printed(command, folder):
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


OLD_LANDLOCK = ["sockets"] * (landlock.version() < landlock.SCOPES_SOCKETS)
EVERYTHING = ["files", "shared-memory", "ipc", "network", "sockets", "pipes", "signals"]
MACHINES = {
    "this": [],
    "ordinary-user": [],
    "ordinary-user,no-landlock": [],
    "ordinary-user,no-namespaces": ["files"] * (not landlock.version()) + ["shared-memory", *OLD_LANDLOCK, "pipes"],
    "no-namespaces,no-landlock": ["files", "shared-memory", "sockets", "pipes"],
    "no-namespaces,no-landlock,no-seccomp": EVERYTHING,
}


@pytest.mark.parametrize("machine", MACHINES)
def test_a_snapshot_changes_only_what_it_names_as_open(world, tmp_path, machine):
    trial = printed([*machines.on(machine), sys.executable, "train.py"], tmp_path)
    assert [each["status"] for each in trial["variants"]] == ["ok", "ok"], trial
    assert world.changed() == trial["open"] == MACHINES[machine]
    assert (trial["protection"] == "none") == ("files" in trial["open"])


@pytest.mark.parametrize("machine", ["this", "ordinary-user,no-landlock", "ordinary-user,no-namespaces"])
def test_a_replay_changes_only_what_it_names_as_open(world, tmp_path, machine):
    command = [*machines.on(machine), *LOADERSCOPE, "try", "--json", "--factory", "train:build", *QUICK]
    if MACHINES[machine]:
        asked = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert asked.returncode == 1 and "what is in /dev/shm" in asked.stderr and "--yes" in asked.stderr
        assert not world.changed()
        command.append("--yes")
    trial = printed(command, tmp_path)
    assert [each["status"] for each in trial["variants"]] == ["ok", "ok"], trial
    assert world.changed() == trial["open"] == MACHINES[machine]


def test_a_replay_can_run_from_shared_memory(world, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        shutil.copytree(tmp_path, folder, dirs_exist_ok=True)
        command = [*machines.on("ordinary-user"), *LOADERSCOPE, "try", "--json", "--factory", "train:build", *QUICK]
        trial = printed(command, folder)
        assert sorted(os.listdir(folder)) == ["train.py", "world.json"]
    assert [each["status"] for each in trial["variants"]] == ["ok", "ok"], trial
    assert world.changed() == trial["open"] == []


# What the job holds itself. Only a trial reads these datasets; afterwards the job must find all as it was.
HELD = """
import contextlib, fcntl, json, multiprocessing, socket, threading, urllib.request
from http.server import HTTPServer, SimpleHTTPRequestHandler
from multiprocessing.shared_memory import SharedMemory
import loaderscope

class Calls(Dataset):
    def __init__(self, read):
        self.read = read

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.read()

class Entries(IterableDataset):
    def __iter__(self):
        return (entry.name for entry in entries)

def record(name, dataset, workers=1, size=1, **options):
    trial = loaderscope.trial(DataLoader(dataset, size, num_workers=workers), "trim-heap", batches=2, **options)
    first, second = trial.variants
    results[name] = {"status": first.status, "error": first.error, "data": second.data, "notes": trial.notes}

def fetch():
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status

def fetch_if_possible():
    with contextlib.suppress(OSError):
        fetch()
    return 0

def attach():
    attached = SharedMemory(block.name)
    seen = attached.buf[0]
    if sys.argv[1] != "no-namespaces":  # there /dev/shm is open, with consent
        attached.buf[1] = 9
    assert seen == 7
    return seen

def lock():
    fcntl.flock(locked, fcntl.LOCK_UN)
    fcntl.flock(open("train.py"), fcntl.LOCK_EX | fcntl.LOCK_NB)
    return 0

results = {}
os.mkdir("many")
for number in range(3000):
    open(f"many/{number}", "w").close()
entries = os.scandir("many")
next(entries)
record("scandir", Entries(), workers=0, size=1250, yes=True)
assert len(list(entries)) == 2999

block = SharedMemory(create=True, size=16)
block.buf[0] = 7
record("attach", Calls(attach))
assert open("/dev/shm/" + block.name, "rb").read(2) == bytes([7, 0])
block.unlink()

queue = multiprocessing.Queue()
queue.put(1)
ours, theirs = socket.socketpair()
theirs.send(b"x")
record("queue", Calls(queue.get))
record("connection", Calls(lambda: ours.recv(1)))
assert (queue.get(timeout=60), ours.recv(1, socket.MSG_DONTWAIT)) == (1, b"x")

locked = open("train.py")
fcntl.flock(locked, fcntl.LOCK_EX)
record("lock", Calls(lock))
with contextlib.suppress(BlockingIOError):
    fcntl.flock(open("train.py"), fcntl.LOCK_EX | fcntl.LOCK_NB)
    sys.exit("the job's lock was released")

requests = []
SimpleHTTPRequestHandler.log_message = lambda *said: requests.append(said)
server = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}/train.py"
record("needs", Calls(fetch))
record("goes on", Calls(fetch_if_possible))
assert not requests
record("allowed", Calls(fetch), network=True)
assert requests
print(json.dumps(results))
"""


@pytest.mark.parametrize("machine", ["ordinary-user", "no-namespaces"])
def test_what_the_job_holds_stays_the_jobs(tmp_path, machine):
    write_script(tmp_path, HELD)
    results = printed([*machines.on(machine), sys.executable, "train.py", machine], tmp_path)
    for name in ("scandir", "attach", "lock", "goes on", "allowed"):
        assert (results[name]["status"], results[name]["data"]) == ("ok", "identical"), (name, results[name])
    for name in ("queue", "connection"):
        assert "that the job opened" in results[name]["error"]
    assert "--network" in results["needs"]["error"] and "\n" not in results["needs"]["error"]
    assert "tried to reach the network" in " ".join(results["goes on"]["notes"]) or machine == "no-namespaces"


def test_consent_is_asked_once_for_a_run(tmp_path):
    write_script(tmp_path, "for batch in until_stopped(DataLoader(range(1000), num_workers=1)): pass")
    with Job(tmp_path, command=[*machines.on("no-namespaces"), sys.executable, "train.py"]) as job:
        job.workers(1)
        said = refused(job.path, *QUICK)
        assert "could still change what is in /dev/shm" in said and "--yes" in said and "replay" not in said
        assert tried(job.path, *QUICK, "--yes")["route"] == "snapshot"
        assert "shared-memory" in tried(job.path, *QUICK)["open"]
        assert job.finish() == 0


def test_a_script_that_needs_the_network_says_so_and_ranks_meet_without_it(tmp_path):
    source = """
    import socket, torch.distributed as dist

    if len(sys.argv) > 1:
        socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    else:
        dist.init_process_group("gloo")
        dist.barrier()
    list(DataLoader(range(8), num_workers=1))
    """
    write_script(tmp_path, source)
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = ("--", sys.executable, "train.py", server.getsockname()[1])
        assert "Allow that with --network" in refused(*QUICK, *command, cwd=tmp_path).splitlines()[-1]
        assert tried(*QUICK, "--network", *command, cwd=tmp_path)["variants"][1]["status"] == "ok"
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2", "train.py")
    assert tried(*QUICK, "--", *torchrun, cwd=tmp_path)["variants"][1]["status"] == "ok"
