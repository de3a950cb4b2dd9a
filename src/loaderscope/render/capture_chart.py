"""A capture's seconds as a plot: what memray saw, beside what the process and its allocators did."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from bokeh.models import ColumnDataSource
from bokeh.models.annotations.legends import Legend, LegendItem
from bokeh.plotting import figure

from loaderscope.captures.captures import Capture
from loaderscope.captures.explanation import growth_measure
from loaderscope.model.captures import Measure
from loaderscope.model.words import MIB
from loaderscope.render import palette


class _Series(NamedTuple):
    key: Measure | Literal["growth", "held"]
    label: str
    colour: str
    dash: str


_SERIES = (
    _Series("growth", "Measured growth", palette.BLUE, "solid"),
    _Series("held", "Held, by memray", palette.ORANGE, "solid"),
    _Series("malloc_used", "malloc, in use", palette.GREEN, "dashed"),
    _Series("malloc_free", "malloc, free", palette.PINK, "dashed"),
    _Series("arrow_pool", "Arrow's pool", palette.VIOLET, "dashed"),
)
_GRID = "rgba(138, 145, 156, 0.2)"


def unmeasured(capture: Capture) -> str:
    series = capture.about.series
    reasons = []
    if not series("malloc_used"):
        reasons.append("malloc's figures are missing: they need glibc 2.33 or newer, and no other allocator.")
    if not series("arrow_pool"):
        was_asked = bool(series("python_blocks"))
        reasons.append("Arrow is not loaded in this process." if was_asked else "Arrow's pool was not read.")
    return " ".join(reasons)


class Chart:
    """One figure whose data is replaced, since a new figure can be lost while the tab is first drawn."""

    def __init__(self) -> None:
        plot: Any = figure(height=190, sizing_mode="stretch_width", tools="", toolbar_location=None)
        self.figure = plot
        self._items = {}
        for key, label, colour, dash in _SERIES:
            source = ColumnDataSource({"seconds": [], "size": []}, name=f"capture {key} data")
            line = plot.line("seconds", "size", source=source, color=colour, line_dash=dash, line_width=2)
            self._items[key] = (source, LegendItem(label=label, renderers=[line]))
        items = [item for _, item in self._items.values()]
        plot.add_layout(Legend(items=items, background_fill_alpha=0, border_line_alpha=0, location="top"), "right")
        plot.background_fill_alpha = plot.border_fill_alpha = 0
        plot.outline_line_color = plot.axis.minor_tick_line_color = None
        plot.grid.grid_line_color = plot.axis.axis_line_color = plot.axis.major_tick_line_color = _GRID
        plot.axis.major_label_text_color = plot.axis.axis_label_text_color = plot.legend.label_text_color = palette.GREY
        plot.axis.axis_label_text_font_style = "normal"
        plot.xaxis.axis_label = "Seconds"
        plot.yaxis.axis_label = "MiB since the start"

    def show(self, capture: Capture) -> None:
        growth = growth_measure(is_worker=capture.process.role == "worker")
        for key, (source, item) in self._items.items():
            points: list[tuple[float, float]]
            if key == "held":
                points = [(point.seconds, point.heap) for point in capture.stacks.curve]
            else:
                points = _change(capture, growth if key == "growth" else key)
            source.data = {"seconds": [at for at, _ in points], "size": [size / MIB for _, size in points]}
            item.visible = bool(points)


def _change(capture: Capture, measure: Measure) -> list[tuple[float, float]]:
    known = list(capture.about.series(measure).items())
    return [(seconds, size - known[0][1]) for seconds, size in known]
