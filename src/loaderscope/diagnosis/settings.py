"""Whether a rule may recommend a loader setting. Only the job can tell if that would change its data."""

from __future__ import annotations

from collections.abc import Iterator

from loaderscope.diagnosis.evidence import Loader, Probe

_UNCHECKED = "Whether that keeps this job's data could not be checked."


def _doubts(loader: Loader) -> dict[str, str | None] | None:
    result = loader.trainer.results.doubts
    return result.found.by_loader.get(loader.local) if result else None


def check(loader: Loader) -> Iterator[Probe]:
    if _doubts(loader) is None:
        yield Probe("doubts", loader.trainer)


def doubt(loader: Loader, setting: str) -> str | None:
    """Why the setting may change the data, in a sentence. None if it can be recommended."""
    doubts = _doubts(loader)
    if doubts is not None:
        return doubts[setting]
    # The sampler deals a map-style dataset's samples out, however many workers there are.
    return None if setting == "workers" and not loader.settings.iterable else _UNCHECKED
