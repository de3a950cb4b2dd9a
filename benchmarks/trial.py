"""How long the demo takes from a finding's Try button to the result, in a real browser, and what a trial costs the job.

python benchmarks/trial.py [--rounds 2] [--example copy-on-write] [--screenshot FILE]
"""

import argparse
import sys
import tempfile
import time

import numpy as np
from figures import show

from loaderscope import examples
from loaderscope.model import records, words
from loaderscope.trials import folder as folders

from support.browser import opened, served
from support.jobs import Job, wait_for


def try_once(page, run):
    """Seconds from the click on the finding until the code to paste is shown."""
    earlier = len(folders.trials_of(run))
    page.get_by_role("tab", name="Overview").click()
    finding = page.get_by_role("button", name="Try: ").first
    finding.wait_for()
    began = time.monotonic()
    finding.click()
    page.get_by_role("button", name="Try", exact=True).click()
    page.get_by_role("button", name="Cancel").wait_for()
    page.locator("pre.paste").wait_for()
    seconds = time.monotonic() - began
    assert len(folders.trials_of(run)) == earlier + 1
    page.get_by_role("button", name="Cancel").wait_for(state="detached")
    return seconds


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--example", default="copy-on-write", choices=["copy-on-write", "shared-handle"])
    parser.add_argument("--screenshot")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Job(folder, command=[sys.executable, examples.script(given.example)]) as job,
        served(wait_for(lambda: job.run).path) as link,
        opened(link) as page,
    ):
        seconds = []
        for round_ in range(given.rounds):
            seconds.append(try_once(page, job.path))
            if given.screenshot and not round_:
                page.screenshot(path=given.screenshot)
        states = [folders.load(each) for each in folders.trials_of(job.path)]
        batches = job.run.nodes[0].read(records.BATCH)
    show("From the finding to the result", seconds, "s", 1)
    print(states[0].variants[1].summary)
    # The fork falls into the step of the first batch after the trial has started.
    usual = float(np.nanmedian(batches["step"]))
    near = [batches["step"][abs(batches["time"] - state.started - 0.5) < 1] for state in states]
    pauses = ", ".join(words.duration(float(np.nanmax(steps)) - usual) for steps in near)
    print(f"The job's longest extra pause around each snapshot: {pauses}; its usual step is {words.duration(usual)}")


if __name__ == "__main__":
    main()
