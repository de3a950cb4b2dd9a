"""The grid of plots, each under its caption. It is plain Bokeh: forty Panel objects took seconds to appear."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable

import panel as pn
from bokeh.events import DoubleTap, Event, RangesUpdate
from bokeh.models import Column, InlineStyleSheet
from bokeh.models.widgets.markups import Div
from markupsafe import Markup

from loaderscope.render import captions, markup
from loaderscope.render.plots import PlotSet
from loaderscope.render.scene import Scene

_GRID = {"display": "grid", "gap": "10px", "grid-template-columns": "repeat(auto-fit, minmax(max(380px, 40%), 1fr))"}
_CARD = {"border": "1px solid rgba(138, 145, 156, 0.3)", "border-radius": "8px", "min-width": "0", "height": "100%"}


class _Card:
    def __init__(self, sheet: InlineStyleSheet) -> None:
        self.caption = _text(sheet)
        self.footnote = _text(sheet)
        self.column = Column(children=[self.caption, self.footnote], sizing_mode="stretch_width")
        self.has_plot = False


class Cards:
    def __init__(self, zoomed: Callable[[Event], None], zoomed_out: Callable[[], None]) -> None:
        self._zoomed = zoomed
        self._zoomed_out = zoomed_out
        self._plot_set = PlotSet()
        self.is_complete = False
        self._sheet = InlineStyleSheet(css=markup.STYLE + ".bk-clearfix { width: 100% }")
        self._places: dict[str, int] = {}
        self._cards: dict[str, _Card] = {}
        self._grid = Column(sizing_mode="stretch_width", styles=dict(_GRID))
        self.view = pn.pane.Bokeh(self._grid, sizing_mode="stretch_width", margin=0, autodispatch=False)

    def show(self, scene: Scene, *, first_only: bool) -> None:
        """Each plot takes a tenth of a second to make, so a new page starts with its first row."""
        self.is_complete = not first_only
        if first_only:
            scene = dataclasses.replace(scene, pictures=dict(list(scene.pictures.items())[:2]))
        self._plot_set.show(scene)
        document = self._grid.document
        adds_plots = not all(name in self._cards and self._cards[name].has_plot for name in self._plot_set.plots)
        # Bokeh lists the document's models anew after each change of layout, unless it is frozen.
        with document.models.freeze() if document is not None and adds_plots else contextlib.nullcontext():
            self._arrange(scene)

    def _arrange(self, scene: Scene) -> None:
        for place, (name, picture) in enumerate(scene.pictures.items()):
            if name not in self._cards:
                self._cards[name] = _Card(self._sheet)
            card = self._cards[name]
            if self._places.get(name) != place:
                self._places[name] = place
                card.column.update(styles=_CARD | {"order": str(place)})
            if not card.has_plot and name in self._plot_set.plots:
                figure = self._plot_set.plots[name].figure
                figure.on_event(RangesUpdate, self._zoomed)
                figure.on_event(DoubleTap, self._zoomed_out)
                card.column.children = [card.caption, figure, card.footnote]
                card.has_plot = True
            _write(card.caption, captions.caption(picture))
            _write(card.footnote, captions.footnote(picture))
        for name, card in self._cards.items():
            card.column.visible = name in scene.pictures
            if card.column.visible and name in self._plot_set.plots:
                self._plot_set.plots[name].figure.visible = not scene.pictures[name].is_empty
        if len(self._grid.children) < len(self._cards):
            self._grid.children = [card.column for card in self._cards.values()]


def _text(sheet: InlineStyleSheet) -> Div:
    return Div(sizing_mode="stretch_width", margin=0, disable_math=True, stylesheets=[sheet])


def _write(div: Div, content: Markup) -> None:
    div.text = str(markup.tag("div", content, class_="ls"))
