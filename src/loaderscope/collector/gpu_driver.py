"""Whether there is an NVIDIA driver, found out without `pynvml`, which takes 3 MiB."""

import ctypes
import functools

MISSING = "No NVIDIA driver was found on this node."


@functools.cache
def is_installed() -> bool:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True
