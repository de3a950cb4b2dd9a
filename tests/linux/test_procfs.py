"""The readers of /proc, against what the process knows of itself."""

import ctypes
import mmap
import os
import signal
import subprocess
import sys

import psutil

from loaderscope.linux import identity, memory_maps, mounts, open_files, procfs


def test_a_name_with_brackets_and_spaces_shifts_no_field():
    source = "import signal; open('/proc/self/comm', 'w').write('a) Z (b'); signal.signal(10, print); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", source], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        stat = procfs.stat(child.pid)
        assert (stat.parent, stat.threads, stat.has_ended) == (os.getpid(), 1, False)
        assert procfs.status(child.pid).name == "a) Z (b"
        assert procfs.catches(child.pid, signal.SIGUSR1) and not procfs.catches(child.pid, signal.SIGUSR2)
        assert procfs.command(child.pid) == psutil.Process(child.pid).cmdline()
        assert child.pid in procfs.children(os.getpid())
        child.communicate(b"\n")
    assert (procfs.stat(child.pid), procfs.status(child.pid), identity.start_of(child.pid)) == (None, None, None)


def test_a_mapped_file_with_an_odd_name(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9 two.bin")
    path.write_bytes(bytes(2 * mmap.PAGESIZE))
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] = 1
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapped))
        (span,) = [span for span in memory_maps.spans() if span.path == str(path)]
        assert span[:3] == (address, 2 * mmap.PAGESIZE, "rw-s")
        assert memory_maps.page_entries(None, [address])[0] & memory_maps.PRESENT
        assert open_files.paths()[file.fileno()] == str(path)


def test_the_machine_is_named_as_stored_runs_name_it():
    with open("/proc/sys/kernel/random/boot_id") as boot:
        assert identity.this_machine() == f"{boot.read().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"


def test_shared_memory_is_in_memory():
    assert mounts.is_in_memory("/dev/shm/some/folder") and not mounts.is_in_memory("/proc/self")
