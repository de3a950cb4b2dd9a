"""What of a job's command line and environment may be stored. Run folders get sent around."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

MASK = "***"
_NAME = r"[\w.-]*(?:token|secret|passw(?:or)?d|pwd|credentials?|auth|(?:api|access|private|secret|wandb)[_.-]?key)"
_SECRET_FLAG = re.compile(rf"--?(?:{_NAME}|key)", re.IGNORECASE)
_PATTERNS = (
    re.compile(rf"""((?:\b{_NAME}|--key|[?&](?:key|sig|[\w-]*signature))["']?\s*[=:]\s*["']?)[^\s"'&,}}]+""", re.I),
    re.compile(rf"""((?:^|\s)--?(?:{_NAME}|key)\s+["']?)[^\s"']+""", re.I),
    re.compile(r"(://[^/\s:@]*:)[^/\s@]+(?=@)"),
    re.compile(r"""(\b(?:Bearer|Basic)\s+)[^\s"']+"""),
    re.compile(r"()\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA)[A-Za-z0-9][\w-]{15,}"),
)
_WHOLE_VALUE = re.compile(rf"(-{{0,2}}(?:{_NAME}|key)=).+", re.IGNORECASE | re.DOTALL)
_LONGEST_ARGUMENT = 4096
ALLOWED_VARIABLES = frozenset(
    """ARROW_DEFAULT_MEMORY_POOL CONDA_PREFIX CUDA_DEVICE_ORDER CUDA_VISIBLE_DEVICES HF_DATASETS_OFFLINE HF_HUB_OFFLINE
    LOCAL_RANK MALLOC_ARENA_MAX MALLOC_MMAP_THRESHOLD_ MALLOC_TRIM_THRESHOLD_ MKL_NUM_THREADS NUMEXPR_NUM_THREADS
    OMP_NUM_THREADS OPENBLAS_NUM_THREADS PYTHONHASHSEED PYTHONMALLOC PYTHONPATH RANK SLURM_CPUS_PER_TASK SLURM_JOB_ID
    SLURM_MEM_PER_CPU SLURM_MEM_PER_NODE TOKENIZERS_PARALLELISM VIRTUAL_ENV WORLD_SIZE""".split()  # noqa: SIM905
)


def mask_command(command: Sequence[str]) -> list[str]:
    masked = []
    for previous, argument in zip(["", *command], command, strict=False):
        if len(argument) > _LONGEST_ARGUMENT:
            argument = argument[:_LONGEST_ARGUMENT] + "…"
        argument = argument.encode(errors="replace").decode()
        if _SECRET_FLAG.fullmatch(previous) and not argument.startswith("--"):
            argument = MASK
        elif whole := _WHOLE_VALUE.fullmatch(argument):
            argument = whole[1] + MASK
        for pattern in _PATTERNS:
            argument = pattern.sub(rf"\g<1>{MASK}", argument)
        masked.append(argument)
    return masked


def allowed_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value[:_LONGEST_ARGUMENT].encode(errors="replace").decode()
        for name, value in environment.items()
        if name in ALLOWED_VARIABLES
    }
