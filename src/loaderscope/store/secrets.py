"""What of a job's command line and environment may be stored: only what is plainly harmless. Runs get sent around."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

MASK = "***"
ALLOWED_VARIABLES = frozenset(
    """ARROW_DEFAULT_MEMORY_POOL CONDA_PREFIX CUDA_DEVICE_ORDER CUDA_VISIBLE_DEVICES HF_DATASETS_OFFLINE HF_HUB_OFFLINE
    LOCAL_RANK MALLOC_ARENA_MAX MALLOC_MMAP_THRESHOLD_ MALLOC_TRIM_THRESHOLD_ MKL_NUM_THREADS NUMEXPR_NUM_THREADS
    OMP_NUM_THREADS OPENBLAS_NUM_THREADS PYTHONHASHSEED PYTHONMALLOC PYTHONPATH RANK SLURM_CPUS_PER_TASK SLURM_JOB_ID
    SLURM_MEM_PER_CPU SLURM_MEM_PER_NODE TOKENIZERS_PARALLELISM VIRTUAL_ENV WORLD_SIZE""".split()  # noqa: SIM905
)
_LAUNCHERS = frozenset(
    """accelerate bash conda deepspeed env fit ipython launch mpirun nice pixi poetry run sh srun torchrun
    uv""".split()  # noqa: SIM905
)
_SETTINGS = frozenset(
    """true false none null yes no on off auto cpu cuda gpu fork forkserver spawn bf16 fp16 fp32 jemalloc malloc
    mimalloc pymalloc system pci_bus_id fastest_first random""".split()  # noqa: SIM905
)
_SCRIPTS = (".py", ".sh", ".ipynb")
_FILES = (*_SCRIPTS, ".yaml", ".yml", ".json", ".jsonl", ".toml", ".csv", ".txt", ".parquet", ".tar", ".pt", ".ckpt")
_LONGEST_NAME = 80
_LONGEST_PATH = 1024

_PYTHON = re.compile(r"python[\d.]*t?")
_ONE_NUMBER = r"[-+]?(?:\d{1,9}(?:_\d{3}){0,3}(?:\.\d{0,9})?|\.\d{1,9})(?:e[-+]?\d{1,3})?(?:[kmgt]i?b?|%)?"
_NUMBERS = re.compile(rf"[\[(]?{_ONE_NUMBER}(?:[,:x] ?{_ONE_NUMBER}){{0,15}}[\])]?", re.IGNORECASE | re.ASCII)
# As people write them, such as `resnet50`, `batchSize` or `fp16o2`. A generated key mixes its characters more.
_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,20}(?:[A-Z][a-z]{2,20}){0,3}|[A-Z]{1,12})?(?:\d{1,4}(?:[a-z]{1,5}\d?)?)?")
_FILE_NAME = re.compile(r"[\w .,+=()\[\]~-]{0,120}")
_ASSIGNMENT = re.compile(r"(--?|\+{0,2}|~)([A-Za-z][\w./-]*)=([^=].*)", re.DOTALL)
_SECRET_NAME = re.compile(r"(?:token|secret|pass(?:w(?:or)?d|phrase|code)?|pwd?|\bpin|otp|auth|credentials?|key)$")


def mask_command(command: Sequence[str], directory: str | None = None) -> list[str]:
    """Keep the program, options' names, numbers and local paths. With its `directory`, paths are also looked up."""
    masked: list[str] = []
    is_launching = True
    for previous, word in zip(["", *command], command, strict=False):
        if is_launching and _is_program(word, previous, is_first=not masked):
            masked.append(word)
        elif previous.startswith("-") and sounds_secret(previous) and not (word.startswith("--") and word.islower()):
            masked.append(MASK)
        else:
            masked.append(_mask_argument(word, directory))
        if word.endswith(_SCRIPTS) or previous == "-c" or (previous == "-m" and not word.startswith("torch.")):
            is_launching = False
    return masked


def sounds_secret(name: str) -> bool:
    """The value of such an option is withheld even when it is a number or a path."""
    return "=" not in name and _SECRET_NAME.search(name.lower().replace("_", "-")) is not None


def is_name(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_NAME and all(map(_WORD.fullmatch, re.split(r"[_.-]", text)))


def looks_like_path(text: str) -> bool:
    is_marked = text.startswith(("/", "./", "../", "~/")) or text.endswith(_FILES)
    parts = filter(None, text.removeprefix("~").split("/"))
    return is_marked and "//" not in text and len(text) <= _LONGEST_PATH and all(map(is_name, parts))


def class_name(kind: type) -> str:
    """One that was made at run time may be named after anything, such as a URL."""
    return kind.__name__ if kind.__name__.isidentifier() else MASK


def mask_data_path(path: str) -> str:
    """A download is often named after its URL, with the login or the signature."""
    return "/".join(part if _FILE_NAME.fullmatch(part) else MASK for part in path.split("/"))


def allowed_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that shape a loader's memory and speed, with their true values."""
    return {name: value for name, value in environment.items() if name in ALLOWED_VARIABLES}


def mask_environment(environment: Mapping[str, str], directory: str) -> dict[str, str]:
    masked = {}
    for name, value in allowed_environment(environment).items():
        parts = [MASK] if "://" in value else value.split(os.pathsep)[:16]
        masked[name] = os.pathsep.join(_mask_value(part, directory) for part in parts)
    return masked


def _is_program(word: str, previous: str, *, is_first: bool) -> bool:
    if is_first or previous == "-m":
        return is_name(word)
    return not sounds_secret(previous) and (word in _LAUNCHERS or _PYTHON.fullmatch(word) is not None)


def _mask_argument(word: str, directory: str | None) -> str:
    if word in ("-", "--") or re.fullmatch(r"-[A-Za-z]", word) or (word.startswith("--") and is_name(word)):
        return word
    assignment = _ASSIGNMENT.fullmatch(word)
    if assignment is None:
        return _mask_value(word, directory)
    sign, name, value = assignment.groups()
    if not is_name(name.replace("/", ".")):
        return MASK
    return f"{sign}{name}={MASK if sounds_secret(name) else _mask_value(value, directory)}"


def _mask_value(value: str, directory: str | None) -> str:
    if len(value) > _LONGEST_PATH or not value.isprintable():
        return MASK
    if not value or _NUMBERS.fullmatch(value) or value.lower() in _SETTINGS or looks_like_path(value):
        return value
    if directory is None or "://" in value:
        return MASK
    if os.path.lexists(os.path.join(directory, value)):
        return value
    parent, name = os.path.split(value)
    if parent.strip("/") and os.path.isdir(os.path.join(directory, parent)):  # such as an output, yet to be made
        return value if is_name(name) else os.path.join(parent, MASK)
    return MASK
