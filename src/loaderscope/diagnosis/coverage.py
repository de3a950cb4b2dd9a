"""Whether a run saw enough to say that nothing was wrong."""

from __future__ import annotations

from loaderscope.model.events import EndEvent
from loaderscope.model.records import BLIND_SPOTS
from loaderscope.store import requests
from loaderscope.store.reader import NodeFolder, RunFolder

_MOST_REASONS = 4


def blind_spots(run: RunFolder) -> list[str]:
    """A sentence for each reason why a fault could have gone unseen. Empty when the run was judged whole."""
    reasons = [gaps[what] for gaps in map(gaps_of, run.nodes) for what in BLIND_SPOTS if what in gaps]
    if not reasons and not any(node.loaders for node in run.nodes):
        reasons.append(_no_loader(run))
    return list(dict.fromkeys(reasons))[:_MOST_REASONS]


def gaps_of(node: NodeFolder) -> dict[str, str]:
    """The recorded gaps, and the one that a dead collector could not record."""
    if node.status != "running" and node.newest(EndEvent) is None:
        return node.gaps | {"collector": "The collector stopped early, so the run is incomplete."}
    return node.gaps


def _no_loader(run: RunFolder) -> str:
    if any(node.about.mode == "attach" for node in run.nodes):
        return "No DataLoader was seen. From outside, a loader shows only while it has workers."
    return str(requests.no_loader_yet(run))
