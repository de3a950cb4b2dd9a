"""Recognising that several launchers belong to one job, so that they join one run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def job_name(command: Sequence[str], environment: Mapping[str, str], *, joins: bool) -> str | None:
    """A name that every node of this job arrives at, or None for a job that stands alone."""
    job = environment.get("SLURM_JOB_ID")
    return f"slurm-{job}" if job and environment.get("SLURM_NTASKS", "1") != "1" else None
