"""A finished run with one capture in it, written by hand in the released format."""

import json
import time

from loaderscope.captures import layout
from loaderscope.model.captures import MEASURES
from loaderscope.model.words import MIB
from loaderscope.store import checked
from loaderscope.store.creation import create_node
from loaderscope.store.reader import RunFolder
from loaderscope.store.writer import NodeWriter

NAME = "20260101-120000-abcdef"
HOSTILE = "</script><img src=x onerror=\"document.title='taken'\">"


def about(**moved):
    """Five seconds in which these measures rose by so many MiB."""
    first = {"seconds": 0} | dict.fromkeys(MEASURES, 100 * MIB)
    last = first | {"seconds": 5} | {measure: (100 + rise) * MIB for measure, rise in moved.items()}
    timing = {"started": time.time(), "asked_seconds": 5, "seconds": 5, "ended": "time", "batches": 100}
    return {"format": 1, "process": 0, **timing, "native": False, "python_allocators": False, "samples": [first, last]}


def summary(held, function="load", file="train.py", source="cache[index] = image"):
    totals = {"bytes": held, "allocations": 1}
    view = {
        "bytes": held,
        "stacks": [totals | {"frames": [0]}] * bool(held),
        "lines": [totals | {"frame": 0}] * bool(held),
    }
    frames = [{"function": function, "file": file, "line": 1, "user": True, "source": source}]
    return {"allocator": "pymalloc", "allocations": 1, "frames": frames, "held": view, "peak": view, "curve": []}


def stored_run(path, about, stacks):
    """Returns its node."""
    node = create_node(path, ["python", "train.py"], mode="run", environment={}, directory="/", job=None)
    writer, now = NodeWriter(node), about["started"]
    writer.event(
        checked.event(
            {"kind": "process", "time": now, "process": 0, "pid": 7, "role": "worker", "worker": 0, "hooked": True}
        )
    )
    writer.event(checked.event({"kind": "capture", "time": now, "seconds": 5, "process": 0, "capture": NAME}))
    writer.event(checked.event({"kind": "end", "time": now + 6, "status": "finished", "code": 0}))
    writer.close()
    folder = node / layout.CAPTURES / NAME
    folder.mkdir(parents=True)
    (folder / layout.ABOUT_FILE).write_text(json.dumps(about))
    (folder / layout.STACKS_FILE).write_text(json.dumps(stacks))
    return RunFolder(path).nodes[0]
