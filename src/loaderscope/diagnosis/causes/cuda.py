"""Workers that have started CUDA."""

from __future__ import annotations

from collections.abc import Iterator

from loaderscope.diagnosis.evidence import Evidence, Ruling
from loaderscope.diagnosis.finding import Finding
from loaderscope.model import words


def in_workers(evidence: Evidence) -> Iterator[Ruling]:
    for loader in evidence.loaders:
        users = [worker for worker in loader.live_workers if worker.last.gpu_memory > 0 or worker.started_cuda]
        if not users:
            continue
        held = sum(words.known(worker.last.gpu_memory) or 0 for worker in users)
        names = words.listing([worker.name for worker in users]).capitalize()
        summary = f"{names} of loader {loader.number} {'use' if len(users) > 1 else 'uses'} the GPU."
        fact = (
            f"NVML lists {words.size(held)} of GPU memory for them."
            if held
            else "torch has started CUDA in them. NVML does not say how much they hold."
        )
        outlook = (
            "Each has a CUDA context of its own, which takes GPU memory from the model. "
            "Return CPU tensors from the dataset, and move batches in the loop."
        )
        finding = Finding(
            "cuda-in-worker",
            "warning",
            loader.settings.dataset,
            summary,
            (fact,),
            (),
            outlook,
            loader.number,
            loader.rank,
        )
        yield Ruling(("cuda", loader.key), finding)
