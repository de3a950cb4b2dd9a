"""What each event must look like. Readers drop an event that does not fit, so nothing downstream meets a surprise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loaderscope.model.records import Event

Check = Callable[[Any], bool]
MOST_TEXT = 20_000


def whole(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**63


def number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**63


def moment(value: Any) -> bool:
    return number(value) and 0 < value < 2**32


def text(value: Any) -> bool:
    return type(value) is str and len(value) <= MOST_TEXT and (value.isascii() or _encodes(value))


def _encodes(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value


def flag(value: Any) -> bool:
    return type(value) is bool


def optional(check: Check) -> Check:
    return lambda value: value is None or check(value)


def one_of(*choices: str) -> Check:
    return lambda value: type(value) is str and value in choices


def many(check: Check) -> Check:
    return lambda value: type(value) is list and all(map(check, value))


def record(**fields: Check) -> Check:
    """A JSON object with these fields. A missing optional field is filled in as None."""
    checks = tuple(fields.items())
    return lambda value: type(value) is dict and all(check(value.setdefault(name)) for name, check in checks)


FRAMES = many(record(function=text, file=text, line=optional(whole)))
FINDING = record(
    cause=text,
    severity=one_of("note", "warning", "critical"),
    culprit=optional(text),
    summary=text,
    evidence=many(text),
    fixes=many(text),
    outlook=optional(text),
    loader=optional(whole),
    rank=optional(whole),
)
NODE_INFO = record(
    host=text,
    started=moment,
    mode=one_of("run", "watch", "attach"),
    command=many(text),
    masked=flag,
    directory=text,
    environment=lambda value: type(value) is dict and all(map(text, [*value, *value.values()])),
    job=optional(text),
)
_EVENTS: dict[str, Check] = {
    "collector": record(
        pid=whole, started=optional(number), machine=text, keeper=optional(whole), keeper_started=optional(number)
    ),
    "limit": record(bytes=optional(number), source=text, scheduler=optional(text)),
    "gap": record(what=text, why=text),
    "gpus": record(devices=many(record(gpu=whole, name=text, uuid=text))),
    "process": record(
        process=whole,
        pid=whole,
        role=one_of("trainer", "worker", "other"),
        rank=optional(whole),
        loader=optional(whole),
        worker=optional(whole),
        hooked=flag,
        executable=optional(text),
    ),
    "exit": record(process=whole),
    "death": record(process=whole, code=optional(whole), indices=many(whole), frames=FRAMES),
    "loader": record(
        loader=whole,
        rank=whole,
        number=whole,
        local=whole,
        process=whole,
        dataset=text,
        type=text,
        created_at=optional(text),
        iterable=optional(flag),
        num_workers=whole,
        batch_size=optional(whole),
        prefetch_factor=optional(whole),
        persistent_workers=optional(flag),
        pin_memory=optional(flag),
        shuffled=optional(flag),
        start_method=optional(text),
        framework=optional(text),
    ),
    "census": record(loader=whole, holders=many(record(path=text, bytes=number, length=optional(whole), mapped=flag))),
    "epoch": record(loader=whole, epoch=whole, new_workers=flag),
    "waits": record(loader=whole, bins=many(lambda pair: many(whole)(pair) and len(pair) == 2)),
    "findings": record(findings=many(FINDING)),
    "end": record(
        status=one_of("finished", "failed", "killed", "lost"),
        code=optional(whole),
        peak_total=optional(number),
        batches=optional(whole),
    ),
}


def is_event(event: Event) -> bool:
    """An event of an unknown kind passes, since kinds may be added. Whoever reads one checks its fields."""
    kind = event.get("kind")
    if type(kind) is not str or not moment(event.get("time")):
        return False
    return kind not in _EVENTS or _EVENTS[kind](event)
