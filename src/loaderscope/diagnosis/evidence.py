"""What the rules may look at: a bounded summary of one node's job, which the collector keeps up to date."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from loaderscope.diagnosis.finding import Finding
from loaderscope.model.actions import Census
from loaderscope.model.events import Role, Subject
from loaderscope.model.probes import CopiedPages, Doubts, Frame, OpenFiles, Pools, Profile, Stack, ThreadLoads
from loaderscope.model.records import GAP, NodeRow, PaceRow, ProcessRow
from loaderscope.model.spool import LoaderSettings

Item = TypeVar("Item")
ProbeName = Literal["census", "doubts", "files", "pagemap", "pools", "profile", "stack", "threads"]
RECENT_SECONDS = 600
PROVING_MOVES = 3


class Series(Generic[Item]):
    """Evenly thinned to stay short, however long the job runs. The first and the newest item are always there."""

    def __init__(self, most: int = 96) -> None:
        self.items: list[Item] = []
        self._most = most
        self._stride = 1
        self._since_kept = 0

    def add(self, item: Item) -> None:
        if self._since_kept:
            self.items.pop()
        self.items.append(item)
        self._since_kept = (self._since_kept + 1) % self._stride
        if not self._since_kept and len(self.items) > self._most:
            self.items = self.items[::2]
            self._stride = self._stride * 2


class Vitals(NamedTuple):
    time: float
    anonymous: float
    malloc_used: float = GAP
    malloc_free: float = GAP
    arrow_pool: float = GAP
    python_blocks: float = GAP


@dataclass(frozen=True, eq=False)
class Result(Generic[Item]):
    """What a probe found, and the process's last row when it did."""

    time: float
    row: ProcessRow
    found: Item


@dataclass
class Results:
    """The latest of each probe, under the probe's name."""

    census: Result[Census] | None = None
    doubts: Result[Doubts] | None = None
    files: Result[OpenFiles] | None = None
    pagemap: Result[CopiedPages] | None = None
    pools: Result[Pools] | None = None
    profile: Result[Profile] | None = None
    stack: Result[Stack] | None = None
    threads: Result[ThreadLoads] | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def has(self, probe: ProbeName) -> bool:
        return getattr(self, probe) is not None


class Fetch(NamedTuple):
    since: float
    indices: tuple[int, ...]
    size: int


@dataclass(eq=False)
class Member:
    """One process of the job."""

    key: int
    pid: int
    started: float
    role: Role = "other"
    rank: int | None = None
    loader: Loader | None = None
    worker: int | None = None
    hooked: bool = False
    ended: float | None = None
    anonymous_at_start: float = GAP
    read_at_start: float = GAP
    fetched: int = 0
    """Batches made by a worker, or received by a trainer."""
    fetch: Fetch | None = None
    rows: Series[ProcessRow] = field(default_factory=Series)
    recent: collections.deque[ProcessRow] = field(default_factory=lambda: collections.deque(maxlen=30))
    """The last minutes, of which `rows` holds next to nothing once the job has run for days."""
    vitals: Series[Vitals] = field(default_factory=lambda: Series(32))
    results: Results = field(default_factory=Results)
    first_census: Result[Census] | None = None
    descriptor_limit: float = GAP
    started_cuda: bool = False

    @property
    def last(self) -> ProcessRow:
        return self.rows.items[-1] if self.rows.items else ProcessRow(self.started, self.key)

    @property
    def seen_inside(self) -> bool:
        """False in a job that was attached from outside. A worker that is still starting is not yet `hooked`."""
        return self.hooked or (self.loader is not None and self.loader.trainer.hooked)

    @property
    def name(self) -> str:
        return {"worker": f"worker {self.worker}", "trainer": "the trainer"}.get(self.role, f"process {self.pid}")

    @property
    def flame_command(self) -> str:
        whose = (("loader", self.loader and self.loader.number), ("rank", self.rank))
        options = "".join(f" --{name} {number}" for name, number in whose if number)
        return f"loaderscope flame {f'--worker {self.worker}' if self.role == 'worker' else '--trainer'}{options}"

    def add_row(self, row: ProcessRow) -> None:
        self.rows.add(row)
        if not self.recent or row.time >= self.recent[-1].time + RECENT_SECONDS / 30:
            self.recent.append(row)

    def record_census(self, time: float, census: Census) -> None:
        self.results.census = Result(time, self.last, census)
        self.first_census = self.first_census or self.results.census


@dataclass
class Epoch:
    began: float
    new_workers: bool
    startup: float | None = None
    """From asking for the iterator to the first fetch."""
    first_wait: float = 0
    batches: int = 0
    last_batch: float | None = None


@dataclass
class MovedFile:
    descriptor: int
    path: str
    is_writable: bool
    moves: int = 0
    by_workers: int = 0
    """Moves that were seen closely, and that the trainer cannot have made."""
    by_trainer: int = 0
    """Moves that were seen closely, and that the workers cannot have made."""
    has_unknown_mover: bool = False
    """A close look never caught the trainer at it, or none could be taken."""


@dataclass(eq=False)
class Loader:
    key: int
    number: int
    rank: int
    local: int
    """Its number inside its trainer."""
    trainer: Member
    settings: LoaderSettings
    census: Census | None = None
    """Taken in the trainer before the workers started."""
    workers: list[Member] = field(default_factory=list)
    """The live workers, and for each worker number the last one that ended."""
    epochs: collections.deque[Epoch] = field(default_factory=lambda: collections.deque(maxlen=16))
    epoch_count: int = 0
    epoch_samples: int | None = None
    pace: collections.deque[PaceRow] = field(default_factory=lambda: collections.deque(maxlen=120))
    active: bool = False
    """An epoch is under way."""
    heard: float = 0
    """When a batch last arrived, or the epoch began."""
    waiting_since: float | None = None
    received: int = 0
    received_at_hang: int = 0
    queued: int = 0
    """Batches that are finished and not yet taken."""
    most_queued: int = 0
    queue_grew_at: float = 0
    usual_fetch: float = GAP
    """A running mean of fetch and collate, without each worker's first of an epoch."""
    slowest_wait: float = 0
    slowest_first_wait: float = 0
    most_in_flight: float = 0
    digests_judged: int = 0
    digests: dict[int, list[int]] = field(default_factory=dict)
    first_files: dict[int, list[int]] = field(default_factory=dict)
    """By worker, the inodes of the files that it had open for its first batch."""
    moved_files: dict[int, MovedFile] = field(default_factory=dict)
    workers_share_lock: bool | None = None
    """Both workers that were looked at use a lock that is not the loader's own. None when that is unknown."""
    in_flight_bytes: Series[tuple[float, float, float]] = field(default_factory=Series)
    """Time, batches received so far, and the shared memory that this loader's workers made."""

    @property
    def live_workers(self) -> list[Member]:
        return [worker for worker in self.workers if worker.ended is None]

    @property
    def forks(self) -> bool:
        return self.settings.start_method == "fork"


class Death(NamedTuple):
    member: Member
    code: int | None
    """As `subprocess` gives it: a signal is negative."""
    frames: list[Frame]
    oom_kills: float
    """How far the kernel's counter moved around that time."""


@dataclass
class Evidence:
    now: float = 0
    ended: bool = False
    succeeded: bool = False
    trainers: list[Member] = field(default_factory=list)
    loaders: list[Loader] = field(default_factory=list)
    node: Series[NodeRow] = field(default_factory=Series)
    recent: collections.deque[NodeRow] = field(default_factory=lambda: collections.deque(maxlen=30))
    limit_source: str = "machine"
    scheduler: str | None = None
    gpu_utilisation: collections.deque[float] = field(default_factory=lambda: collections.deque(maxlen=20))
    deaths: list[Death] = field(default_factory=list)
    killed_helper: Member | None = None
    """The last child that used a loader and got SIGKILL, perhaps from the script, while the job went on."""
    standing: dict[Subject, Finding] = field(default_factory=dict)
    """The findings so far, by subject."""
    critical_at: dict[Subject, float] = field(default_factory=dict)
    """When a rule last called a standing finding critical."""

    @property
    def last(self) -> NodeRow:
        return self.node.items[-1] if self.node.items else NodeRow(self.now)

    @property
    def ranks(self) -> int:
        """How many share this node. One that has just finished still counts, or the last advice would be for fewer."""
        alive = sum(trainer.ended is None for trainer in self.trainers)
        return max(1, alive, len({trainer.rank or 0 for trainer in self.trainers}))


class Probe(NamedTuple):
    """A rule's wish for a closer look. The collector decides when it can afford one."""

    name: ProbeName
    member: Member
    again: bool = True


class Ruling(NamedTuple):
    """A finding about a subject. It stands until a rule says something else about that subject, or None."""

    subject: Subject
    finding: Finding | None
