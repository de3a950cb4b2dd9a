"""Runs a command as another machine would: `python machines.py ordinary-user,no-namespaces COMMAND…`."""

import ctypes
import errno
import os
import sys
from pathlib import Path

from loaderscope.linux import seccomp

FORBIDDEN = {
    "no-namespaces": {"unshare": (272, 97), "mount": (165, 40)},
    "no-landlock": {"landlock_create_ruleset": (444, 444)},
    "no-seccomp": {"seccomp": (317, 277)},
}


def on(*traits):
    """What goes before the command."""
    return [sys.executable, __file__, ",".join(traits)]


def become_ordinary_user():
    """Root keeps its files, which may hold the interpreter, and loses its privileges with the next program."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).unshare(0x10000000) == 0
        for name, text in (("setgroups", "deny"), ("uid_map", "1000 0 1"), ("gid_map", "1000 0 1")):
            Path("/proc/self", name).write_text(text)


if __name__ == "__main__":
    traits = sys.argv[1].split(",")
    if "ordinary-user" in traits:
        become_ordinary_user()
    calls = {name: numbers for trait in traits for name, numbers in FORBIDDEN.get(trait, {}).items()}
    seccomp._NUMBERS.update(calls)
    assert not calls or seccomp.install([seccomp.Rule(" ".join(calls), errno.EPERM)])
    os.execvp(sys.argv[2], sys.argv[2:])
