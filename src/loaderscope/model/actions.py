"""The collector's requests to a hooked process, and the two that nearly every process gets. `probes.py` has the rest.

Every job loads this as it starts, so it has no dataclasses and no postponed annotations, which are slower to define.
"""

from typing import ClassVar, Generic, NamedTuple, TypeVar

from loaderscope.model.entries import Action

Reply = TypeVar("Reply", bound=tuple[object, ...])
UNSENT_BATCHES = "the batches waiting to be sent"
"""The path of a worker's outgoing queue in its census."""


class Request(Generic[Reply]):
    """A subclass's attributes are its arguments."""

    action: ClassVar[Action]
    reply: type[Reply]


class RequestLine(NamedTuple):
    """A request as it passes through a process's pipe."""

    action: str
    ticket: int | None
    """None when no reply is awaited."""
    arguments: dict[str, str | float]


class Failure(NamedTuple):
    """Comes in place of any reply."""

    error: str


class Holder(NamedTuple):
    """A large container or array."""

    path: str
    type: str
    link: str
    length: int | None
    """None for an array or a text."""
    bound: int | None
    bytes: int
    object_bytes: int
    descriptors: int
    tensors: int
    graph: bool
    mapped: bool
    addresses: list[int]


class Census(NamedTuple):
    holders: list[Holder]
    stages: list[str]
    files: dict[int, str]
    """By descriptor, the path of the object that has it open."""
    numbers: dict[int, str]
    """The same for plain numbers that are named like descriptors."""


class TakeCensus(Request[Census]):
    action = Action.CENSUS
    reply = Census


class Allocators(NamedTuple):
    """What the allocators say from inside. One that is not in use is None."""

    cuda: bool
    malloc_used: int | None
    malloc_free: int | None
    arrow_pool: int | None
    python_blocks: int
    cost: float
    """The CPU time that it took to find out."""


class ReadVitals(Request[Allocators]):
    action = Action.VITALS
    reply = Allocators


def as_json(record: NamedTuple) -> dict[str, object]:
    """With its fields' names, as the run folder has it."""
    return {name: _named(value) for name, value in record._asdict().items()}


def _named(value: object) -> object:
    if isinstance(value, list):
        return [_named(item) for item in value]
    if hasattr(value, "_asdict"):
        return {name: _named(item) for name, item in value._asdict().items()}
    return value
