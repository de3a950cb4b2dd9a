"""The words that say how a dataset is laid out. Any other key or string may be a sample's, or a secret."""

from __future__ import annotations

import re

_WORDS = frozenset(
    """a ab all anchor ann anno annotation answer archive area array attention attribute audio aux b bbox body box
    buffer by c cache cached caption cat category chosen chunk class clip code col column config content context coord
    corpus count cpu crop cuda data dataset db decoded depth desc description dev doc document duration edge embedding
    entry epoch eval example extra feat feature field file filename filepath first fname fold folder frame full graph
    group gt handle height hidden history id idx image img index indices info input instance instruction item key
    keypoint kept l label labeled lang language large last left len length level line list log loss main map mask
    memory message meta metadata metric model name neg negative node num object offset output pair part patch path
    pixel point pool pos pose positive pred prediction prompt query question queue r raw rb record ref rejected
    response result rgb right row sample scene score second seen seg segment segmentation sentence seq sequence set
    shape shard size small source speaker split src state stat step store stream summary table tag target task tensor
    test text tgt time timestamp title to token tokenized train training transcript transform type unlabeled uri url
    utf val valid validation value vector video view vocab w wav waveform wb weight width word x y z""".split()  # noqa: SIM905
)
_NUMBERED = re.compile(r"([a-z]*)\d{0,2}")
_LONGEST = 40
_LARGEST_NUMBER = 9999


def is_layout(key: object) -> bool:
    """True for `train`, `image_paths`, `fold2` or 7."""
    if type(key) is int:
        return abs(key) <= _LARGEST_NUMBER
    if type(key) is not str or len(key) > _LONGEST:
        return False
    parts = [_NUMBERED.fullmatch(part) for part in re.split(r"[_ ./-]", key.lower(), maxsplit=3)]
    return all(part is not None and _is_known(part[1]) for part in parts) and sum(map(str.isdigit, key)) <= 2


def _is_known(word: str) -> bool:
    singulars = (word, word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("ies") + "y")
    return not word or not _WORDS.isdisjoint(singulars)
