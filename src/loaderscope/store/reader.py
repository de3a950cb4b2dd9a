"""An open run folder: its nodes, their events, and their tables. A live run is followed with `refresh()`."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loaderscope.linux import identity
from loaderscope.linux.unpatched import time
from loaderscope.model.errors import LoaderscopeError
from loaderscope.model.records import FORMAT, NODE, Event, Table
from loaderscope.store import files, home, secrets, shapes, unfiltered
from loaderscope.store.writer import EVENTS_FILE

if TYPE_CHECKING:
    from loaderscope.store.tables import Rows

MOST_EVENT_BYTES = 512 * 2**20
MOST_NODES = 4096
SILENT_SECONDS = 60
"""A node on another machine that has written nothing for this long is lost."""
_STARTING_SECONDS = 30
_UNLISTED = ("findings", "waits", "process", "exit")


@dataclass(slots=True)
class ProcessInfo:
    key: int
    """The `process` column of this node's tables."""
    host: str
    pid: int
    role: str
    rank: int | None
    loader: int | None
    """The loader's number within its rank, for a worker."""
    worker: int | None
    hooked: bool
    executable: str | None
    started: float
    ended: float | None = None

    @property
    def label(self) -> str:
        return {"worker": f"worker {self.worker}", "trainer": "trainer"}.get(self.role, f"process {self.pid}")


class NodeFolder:
    """What one collector recorded."""

    def __init__(self, path: Path, info: dict[str, Any]) -> None:
        self.path = path
        self.name = path.name
        self.info = info
        self.host: str = info["host"]
        self.is_filtered = info.get("filtered") is True
        """False for a node that may hold secrets, which are then masked as it is read."""
        self.events: list[Event] = []
        """Every event in order, less those that `processes` holds, and those of which only the newest matter."""
        self.latest: dict[str, Event] = {}
        """The newest event of each kind."""
        self.processes: dict[int, ProcessInfo] = {}
        self.process_events = 0
        """Tells whether `processes` has changed."""
        self.loaders: dict[int, Event] = {}
        """The newest "loader" event for each value of the tables' `loader` column."""
        self.waits: dict[int, Event] = {}
        self.gaps: dict[str, str] = {}
        """Why something could not be measured, by what: "gpu", "memory detail", "batches" and so on."""
        self.status = "running"
        self.exit_code: int | None = None
        self._offset = 0
        self._seen_writing = 0.0

    def read(self, table: Table, start: float | None = None, end: float | None = None, most: int = 200_000) -> Rows:
        """A structured array of the rows with `start < time <= end`, from summaries where there are over `most`."""
        from loaderscope.store import tables  # NumPy is too heavy for the launcher, which reads only events

        return tables.read(self.path, table, start, end, most)

    @property
    def command(self) -> list[str]:
        """What is plainly harmless of the job's command line."""
        stored: list[str] = self.info["command"][:256]
        return stored if self.is_filtered else secrets.mask_command(stored)

    @property
    def last_written(self) -> float:
        """When the collector last wrote, by the clock of the folder's file system."""
        segments = [name for name in files.entries(self.path, folders=False) if name.startswith(f"{NODE.name}.0.")]
        try:
            return (self.path / [*["node.json"], *segments][-1]).lstat().st_mtime
        except OSError:
            return 0.0

    def refresh(self) -> None:
        # Liveness first: a collector that ends after this has written its last event before we read.
        was_alive = self._collector_alive()
        collector = self.latest.get("collector")
        self._read_events()
        ending = self.latest.get("end") or self._launcher_verdict()
        if ending is not None:
            self.status = ending["status"]
            self.exit_code = ending["code"]
        else:
            self.status = "running" if was_alive else "lost"
            if collector is not self.latest.get("collector"):  # only now is it known whom to ask
                self.refresh()

    def _launcher_verdict(self) -> Event | None:
        """The launcher also records the exit, in case the collector was killed."""
        verdict = files.read_object(self.path, "exit.json")
        usable = verdict is not None and verdict.get("kind") == "end" and shapes.is_event(verdict)
        return verdict if usable and not self._collector_alive() else None

    def _collector_alive(self) -> bool:
        collector = self.latest.get("collector")
        if collector is not None and collector["machine"] == identity.this_machine():
            # While its keeper lives, a dead collector is about to be replaced.
            either = ((collector["pid"], collector["started"]), (collector["keeper"], collector["keeper_started"]))
            return any(pid and started is not None and identity.start_of(pid) == started for pid, started in either)
        lately = time.time() - (SILENT_SECONDS if collector else _STARTING_SECONDS)
        if self._seen_writing <= lately:  # listing each node's folder every second would load a shared file system
            self._seen_writing = self.last_written
        return self._seen_writing > lately

    def _read_events(self) -> None:
        try:
            with files.open_inside(self.path, EVENTS_FILE) as file:
                size = os.fstat(file.fileno()).st_size
                if size > MOST_EVENT_BYTES:
                    raise LoaderscopeError(
                        f"{self.path / EVENTS_FILE} is larger than the 512 MiB that a run may have. "
                        "Ask for a fresh copy of the run."
                    )
                while self._offset < size:
                    block = os.pread(file.fileno(), min(size - self._offset, files.MOST_JSON_BYTES), self._offset)
                    lines, newline, _ = block.rpartition(b"\n")
                    if not newline and len(block) < files.MOST_JSON_BYTES:
                        return  # a torn tail, or a line still being written
                    self._offset += len(lines) + 1 if newline else len(block)
                    for line in filter(None, lines.split(b"\n")):
                        event = files.parse_object(line)
                        if event is not None and shapes.is_event(event):
                            self._take(event)
        except OSError:
            return

    def _take(self, event: Event) -> None:
        kind = event["kind"]
        if not self.is_filtered:
            unfiltered.filter_event(event)
        self.latest[kind] = event
        if kind not in _UNLISTED:
            self.events.append(event)
        if kind == "process":
            self.process_events += 1
            earlier = self.processes.get(event["process"])
            number = self.loaders.get(event["loader"], {}).get("number")
            self.processes[event["process"]] = ProcessInfo(
                *(event["process"], self.host, event["pid"], event["role"], event["rank"], number, event["worker"]),
                *(event["hooked"], event["executable"]),
                *((earlier.started, earlier.ended) if earlier else (event["time"], None)),
            )
        elif kind == "exit" and event["process"] in self.processes:
            self.processes[event["process"]].ended = event["time"]
        elif kind == "loader":
            self.loaders[event["loader"]] = event
        elif kind == "waits":
            self.waits[event["loader"]] = event
        elif kind == "gap":
            self.gaps[event["what"]] = event["why"]
        elif kind == "gpus":
            self.gaps.pop("gpu", None)


class RunFolder:
    def __init__(self, name: str | os.PathLike[str] | None = None) -> None:
        """Open a run folder, a listed run by name, or the newest run."""
        self.path = home.find_run(name)
        self.name = home.name_of(self.path)
        header = files.read_object(self.path, home.RUN_FILE) or {}
        version = header.get("format")
        if shapes.whole(version) and version > FORMAT:  # type: ignore[operator]
            raise LoaderscopeError(
                f"{self.path} has format {version}, and this loaderscope reads up to {FORMAT}. Upgrade loaderscope."
            )
        if version != FORMAT or not shapes.moment(header.get("created")):
            raise LoaderscopeError(f"{self.path / home.RUN_FILE} is damaged. Ask for a fresh copy of the run.")
        self.created: float = header["created"]
        self._nodes: dict[str, NodeFolder] = {}
        self.refresh()

    @property
    def nodes(self) -> list[NodeFolder]:
        return list(self._nodes.values())

    def refresh(self) -> None:
        """Pick up new nodes and events. It reads only what is new."""
        names = files.entries(self.path / "nodes", folders=True)
        if len(names) > MOST_NODES:
            raise LoaderscopeError(f"{self.path} has over {MOST_NODES} nodes, more than a run may have. Split it.")
        for name in names:
            if name not in self._nodes and shapes.text(name):
                info = files.read_object(self.path, "nodes", name, "node.json")
                if info is not None and shapes.NODE_INFO(info):
                    self._nodes[name] = NodeFolder(self.path / "nodes" / name, info)
        for node in self.nodes:
            node.refresh()

    @property
    def status(self) -> str:
        statuses = {node.status for node in self.nodes}
        if not statuses:
            return "running" if 0 <= time.time() - self.created < _STARTING_SECONDS else "lost"
        return next(status for status in ("running", "killed", "failed", "lost", "finished") if status in statuses)

    @property
    def argument(self) -> str:
        """What names this run on a command line."""
        return shlex.quote(home.argument_for(self.path))

    @property
    def command(self) -> str:
        return shlex.join(self.nodes[0].command) if self.nodes else ""
