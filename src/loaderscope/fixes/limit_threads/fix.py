"""Applying limit-threads."""

from __future__ import annotations

import os
import sys

import threadpoolctl

from loaderscope.fixes import in_workers
from loaderscope.fixes.base import Change, Fix

_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


class LimitThreads(Fix):
    def examine(self) -> None:
        self.target.require_workers()
        in_workers.require_carrier(self.target)

    def apply(self) -> Change:
        in_workers.attach(self.target, self.name, _in_worker)
        return Change(
            ["Each worker now uses one thread for BLAS, OpenMP, OpenCV and Arrow. The trainer keeps its own."],
            by_hand=["DataLoader(..., worker_init_fn=lambda _: threadpoolctl.threadpool_limits(1))"],
        )


def _in_worker(_inherited: object) -> None:
    # The variables reach only the libraries that this worker has yet to load.
    os.environ.update(dict.fromkeys(_VARIABLES, "1"))
    threadpoolctl.threadpool_limits(1)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(1)
