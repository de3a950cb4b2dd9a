"""The grid of plots, each under its caption. It is plain Bokeh: forty Panel objects took seconds to appear."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import panel as pn
from bokeh.events import DoubleTap, RangesUpdate
from bokeh.models import Column, InlineStyleSheet
from bokeh.models.widgets.markups import Div
from markupsafe import Markup

from loaderscope.render import captions, markup
from loaderscope.render.plots import Board
from loaderscope.render.scene import Scene

_GRID = {"display": "grid", "gap": "10px", "grid-template-columns": "repeat(auto-fit, minmax(max(380px, 40%), 1fr))"}
_CARD = {"border": "1px solid rgba(138, 145, 156, 0.3)", "border-radius": "8px", "min-width": "0", "height": "100%"}


class Cards:
    def __init__(self, zoomed: Callable[[Any], None], zoomed_out: Callable[[], None]) -> None:
        self._zoomed = zoomed
        self._zoomed_out = zoomed_out
        self._board = Board()
        self.is_complete = False
        self._sheet = InlineStyleSheet(css=markup.STYLE + ".bk-clearfix { width: 100% }")
        self._places: dict[str, int] = {}
        self._cards: dict[str, Any] = {}
        self._grid = Column(sizing_mode="stretch_width", styles=dict(_GRID))
        self.view = pn.pane.Bokeh(self._grid, sizing_mode="stretch_width", margin=0, autodispatch=False)

    def show(self, scene: Scene, *, first_only: bool) -> None:
        """Each plot takes a tenth of a second to make, so a new page starts with its first row."""
        self.is_complete = not first_only
        if first_only:
            scene = dataclasses.replace(scene, pictures=dict(list(scene.pictures.items())[:2]))
        self._board.show(scene)
        document = self._grid.document
        adds_plots = any(
            len(self._cards[name].children) < 3 if name in self._cards else True for name in self._board.plots
        )
        # Bokeh lists the document's models anew after each change of layout, unless it is frozen.
        with document.models.freeze() if document is not None and adds_plots else contextlib.nullcontext():
            self._arrange(scene)

    def _arrange(self, scene: Scene) -> None:
        for place, (name, picture) in enumerate(scene.pictures.items()):
            card = self._cards.get(name) or self._new_card(name)
            if self._places.get(name) != place:
                self._places[name] = place
                card.styles = _CARD | {"order": str(place)}
            if len(card.children) == 2 and name in self._board.plots:
                figure = self._board.plots[name].figure
                figure.on_event(RangesUpdate, self._zoomed)
                figure.on_event(DoubleTap, self._zoomed_out)
                card.children = [card.children[0], figure, card.children[-1]]
            _write(card.children[0], captions.caption(picture))
            _write(card.children[-1], captions.footnote(picture))
        for name, card in self._cards.items():
            card.visible = name in scene.pictures
            if card.visible and name in self._board.plots:
                self._board.plots[name].figure.visible = not scene.pictures[name].is_empty
        if len(self._grid.children) < len(self._cards):
            self._grid.children = list(self._cards.values())

    def _new_card(self, name: str) -> Any:
        texts = [Div(sizing_mode="stretch_width", margin=0, disable_math=True, stylesheets=[self._sheet]) for _ in "ab"]
        self._cards[name] = Column(children=list(texts), sizing_mode="stretch_width")
        return self._cards[name]


def _write(div: Div, content: Markup) -> None:
    div.text = str(markup.tag("div", content, class_="ls"))
