"""A capture's seconds as a plot: what memray saw, beside what the process and its allocators did."""

from __future__ import annotations

from typing import Any

from bokeh.models import Legend
from bokeh.plotting import figure

from loaderscope.charts import palette
from loaderscope.flamegraph.captures import Capture
from loaderscope.words import MIB

_ALLOCATORS = (
    ("malloc_used", "malloc, in use", palette.GREEN),
    ("malloc_free", "malloc, free", palette.PINK),
    ("arrow_pool", "Arrow's pool", palette.VIOLET),
)
_GRID = "rgba(138, 145, 156, 0.2)"


def unmeasured(capture: Capture) -> str:
    def has(measure: str) -> bool:
        return any(sample[measure] is not None for sample in capture.about["samples"])

    reasons = {
        "malloc_used": "malloc's figures are missing: they need glibc 2.33 or newer, and no other allocator.",
        "arrow_pool": "Arrow is not loaded in this process." if has("python_blocks") else "Arrow's pool was not read.",
    }
    return " ".join(reason for measure, reason in reasons.items() if not has(measure))


def chart(capture: Capture, *, dark: bool) -> Any:
    plot: Any = figure(height=190, sizing_mode="stretch_width", tools="", toolbar_location=None)
    growth = "private" if capture.process.role == "worker" else "anonymous"
    curve = [(point["seconds"], point["heap"]) for point in capture.stacks["curve"]]
    series = [
        ("Measured growth", _change(capture, growth), palette.BLUE, "solid"),
        ("Held, by memray", curve, palette.ORANGE, "solid"),
        *((label, _change(capture, measure), colour, "dashed") for measure, label, colour in _ALLOCATORS),
    ]
    items = []
    for label, points, colour, dash in series:
        if points:
            seconds, sizes = [at for at, _ in points], [size / MIB for _, size in points]
            items.append((label, [plot.line(seconds, sizes, color=colour, line_dash=dash, line_width=2)]))
    ink = "#c9ced6" if dark else "#4a505a"
    legend = Legend(items=items, background_fill_alpha=0, border_line_alpha=0, label_text_color=ink, location="top")
    plot.add_layout(legend, "right")
    plot.background_fill_alpha = plot.border_fill_alpha = 0
    plot.outline_line_color = plot.axis.minor_tick_line_color = None
    plot.grid.grid_line_color = plot.axis.axis_line_color = plot.axis.major_tick_line_color = _GRID
    plot.axis.major_label_text_color = plot.axis.axis_label_text_color = ink
    plot.axis.axis_label_text_font_style = "normal"
    plot.xaxis.axis_label, plot.yaxis.axis_label = "Seconds", "MiB since the start"
    return plot


def _change(capture: Capture, measure: str) -> list[tuple[float, float]]:
    known = [(sample["seconds"], sample[measure]) for sample in capture.about["samples"] if sample[measure] is not None]
    return [(seconds, size - known[0][1]) for seconds, size in known]
