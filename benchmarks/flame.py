"""What a capture costs the job, how soon its flamegraph is on screen, and how soon stacks come from a stuck job.

python benchmarks/flame.py
"""

import statistics
import tempfile
import time

from figures import show

from loaderscope.captures import captures
from loaderscope.captures.stacks import stacks
from loaderscope.model.records import BATCH

from support.browser import opened, served
from support.jobs import wait_for
from support.puppets import Puppets

ROUNDS = 3
SECONDS = 1.0
MAIN = """
import io, json
from PIL import Image

class Photos(Puppet):
    def __init__(self):
        super().__init__()
        file = io.BytesIO()
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (256, 256, 3), np.uint8)).save(file, "JPEG")
        self.photo = file.getvalue()
        self.label = json.dumps([{"box": [1.5, 2.5, 3.5, 4.5], "name": f"thing {number}"} for number in range(100)])

    def __getitem__(self, index):
        super().__getitem__(index)
        self.kept.append(np.ones(2**12, np.uint8))
        return np.asarray(Image.open(io.BytesIO(self.photo)))[:8, :8].copy(), len(json.loads(self.label))

if __name__ == "__main__":
    for batch in until_stopped(DataLoader(Photos(), batch_size=16, num_workers=1)):
        pass
"""


def fetch_time(node, start, end):
    wait_for(lambda: len(node.read(BATCH, start=end)))
    fetches = node.read(BATCH, start + 0.2, end)["fetch"]
    return statistics.median(fetches[fetches > 0].tolist())


def slow_down(job, target, **options):
    """The median fetch during a capture, against the one just before it."""
    before = time.time()
    time.sleep(SECONDS)
    asked = time.time()
    session = job.capturing(target, **options)
    began = time.time()
    time.sleep(SECONDS)
    ended = time.time()
    session.cancel()
    wait_for(session.poll)
    return fetch_time(target[0], began, ended) / fetch_time(target[0], before, asked)


def seconds_to_screen(job, page):
    """From the capture's end to the first drawn frame of its flamegraph."""
    frame = page.locator("iframe")
    old = frame.get_attribute("src") if frame.is_visible() else None
    page.get_by_role("button", name="Capture memory").click()
    page.locator(f"iframe:not([src='{old}'])").wait_for()
    page.frame_locator("iframe").locator(".d3-flame-graph-label", has_text="self.kept.append").first.wait_for()
    drawn, newest = time.time(), captures.listed(job.run)[0]
    return drawn - newest.started - newest.seconds


def seconds_to_stacks(job):
    began = time.monotonic()
    found = stacks(job.run)
    assert all(process.frames for process in found.processes)
    return time.monotonic() - began


def main():
    with tempfile.TemporaryDirectory() as folder, Puppets(folder, MAIN, env={"LOADERSCOPE_DIR": folder}) as job:
        target = job.process()
        job.order(target[1], "nothing")
        with served(job.path) as link, opened(link) as page:
            page.get_by_role("tab", name="Look inside").click()
            show("Capture's end to flamegraph on screen", [seconds_to_screen(job, page) for _ in range(ROUNDS)], "s")
        print("Fetch time during a capture (decoding a JPEG and parsing JSON), against the second before:")
        modes = {"default": {}, "native frames": {"native": True}, "Python allocators": {"python_allocators": True}}
        for label, options in modes.items():
            show(f"  {label}", [slow_down(job, target, **options) for _ in range(ROUNDS)], "×")
        show("Stacks of a healthy job", [seconds_to_stacks(job) for _ in range(ROUNDS)], "s")
        job.order(target[1], "hold_gil", wait=False)
        time.sleep(1)
        show("Stacks with a worker holding the GIL", [seconds_to_stacks(job) for _ in range(ROUNDS)], "s")


if __name__ == "__main__":
    main()
