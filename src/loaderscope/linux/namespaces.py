"""A view of its own for a process with one thread: read-only files, a private /dev/shm and IPC, and no network."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from loaderscope.linux import open_files
from loaderscope.linux.mounts import mounts

SHARED_MEMORY = "/dev/shm"

_NEW_MOUNTS = 0x00020000
_NEW_HOST_NAME = 0x04000000
_NEW_IPC = 0x08000000
_NEW_USER = 0x10000000
_NEW_NETWORK = 0x40000000
_READ_ONLY = 1
_REMOUNT = 1 << 5
_BIND = 1 << 12
_RECURSIVE = 1 << 14
_RECEIVE_ONLY = 1 << 19
_LOCKED_OPTIONS = {"nosuid": 2, "nodev": 4, "noexec": 8}
_SET_INTERFACE_FLAGS = 0x8914
_UP = 1
_CAPABILITIES_VERSION = 0x20080522
_READ_AND_WRITE_ANY_FILE = 0b110
_TRANSIENT = ("torch_", "sem.", "loaderscope-spool-")

_libc = ctypes.CDLL(None, use_errno=True)


def enter() -> None:
    """Raises OSError where namespaces are forbidden."""
    user = os.geteuid()
    group = os.getegid()
    # Root goes without a user namespace, in which it could not read other users' files.
    if _libc.unshare(_NEW_MOUNTS | _NEW_IPC):
        _check(_libc.unshare(_NEW_USER | _NEW_MOUNTS | _NEW_IPC))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", "/", _RECURSIVE | _RECEIVE_ONLY)


def leave_network() -> None:
    """A loopback of its own remains, on which a replay's ranks find each other, also by the host's name."""
    _check(_libc.unshare(_NEW_NETWORK | _NEW_HOST_NAME))
    socket.sethostname("localhost")
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def make_read_only(writable: Sequence[str]) -> None:
    """All but these and /proc, in which CUDA names its threads."""
    for path in filter(os.path.exists, [*writable, "/proc/sys"]):
        _mount(path, path, _BIND | _RECURSIVE)
    for point, options in {mount.point: mount.options for mount in mounts()}.items():
        if point == "/proc" or "ro" in options or any(Path(point).is_relative_to(path) for path in writable):
            continue
        locked = sum(flag for option, flag in _LOCKED_OPTIONS.items() if option in options)
        try:
            _mount("none", point, _REMOUNT | _BIND | _READ_ONLY | locked)
        except OSError as error:
            # One that lies under another mount, or in a closed folder, cannot be reached by its path either.
            if error.errno not in (errno.EACCES, errno.ENOENT, errno.EINVAL):
                raise


def own_shared_memory(place: str, most_bytes: int, writable: Sequence[str]) -> None:
    """What is in /dev/shm can still be read. Changes go to memory mounted at `place`, and end with the namespace."""
    _mount("tmpfs", place, kind="tmpfs", options=f"size={max(most_bytes, 1)}")
    for layer in ("upper", "work"):
        os.mkdir(os.path.join(place, layer))
    shown = [os.path.relpath(path, SHARED_MEMORY) for path in writable if Path(path).is_relative_to(SHARED_MEMORY)]
    with _held(SHARED_MEMORY) as real, _held(place) as layers:
        options = f"lowerdir={real},upperdir={layers}/upper,workdir={layers}/work,userxattr"
        try:
            _mount("overlay", SHARED_MEMORY, kind="overlay", options=options)
        except OSError:  # before Linux 5.11, or with mounts below it: its files are shown read-only instead
            shown = [*(name for name in os.listdir(real) if not name.startswith(_TRANSIENT)), *shown]
            _mount(f"{layers}/upper", SHARED_MEMORY, _BIND)
        for name in shown:
            with contextlib.suppress(FileNotFoundError):
                _show(f"{real}/{name}", Path(SHARED_MEMORY, name))


def _show(source: str, point: Path) -> None:
    if os.path.isdir(source):
        point.mkdir(exist_ok=True)
    elif not point.exists():
        point.touch()
    _mount(source, str(point), _BIND | _RECURSIVE)


def hide(paths: Sequence[str], blank: str) -> None:
    """Cover each with a socket that nobody listens on, made at `blank`. Opening it fails, as does connecting."""
    with contextlib.suppress(FileExistsError):
        os.mknod(blank, stat.S_IFSOCK | 0o600)
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            _mount(blank, path, _BIND)


def drop_privileges() -> None:
    """The namespace gave this process powers that the job never had. Root keeps only its reach into files."""
    kept = _READ_AND_WRITE_ANY_FILE if os.geteuid() == 0 else 0
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
    _libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


@contextlib.contextmanager
def _held(path: str) -> Iterator[str]:
    """A name for the folder that still leads to it once it is covered."""
    descriptor = os.open(path, os.O_PATH)
    try:
        yield open_files.link_to(descriptor)
    finally:
        os.close(descriptor)


def _mount(source: str, point: str, flags: int = 0, *, kind: str = "", options: str = "") -> None:
    texts = map(os.fsencode, (source, point, kind))
    _check(_libc.mount(*texts, ctypes.c_ulong(flags), os.fsencode(options)))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
