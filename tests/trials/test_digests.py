import collections
import dataclasses
import threading
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from loaderscope.trials.child import digests


@dataclasses.dataclass
class Pair:
    left: object


def batches():
    large = torch.zeros(300_000)
    changed = large.clone()
    changed[123_457] = 1
    return [
        *(large, changed, large.double(), large.reshape(2, -1), large.bfloat16(), torch.eye(3).to_sparse()),
        *(torch.arange(6)[::2], torch.arange(6)[1::2], torch.tensor(1), torch.tensor([]), torch.ones(1).expand(4)),
        *(np.zeros(3), np.float64(0), np.array(["a", None], object), np.array(["b", None], object)),
        *(1, 1.0, True, None, 10**5000, "a", b"a", "\ud800", Path("a"), Path("b"), {1, 2}, {1, 3}),
        *([1, 2], (1, 2), [[1], 2], [[1, 2]], {"a": 1}, {"b": 1}, collections.deque([1]), collections.deque([2])),
        *(Pair(torch.ones(2)), Pair(torch.zeros(2)), Image.new("L", (4, 4), 1), Image.new("L", (4, 4), 2)),
    ]


def test_equal_batches_agree_and_all_others_differ():
    first, second = ([digests.of_batch(batch) for batch in batches()] for _ in range(2))
    assert first == second
    assert None not in first
    assert len(set(first)) == len(first)


def test_what_cannot_be_read_has_no_digest():
    assert digests.of_batch({"lock": threading.Lock()}) is None


def test_samples_are_recognised_in_batches_of_another_make_up():
    def collate(numbers):
        return torch.utils.data.default_collate([{"x": np.full(2, n), "name": str(n)} for n in numbers])

    assert digests.of_samples(collate([1, 2, 3])) == digests.of_samples(collate([1])) + digests.of_samples(
        collate([2, 3])
    )
    assert len(set(digests.of_samples(collate([1, 2, 3])))) == 3
