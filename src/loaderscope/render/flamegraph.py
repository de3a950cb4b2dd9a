"""memray's own flamegraph page, drawn afresh from a capture's summary. It needs no network, and may use none."""

from __future__ import annotations

import io
from datetime import datetime, timedelta, timezone
from importlib import resources
from typing import Any

from markupsafe import Markup
from memray import FileFormat, MemorySnapshot, Metadata
from memray.reporters.flamegraph import FlameGraphReporter

from loaderscope.captures.captures import Capture
from loaderscope.captures.naming import title_of
from loaderscope.model.captures import StackTotal, ViewName
from loaderscope.model.events import StoredFrame
from loaderscope.render.markup import content_policy, join, tag

_POLICY = "script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:"
# memray's warning about Python's pools names its own flags. The explanation says the same when it applies.
_HEAD = join([content_policy(_POLICY), tag("style", "main .alert {display: none}")])
_PLOTLY = resources.files("memray.reporters").joinpath("templates/assets/vendor/plotly.min.js")
_EMBEDDED_STYLE = Markup("""
.navbar-brand, .navbar .badge, .navbar.px-0, #memoryGraphButton, #themeToggle, [data-target="#statsModal"],
.navbar .form-check, [data-target="#helpModal"] {display: none !important}
.navbar {padding: 4px 8px !important} .navbar .btn, .navbar .form-control {font-size: 13px; padding: 2px 8px}
.navbar .form-inline, .navbar .btn-toolbar {flex-wrap: nowrap; white-space: nowrap}
.navbar .form-inline label {display: flex} .navbar .form-control {height: auto; width: 160px}
main .col {padding: 6px 4px !important; min-height: calc(100vh - 42px)}
[data-theme="dark"] .d3-flame-graph-label {color: white}
""")
_THEME_SCRIPT = Markup('document.documentElement.setAttribute("data-theme", "{}");')
_EMBEDDED_SCRIPT = Markup("""
// A sandboxed frame has no history, by which memray would enable this button.
history.pushState = () => setTimeout(() => document.getElementById("resetZoomButton").disabled = false);
// A new frame may run its script before it has a width, and then gets no resize event. memray would draw nothing.
addEventListener("load", () => {
  const chart = document.getElementById("chart");
  const isTooNarrow = () => chart.clientWidth && chart.querySelector("svg[width='0']");
  new ResizeObserver(() => isTooNarrow() && dispatchEvent(new Event("resize"))).observe(chart);
});
""")
_NO_PLOTS = "var Plotly = {newPlot() {}, relayout() {}, Icons: {}, Plots: {resize() {}}};"


class _Record:
    """What memray's reporter reads of an allocation record."""

    tid = -1

    def __init__(self, stack: StackTotal, places: list[tuple[str, str, int]]) -> None:
        self.size = stack.bytes
        self.n_allocations = stack.allocations
        self._places = [places[number] for number in stack.frames]

    def stack_trace(self) -> list[tuple[str, str, int]]:
        return self._places


def standalone(capture: Capture, view: ViewName = "held") -> str:
    """With the explanation above the graph, so that an empty one does not mislead whoever is sent the file."""
    sentences = filter(None, [capture.partial, *capture.explanation.evidence])
    title = tag("p", title_of(capture.process), class_="mb-1 text-muted")
    explained = tag("p", tag("b", capture.explanation.summary), " ", " ".join(sentences))
    container = '<div class="chart-container">'
    return _page(capture, view).replace(container, f"{title}{explained}{container}", 1)


def embedded(capture: Capture, view: ViewName, *, dark: bool = False) -> str:
    """For a sandboxed frame. It leaves out memray's plot of RSS, whose library is four fifths of the page."""
    page = _page(capture, view)
    if _PLOTLY.is_file():
        page = page.replace(_PLOTLY.read_text(encoding="utf-8"), _NO_PLOTS, 1)
    theme = _THEME_SCRIPT.format("dark" if dark else "light")
    added = join([tag("style", _EMBEDDED_STYLE), tag("script", theme, _EMBEDDED_SCRIPT)])
    return page.replace("</head>", f"{added}</head>", 1)


def _page(capture: Capture, view: ViewName) -> str:
    frames = capture.stacks.frames
    started = capture.about.started
    places = [(frame.function, frame.file, frame.line or 0) for frame in frames]
    records: Any = [_Record(stack, places) for stack in capture.stacks.view(view).stacks]
    curve = [
        MemorySnapshot(round(1000 * (started + point.seconds)), point.rss, point.heap) for point in capture.stacks.curve
    ]
    # With every file confidential, memray opens none for its source lines.
    reporter = FlameGraphReporter.from_snapshot(
        records, memory_records=curve, native_traces=False, confidential_files="all"
    )
    _label_with_source(reporter.data["strings"], reporter.data["nodes"]["name"], frames)
    page = io.StringIO()
    reporter.render(
        page, _metadata(capture), show_memory_leaks=view == "held", merge_threads=True, inverted=False, no_web=True
    )
    return page.getvalue().replace("<head>", f"<head>{_HEAD}", 1)


def _label_with_source(strings: list[str], names: list[int], frames: list[StoredFrame]) -> None:
    """New strings are added, and none is changed: the others are shared with fields that the page uses as markup."""
    labels = {}
    for frame in frames:
        labels[f"{frame.function} at {frame.file}:{frame.line or 0}"] = len(strings)
        strings.append(frame.source or frame.function)
    names[:] = [labels.get(strings[name], name) for name in names]


def _metadata(capture: Capture) -> Metadata:
    start = datetime.fromtimestamp(capture.about.started, timezone.utc)
    return Metadata(
        start_time=start,
        end_time=start + timedelta(seconds=capture.about.seconds),
        total_allocations=capture.stacks.allocations,
        total_frames=len(capture.stacks.frames),
        peak_memory=capture.stacks.peak.bytes,
        command_line=title_of(capture.process),
        pid=capture.process.pid,
        main_thread_id=0,
        python_allocator=capture.stacks.allocator,
        has_native_traces=capture.about.native,
        trace_python_allocators=capture.about.python_allocators,
        file_format=FileFormat.ALL_ALLOCATIONS,
    )
