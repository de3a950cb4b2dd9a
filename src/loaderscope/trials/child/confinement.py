"""Having the kernel keep this process, and all that it starts, from changing anything outside the trial.

Three means overlap, since each is missing somewhere: namespaces, Landlock and a seccomp filter.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import glob
import json
import os
import socket
import sys
from collections.abc import Callable
from typing import NamedTuple

from loaderscope.linux import landlock, namespaces, procfs, seccomp
from loaderscope.linux.seccomp import Rule
from loaderscope.model.trial_terms import Confinement, Terms
from loaderscope.trials import work_folder

_PLAIN_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/ptmx")
_GPU_DEVICES = ("/dev/nvidia*", "/dev/kfd", "/dev/dri", "/dev/dxg")
_NETWORK_FAMILIES = (socket.AF_INET, socket.AF_INET6, socket.AF_PACKET, socket.AF_VSOCK)
_LOCK_COMMANDS = (fcntl.F_SETLK, fcntl.F_SETLKW, 37, 38)  # the last two lock an open file description
_IPC_CALLS = "mq_open mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmget"
_METADATA_CALLS = """chmod fchmod fchmodat fchmodat2 chown fchown fchownat lchown utime utimes utimensat futimesat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"""


class _View(NamedTuple):
    """What the namespaces have closed."""

    ipc: bool = False
    network: bool = False
    files: bool = False
    shared_memory: bool = False
    endpoints: bool = False


def confine(terms: Terms, work: str, then: Callable[[], None] = lambda: None) -> Confinement:
    """As much as this machine allows. `then` runs in the new view of the files, before the rest is closed."""
    view = _enter_view(terms, work)
    then()
    version = landlock.restrict(_writable(terms), sockets=terms.network)
    filtered = seccomp.install(_rules(terms, view, version))
    scopes_signals = version >= landlock.SCOPES_SIGNALS or seccomp.install(_signal_rules())
    closed = {
        "files": view.files or (version > 0 and filtered),
        "shared-memory": view.shared_memory,
        "ipc": view.ipc or filtered,
        "network": terms.network or view.network or filtered,
        "sockets": terms.network or version >= landlock.SCOPES_SOCKETS or (view.endpoints and view.network),
        "pipes": view.endpoints or not terms.pipes,
        "signals": scopes_signals,
    }
    protection = "none"
    if version or view.files:
        protection = "landlock" if version else "namespace"
    return Confinement(protection, [part for part, is_closed in closed.items() if not is_closed])


def _enter_view(terms: Terms, work: str) -> _View:
    if not _succeeds(namespaces.enter):
        return _View()
    network = not terms.network and _succeeds(namespaces.leave_network)
    files = _succeeds(lambda: namespaces.make_read_only(terms.writable))
    hidden = [*terms.sockets, *terms.pipes, *terms.withheld_gpus]
    endpoints = _succeeds(lambda: namespaces.hide(hidden, os.path.join(work, "blank")))
    memory = os.path.join(work, work_folder.MEMORY)
    shared_memory = _succeeds(lambda: namespaces.own_shared_memory(memory, terms.shared_memory_bytes, terms.writable))
    with contextlib.suppress(OSError):
        os.chdir(os.getcwd())  # onto whatever now covers it
    namespaces.drop_privileges()
    return _View(ipc=True, network=network, files=files, shared_memory=shared_memory, endpoints=endpoints)


def _succeeds(step: Callable[[], None]) -> bool:
    try:
        step()
    except OSError:
        return False
    return True


def _writable(terms: Terms) -> list[str]:
    gpus = [path for pattern in _GPU_DEVICES for path in glob.glob(pattern)] if terms.has_gpu else []
    granted = [path for path in gpus if path not in terms.withheld_gpus]
    return [*terms.writable, namespaces.SHARED_MEMORY, "/proc", *_PLAIN_DEVICES, *granted]


def _rules(terms: Terms, view: _View, landlock_version: int) -> list[Rule]:
    rules = []
    if not terms.network and not view.network:
        rules.append(Rule("socket", errno.ENETUNREACH, argument=0, values=_NETWORK_FAMILIES))
    if not view.ipc:
        rules.append(Rule(_IPC_CALLS, errno.EACCES))
    if not view.files and landlock_version:
        # Landlock lets these through. Copying a file to TMPDIR makes most of them, so they must not fail.
        rules += [Rule(_METADATA_CALLS, 0), Rule("truncate", errno.EROFS)]
    if not terms.may_lock:
        rules += [Rule("flock", 0), Rule("fcntl", 0, argument=1, values=_LOCK_COMMANDS)]
    return rules


def _signal_rules() -> list[Rule]:
    """Every process that exists by now is outside the trial."""
    targets = [-1]
    for pid in procfs.pids():
        with contextlib.suppress(OSError):
            if pid != os.getpid() and os.geteuid() in (0, os.stat(procfs.path(pid)).st_uid):
                targets += [pid, -pid] if os.getpgid(pid) == pid else [pid]
    return [
        Rule("kill tgkill rt_sigqueueinfo", errno.EPERM, argument=0, values=targets),
        Rule("pidfd_send_signal", errno.ENOSYS),
    ]


def main(work: str, *command: str) -> None:
    """Run a command confined. With none, print what confinement this machine gives."""
    terms = work_folder.terms(work)
    confinement = confine(terms, work)
    if not command:
        print(json.dumps(confinement))
    elif unagreed := set(confinement.open) - set(terms.agreed):
        sys.exit(f"The sandbox could not close: {', '.join(sorted(unagreed))}. Try again, and agree to that.")
    else:
        os.execvp(command[0], command)
