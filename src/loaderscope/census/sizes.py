"""Estimating how much memory a container holds from a sample of its entries."""

from __future__ import annotations

import gc
import itertools
import sys
import types
from typing import Any

from loaderscope.adapters import pillow, pytorch
from loaderscope.census import inspection

_NESTED_SAMPLE = 4
_OBJECTS_PER_ENTRY = 96
_TENSOR_OVERHEAD = 320  # its native TensorImpl and StorageImpl, which have reference counts too
_DEEPEST_GRAPH = 10_000
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.FrameType)


class Estimate:
    """No dataclass, since defining one takes a job longer than importing the rest of this module."""

    def __init__(self, *, buffer_bytes: float = 0, tensors: float = 0, holds_graph: bool = False) -> None:
        self.object_bytes = 0.0
        """Python objects. Reading one writes its reference count, so forked workers copy these."""
        self.buffer_bytes = buffer_bytes
        """Array data and the container's own table, which reading leaves shared."""
        self.descriptors = 0.0
        """Open files and shared-memory tensors."""
        self.tensors = tensors
        self.holds_graph = holds_graph
        """Some tensor still has its autograd graph, whose memory is not counted here."""
        self.addresses: list[int] = []
        """Where some of the objects lie, to look their pages up from outside."""

    @property
    def bytes(self) -> float:
        return self.object_bytes + self.buffer_bytes


def buffer_size(value: Any) -> float | None:
    """The bytes behind an array, tensor or image. A view gets its share of what it keeps alive."""
    if inspection.is_a(value, "numpy", "ndarray"):
        owner = sys.modules["numpy"].ndarray.base.__get__(value)
        if type(owner) is type(value) and owner.base is None:
            return float(owner.nbytes / max(1, sys.getrefcount(owner) - 2))
        return float(inspection.plain_array(value).nbytes)
    if _is_plain_tensor(value):
        return _tensor_size(value) if value.device.type == "cpu" else 0.0
    if inspection.is_a(value, "PIL.Image", "Image"):
        return float(pillow.decoded_bytes(dict(inspection.attributes(value))))
    if type(value) in (bytes, bytearray) and len(value) >= 65536:
        return float(len(value))
    return None


def _tensor_size(tensor: Any) -> float:
    own = float(tensor.numel() * tensor.element_size())
    base = pytorch.view_base(tensor)
    if base is None or not _is_plain_tensor(base) or sys.getrefcount(base) > 3:
        return own
    views = pytorch.view_count(base)
    if views is None:
        return own
    # Nothing but its views keeps the base alive.
    return max(own, float(base.numel() * base.element_size() / max(1, views)))


def buffer_pages(value: Any) -> list[int]:
    """Addresses spread over an array's data."""
    if inspection.is_a(value, "numpy", "ndarray") and (array := inspection.plain_array(value)).flags.forc:
        start = array.__array_interface__["data"][0]
        length = array.nbytes
    elif _is_plain_tensor(value) and value.is_contiguous():
        start = value.data_ptr()
        length = value.numel() * value.element_size()
    else:
        return []
    return [] if is_mapped(value) else [start + length * step // 64 for step in range(64)]


def is_mapped(value: Any) -> bool:
    """Whether an array's data lies in a file or in shared memory, and so is not the process's own."""
    while inspection.is_a(value, "numpy", "ndarray") or type(value) is memoryview:
        value = value.obj if type(value) is memoryview else sys.modules["numpy"].ndarray.base.__get__(value)
    return inspection.is_a(value, "mmap", "mmap") or is_shared_tensor(value)


def graph_depth(value: Any) -> int:
    """How far back a tensor's autograd graph reaches. `total += loss` makes it one deeper each step."""
    nodes = pytorch.graph_nodes(value) if _is_plain_tensor(value) else ()
    return sum(1 for _ in itertools.islice(nodes, _DEEPEST_GRAPH))


def is_device_array(value: Any) -> bool:
    return _is_plain_tensor(value) and value.device.type != "cpu" and value.numel() > 1


def is_shared_tensor(value: Any) -> bool:
    return _is_plain_tensor(value) and value.device.type == "cpu" and bool(value.is_shared())


def _is_plain_tensor(value: Any) -> bool:
    # A subclass could run the user's `__torch_function__`.
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided


def own_size(value: object) -> int:
    kind = type(value)
    if type(getattr(kind, "__sizeof__", None)) is types.FunctionType:
        return int(kind.__basicsize__)
    return -(-sys.getsizeof(value, 0) // 16) * 16


def estimate(container: Any, entries: int = 256) -> Estimate:
    """Size up a container, touching only about `entries` of its entries."""
    picked = inspection.sample(container, entries)
    weight = (inspection.length(container) or 0) / max(1, len(picked))
    found: dict[int, tuple[object, float]] = {}
    for entry in picked:
        _visit(entry, weight, found, container)
    result = Estimate(buffer_bytes=buffer_size(container) or own_size(container))
    for value, times in found.values():
        buffer = buffer_size(value)
        result.buffer_bytes += times * (buffer or 0)
        result.object_bytes += times * (own_size(value) if buffer is None else type(value).__basicsize__)
        if _is_plain_tensor(value):
            result.tensors += times
            result.object_bytes += times * _TENSOR_OVERHEAD
            result.holds_graph |= value.grad_fn is not None  # type: ignore[attr-defined]
        result.descriptors += times * (is_shared_tensor(value) or inspection.is_a(value, "io", "FileIO"))
    own = [address for address, (_, times) in found.items() if times > 1]
    result.addresses = own[:: len(own) // 256 | 1][:384]
    return result


def _visit(entry: tuple[object, ...], weight: float, found: dict[int, tuple[object, float]], skip: object) -> None:
    stack = [(part, weight) for part in entry]
    for _ in range(_OBJECTS_PER_ENTRY):
        if not stack:
            return
        value, times = stack.pop()
        if id(value) in found:
            # Met twice in a small sample, so it is one object that many entries share.
            _count_once(value, found)
            continue
        if value is skip or issubclass(type(value), _NOT_DATA):
            continue
        found[id(value)] = (value, times)
        total = inspection.length(value)
        if total is not None and total > 4 * _NESTED_SAMPLE:
            nested = inspection.sample(value, _NESTED_SAMPLE)
            stack.extend((part, times * total / len(nested)) for parts in nested for part in parts)
        elif total is not None:
            stack.extend((part, times) for parts in inspection.sample(value, total or 1) for part in parts)
        elif buffer_size(value) is None:
            stack.extend((part, times) for part in gc.get_referents(value)[:32])


def _count_once(value: object, found: dict[int, tuple[object, float]]) -> None:
    pending = [value]
    while pending:
        value = pending.pop()
        if found.get(id(value), (None, 1))[1] != 1:
            found[id(value)] = (value, 1)
            if (inspection.length(value) or 0) <= 4 * _NESTED_SAMPLE:
                pending.extend(gc.get_referents(value)[:32])
