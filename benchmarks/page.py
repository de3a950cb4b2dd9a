"""What the page costs: first plot, zoom, the server's memory, and its CPU while people watch.

python benchmarks/page.py [week|long|nodes|viewers|soak]...     (default: week viewers)
"""

import contextlib
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.browser import chromium, opened, plotted, serve
from support.generated import generate, leak_finding

DAY, MIB = 86_400, 2**20
PAINTED = """() => {
    const plot = window.Bokeh?.documents[0]?.get_model_by_name("workers")
    return plot && Bokeh.index.find_one(plot)?.has_finished()
}"""
COMPLETE = "window.Bokeh?.documents[0]?.get_model_by_name('heap')"
ZOOM = """([start, end]) => new Promise((done) => {
    const document = Bokeh.documents[0], plot = document.get_model_by_name("workers"), began = performance.now()
    const source = document.get_model_by_name("workers data")
    source.properties.data.change.connect(() => requestAnimationFrame(() => done(performance.now() - began)))
    plot.x_range.setv({start, end})
    Bokeh.index.find_one(plot).trigger_ranges_update_event()
})"""


def spread(values, unit):
    return f"{statistics.median(values):.2f} {unit} ({min(values):.2f} to {max(values):.2f}, n={len(values)})"


def peak_rss(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def cpu_percent(process, seconds):
    before, began = sum(process.cpu_times()[:2]), time.monotonic()
    time.sleep(seconds)
    return 100 * (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began)


@contextlib.contextmanager
def live_run(seconds, workers, nodes=1, **options):
    """A generated run that goes on growing, and a started server for it."""
    with tempfile.TemporaryDirectory() as folder:
        made = generate(Path(folder, "run"), seconds, workers, nodes, live=True, findings=[leak_finding()], **options)
        stop = threading.Event()

        def grow():
            while not stop.wait(0.5):
                for node in made:
                    node.advance()

        grower = threading.Thread(target=grow)
        grower.start()
        try:
            with contextlib.redirect_stdout(sys.stderr), serve(Path(folder, "run")) as server:
                yield server.link, psutil.Process(server.process.pid)
        finally:
            stop.set()
            grower.join()


def say(text):
    print(text, file=sys.__stdout__, flush=True)


def large_run(title, *shape, **options):
    with live_run(*shape, **options) as (link, server), chromium():
        firsts = []
        for _ in range(3):
            with opened("about:blank") as page:  # a fresh browser cache each time
                began = time.monotonic()
                page.goto(link, wait_until="commit")
                page.wait_for_function(PAINTED, polling=50)
                firsts.append(time.monotonic() - began)
        with opened(link) as page:
            page.wait_for_function(COMPLETE)
            time.sleep(8)  # until the sessions above have been dropped
            cpu = [cpu_percent(server, 5) for _ in range(3)]
            first, *_, last = plotted(page, "workers")
            spans = [(last - first) / 4, (last - first) / 40, 1_500_000, 300_000, 60_000]
            zooms = []
            for span in spans:
                zooms.append(page.evaluate(ZOOM, [last - 20_000 - span, last - 20_000]) / 1000)
                time.sleep(1)
        say(f"{title}: first plot {spread(firsts, 's')}, the very first {firsts[0]:.2f} s; zoom {spread(zooms, 's')}")
        say(f"  server: peak RSS {peak_rss(server):.0f} MiB; CPU with the page open {spread(cpu, '%')}")


def viewers():
    """Twenty browsers would need more cores than the server, so all but one are bare websocket clients."""
    for workers in (2, 64):
        with live_run(240, workers) as (link, server), opened(link) as page:
            page.wait_for_function(COMPLETE)
            time.sleep(2)
            alone = [cpu_percent(server, 4) for _ in range(2)]
            say(f"{workers} workers, every plot redrawn as data arrives: one viewer {spread(alone, '%')}")
            if workers == 64:
                page.evaluate(LISTENERS, 19)
                page.wait_for_function("heard.filter(Boolean).length === 19")
                time.sleep(5)
                crowd = [cpu_percent(server, 4) for _ in range(2)]
                heard = page.evaluate("heard.filter((at) => at > Date.now() - 4000).length")
                say(f"  20 viewers: {spread(crowd, '%')}, {heard} of 19 more up to date, {peak_rss(server):.0f} MiB")


LISTENERS = """async (count) => {
    window.heard = []
    for (let index = 0; index < count; index++) {
        const token = (await (await fetch(location.href)).text()).match(/"token":"([^"]+)"/)[1]
        const socket = new WebSocket(`ws://${location.host}/ws`, ["bokeh", token])
        socket.onmessage = ({data}) => { if (data.includes?.("PATCH-DOC")) heard[index] = Date.now() }
        await new Promise((done) => socket.addEventListener("message", done, {once: true}))
        const send = (msgtype, content) =>
            [{msgid: msgtype, msgtype}, {}, content].forEach((part) => socket.send(JSON.stringify(part)))
        send("PULL-DOC-REQ", {})
        const ready = {type: "event", name: "document_ready", values: {type: "map"}}
        send("PATCH-DOC", {events: [{kind: "MessageSent", msg_type: "bokeh_event", msg_data: ready}]})
    }
}"""


def soak():
    with live_run(240, 64) as (link, server), opened(link) as page:
        page.wait_for_function(PAINTED)
        tools = page.context.new_cdp_session(page)
        for elapsed in (20, 40, 60, 80):
            page.wait_for_timeout(20_000)
            tools.send("HeapProfiler.collectGarbage")
            browser = tools.send("Runtime.getHeapUsage")["usedSize"] / MIB
            say(f"after {elapsed} s: server {server.memory_info().rss / MIB:.0f} MiB, script heap {browser:.1f} MiB")


PARTS = {
    "week": lambda: large_run("7 days, 64 workers", 7 * DAY, 64),
    "long": lambda: large_run("70 days, 64 workers", 70 * DAY, 64),
    "nodes": lambda: large_run("64 nodes of 64 workers, 6 hours", DAY // 4, 64, 64, disk_cap=16 * MIB),
    "viewers": viewers,
    "soak": soak,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or ("week", "viewers"):
        PARTS[name]()
