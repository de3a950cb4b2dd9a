"""Recognising that several launchers belong to one job, so that they join one run without talking to each other."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence

from loaderscope.store import creation, secrets

_SLURM_SIZES = ("SLURM_JOB_NUM_NODES", "SLURM_NNODES", "SLURM_NTASKS")
_SIZES = ("WORLD_SIZE", "PET_NNODES", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_SIZE_OPTIONS = ("nnodes", "num_machines", "num_nodes", "world_size")
_NODE_OPTIONS = ("node_rank", "machine_rank")
_MEETING_OPTIONS = ("rdzv_id", "rdzv_endpoint", "master_addr", "master_port", "main_process_ip", "main_process_port")
_MEETING_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", *(f"PET_{name.upper()}" for name in _MEETING_OPTIONS[:4]))
_SCHEDULER_IDS = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PBS_JOBID", "LSB_JOBID")
_PER_NODE = re.compile(r"(.*_)?(rank|node|node_id)|local_addr|nproc_per_node|rdzv_conf|log_dir|gpu_ids|config_file")


def job_name(command: Sequence[str], environment: Mapping[str, str], *, joins: bool) -> str | None:
    """A name that every node of this job arrives at, or None for a job that stands alone.

    `joins` says that the user named the folder. Without that, only a Slurm job's nodes can find each other.
    """
    arguments = [(name, _identifying(name, value)) for name, value in _arguments(command)]
    options = {name: value for name, value in arguments if name}
    sizes = [*map(environment.get, _SIZES), *map(options.get, _SIZE_OPTIONS)]
    is_spread = any(size not in (None, "1", "1:1") for size in sizes)
    is_spread |= "NODE_RANK" in environment or any(name in options for name in _NODE_OPTIONS)
    digest = _digest(arguments, environment, is_spread)
    slurm_sizes = {environment[name] for name in _SLURM_SIZES if name in environment}
    if environment.get("SLURM_JOB_ID") and (slurm_sizes != {"1"} or is_spread):
        return f"slurm-{environment['SLURM_JOB_ID']}-{digest}"
    if not joins:
        return None
    # A shell script may hide its launcher. The same command on another host is then the only sign.
    return f"nodes-{digest}" if is_spread else f"{creation.ACROSS_HOSTS}{digest}"


def _arguments(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option with its value, however it is spelled. Any other word has an empty name."""
    left = list(command)
    left[0] = os.path.basename(left[0])
    while left:
        word = left.pop(0)
        name, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("--") and not (equals and name.isidentifier()):
            yield "", word
            continue
        if not equals and left and not left[0].startswith("-") and not left[0].endswith(".py"):
            value = left.pop(0)
        yield name.replace("-", "_").lower(), value


def _identifying(name: str, value: str) -> str:
    """The name is a digest, against which a weak password could be guessed. So none goes into it."""
    may_hold_password = secrets.sounds_secret(name or value.partition("=")[0]) or re.search(r"://.*[@?]", value)
    return secrets.MASK if may_hold_password else value


def _digest(arguments: list[tuple[str, str]], environment: Mapping[str, str], is_spread: bool) -> str:
    meeting = sorted((name, value) for name, value in arguments if name in _MEETING_OPTIONS)
    meeting = meeting or [(name, environment[name]) for name in _MEETING_VARIABLES if name in environment]
    scripts = [os.path.basename(value) for name, value in arguments if not name and value.endswith(".py")]
    if is_spread and meeting and scripts:
        # Two jobs cannot meet at one address, so the script's own arguments are free to differ between nodes.
        program: object = scripts[0]
    else:
        program = [(name, value) for name, value in arguments if not _PER_NODE.fullmatch(name)]
    identity = repr([meeting, program, [environment.get(name) for name in _SCHEDULER_IDS]])
    # Not hashlib, which would keep OpenSSL in the launcher for as long as the job runs.
    return f"{zlib.crc32(identity.encode(errors='replace')):08x}"[:6]
