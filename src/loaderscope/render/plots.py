"""Bokeh figures on one time axis. They are made once, and then only their data is replaced."""

from __future__ import annotations

from typing import Any

import numpy as np
from bokeh.events import DoubleTap
from bokeh.models import (
    BoxZoomTool,
    ColumnDataSource,
    CustomJS,
    HoverTool,
    Image,
    Line,
    LinearColorMapper,
    Range1d,
    Scatter,
    VStrip,
    WheelZoomTool,
)
from bokeh.models.glyph import Glyph
from bokeh.models.renderers.glyph_renderer import GlyphRenderer
from bokeh.palettes import Viridis256
from bokeh.plotting import figure

from loaderscope.render import axes, palette
from loaderscope.render.binning import highest
from loaderscope.render.marks import KINDS, Mark
from loaderscope.render.picture import Heat, Picture
from loaderscope.render.scene import Scene

HEAT_COLOURS = Viridis256[::8]
HEIGHT = 178


class PlotSet:
    """The plots of a scene, by name. One is made when its picture first has something to show."""

    def __init__(self, scene: Scene | None = None) -> None:
        self.time = Range1d(start=0, end=1, min_interval=1000)
        self.plots: dict[str, Plot] = {}
        self.marks = ColumnDataSource(_mark_columns([]), name="marks")
        self._marked: list[Mark] = []
        if scene is not None:
            self.show(scene)
            whole = {"axis": self.time, "start": self.time.start, "end": self.time.end}
            for plot in self.plots.values():
                plot.figure.js_on_event(DoubleTap, CustomJS(args=whole, code="axis.setv({start, end})"))

    def show(self, scene: Scene) -> None:
        self.time.update(start=scene.start * 1000, end=scene.end * 1000)
        if scene.marks.shown != self._marked:
            self._marked = scene.marks.shown
            self.marks.data = _mark_columns(scene.marks.shown)
        for name, picture in scene.pictures.items():
            if not picture.is_empty:
                if name not in self.plots:
                    self.plots[name] = (LinePlot if picture.heat is None else HeatPlot)(name, picture, self)
                self.plots[name].show(picture)


def _mark_columns(marks: list[Mark]) -> dict[str, Any]:
    return {
        "time": [mark.time * 1000 for mark in marks],
        "until": [(mark.time + mark.seconds) * 1000 for mark in marks],
        "text": [mark.text for mark in marks],
        "colour": [KINDS[mark.kind].colour for mark in marks],
        "marker": [KINDS[mark.kind].marker for mark in marks],
        "alpha": [{"death": 0.9, "restart": 0.0}.get(mark.kind, 0.25) for mark in marks],
    }


class Plot:
    def __init__(self, name: str, picture: Picture, plot_set: PlotSet) -> None:
        self.extent = Range1d(start=1, end=10)
        drag = BoxZoomTool(dimensions="width")
        wheel = WheelZoomTool(dimensions="width", modifiers={"ctrl": True})
        self.figure = plot = figure(
            name=name,
            x_range=plot_set.time,
            y_range=self.extent,
            y_axis_type="log" if picture.unit == "seconds" else "linear",
            tools=[drag, wheel],
            active_drag=drag,
            active_scroll=wheel,
            toolbar_location=None,
            height=HEIGHT,
            sizing_mode="stretch_width",
            min_border_left=72,
            min_border_right=16,
            background_fill_alpha=0,
            border_fill_alpha=0,
            outline_line_color=None,
            css_variables={"--bokeh-font-size": "12px"},
        )
        for axis in plot.axis:
            axis.update(axis_line_alpha=0, major_tick_line_alpha=0, minor_tick_line_alpha=0)
        plot.xaxis[0].update(ticker=axes.time_ticker(), formatter=axes.time_ticks())
        plot.xgrid.visible = False
        plot.extra_y_ranges = {"marks": Range1d(start=0, end=1)}
        strips = VStrip(
            x0="time", x1="until", fill_alpha=0.15, line_alpha="alpha", fill_color="colour", line_color="colour"
        )
        shapes = Scatter(
            x="time", y=0.97, marker="marker", size=7, line_width=1.5, fill_color="colour", line_color="colour"
        )
        plot.add_glyph(plot_set.marks, strips, y_range_name="marks", level="annotation")
        symbols = plot.add_glyph(plot_set.marks, shapes, y_range_name="marks", level="annotation")
        plot.add_tools(HoverTool(renderers=[symbols], tooltips="@text", attachment="below"))

    def show(self, picture: Picture) -> None:
        raise NotImplementedError


class LinePlot(Plot):
    """All lines share one wide source, which costs a tenth of a source each."""

    def __init__(self, name: str, picture: Picture, plot_set: PlotSet) -> None:
        super().__init__(name, picture, plot_set)
        plot = self.figure
        plot.yaxis[0].update(ticker=axes.ticker(picture.unit), formatter=axes.ticks(picture.unit))
        plot.ygrid[0].update(grid_line_color=palette.GREY, grid_line_alpha=0.25)
        self.source = ColumnDataSource({"time": [], "line0": []}, name=f"{name} data")
        self.lines: list[GlyphRenderer[Glyph]] = []
        self._band: ColumnDataSource | None = None
        self._styles: list[tuple[str, str, str, float]] = []
        self._value = axes.hover(picture.unit)
        anchor = plot.add_glyph(self.source, Line(x="time", y=0.5, line_alpha=0), y_range_name="marks")
        self._hover = HoverTool(renderers=[anchor], mode="vline", formatters={"@time": axes.time_hover()})
        plot.add_tools(self._hover)

    def show(self, picture: Picture) -> None:
        values = np.array([line.values for line in picture.lines], np.float32)
        if picture.unit == "seconds":
            values = np.maximum(values, 1e-6)
        spare = np.full(len(picture.time), np.nan, np.float32)
        count = max(len(values), len(self.lines))
        columns = {f"line{index}": values[index] if index < len(values) else spare for index in range(count)}
        self.source.data = {"time": picture.time * 1000, **columns}
        styles = [(line.label, line.colour, line.dash, line.width) for line in picture.lines]
        if styles != self._styles:
            self._restyle(styles)
        self._show_band(picture)
        start, end = axes.extent(picture.unit, -highest(-values), highest(values))
        self.extent.update(start=start, end=end)

    def _restyle(self, styles: list[tuple[str, str, str, float]]) -> None:
        self._styles = styles
        for index, (_, colour, dash, width) in enumerate(styles):
            if index == len(self.lines):
                self.lines.append(
                    self.figure.add_glyph(self.source, Line(x="time", y=f"line{index}", line_join="round"))
                )
            self.lines[index].glyph.update(line_color=colour, line_dash=dash, line_width=width)
        rows = [(style[0], f"@line{index}{{custom}}") for index, style in enumerate(styles)]
        formatters = {**self._hover.formatters, **{f"@line{index}": self._value for index in range(len(styles))}}
        self._hover.update(tooltips=[("time", "@time{custom}"), *rows], formatters=formatters)

    def _show_band(self, picture: Picture) -> None:
        """One outline for each stretch without a gap."""
        xs = []
        ys = []
        if picture.band is not None:
            low, high = picture.band
            for first, stop in np.flatnonzero(np.diff(np.r_[False, ~np.isnan(low), False])).reshape(-1, 2):
                time = picture.time[first:stop] * 1000
                xs.append(np.r_[time, time[::-1]])
                ys.append(np.r_[low[first:stop], high[first:stop][::-1]].astype(np.float32))
        if self._band is None and xs:
            self._band = ColumnDataSource({"xs": xs, "ys": ys})
            self.figure.patches(
                "xs", "ys", source=self._band, color=palette.GREY, fill_alpha=0.22, line_alpha=0, level="underlay"
            )
        elif self._band is not None and (xs or self._band.data["xs"]):
            self._band.data = {"xs": xs, "ys": ys}


class HeatPlot(Plot):
    def __init__(self, name: str, picture: Picture, plot_set: PlotSet) -> None:
        super().__init__(name, picture, plot_set)
        self.figure.ygrid.visible = False
        self.figure.yaxis[0].update(ticker=axes.worker_ticker(), formatter=axes.worker_ticks())
        self.source = ColumnDataSource({name: [] for name in ("image", "x", "dw", "dh")}, name=f"{name} data")
        self._colours = LinearColorMapper(palette=HEAT_COLOURS, nan_color="rgba(0, 0, 0, 0)")
        glyph = Image(image="image", x="x", y=-0.5, dw="dw", dh="dh", color_mapper=self._colours)
        image = self.figure.add_glyph(self.source, glyph)
        rows = [("time", "$x{custom}"), ("worker", "$y{0}"), ("memory", "@image{custom}")]
        hover = HoverTool(
            renderers=[image], tooltips=rows, formatters={"$x": axes.time_hover(), "@image": axes.hover(picture.unit)}
        )
        self.figure.add_tools(hover)

    def show(self, picture: Picture) -> None:
        assert picture.heat is not None
        values, start, end = picture.heat
        self.source.data = {"image": [values], "x": [start * 1000], "dw": [(end - start) * 1000], "dh": [len(values)]}
        low, high = heat_scale(picture.heat)
        self._colours.update(low=low, high=high)
        self.extent.update(start=-0.5, end=len(values) - 0.5)


def heat_scale(heat: Heat) -> tuple[float, float]:
    return 0, axes.extent("bytes", 0, np.nan_to_num(highest(heat.values)))[1]
