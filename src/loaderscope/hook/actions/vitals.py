"""What the allocators say from inside. From outside, freed heap looks just like a leak."""

from __future__ import annotations

import ctypes
import sys

from loaderscope.linux.unpatched import time
from loaderscope.model.actions import Allocators, ReadVitals

_FIELDS = ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost")


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _FIELDS)


_mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None)  # glibc 2.33 and newer
if _mallinfo2 is not None:
    _mallinfo2.restype = _MallocInfo


def answer(request: ReadVitals) -> Allocators:
    started = time.thread_time()
    info = _mallinfo2() if _mallinfo2 is not None else None
    # With another allocator preloaded, glibc's heap is empty and says nothing.
    if info is not None and info.uordblks < 2**20:
        info = None
    arrow = getattr(sys.modules.get("pyarrow.lib"), "total_allocated_bytes", None)
    cuda_started = getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)
    return Allocators(
        cuda=bool(cuda_started()),
        malloc_used=info and info.uordblks + info.hblkhd,
        malloc_free=info and info.fordblks,
        arrow_pool=arrow and arrow(),
        python_blocks=sys.getallocatedblocks(),
        cost=time.thread_time() - started,
    )
