"""Builds the stand-in for NVIDIA's library."""

import subprocess
from pathlib import Path


def standin_environment(folder):
    """The variables under which `pynvml` loads the stand-in."""
    library = Path(folder, "libnvidia-ml.so.1")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("nvml.c")], check=True)
    return {"LD_LIBRARY_PATH": str(folder), "NVML_STANDIN_PIDS": str(Path(folder, "pids"))}
