"""Everything that the page shows of one run: the choices, and the tabs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable

import panel as pn
import panel_material_ui as pmui

from loaderscope.model import words
from loaderscope.render import scope as scopes
from loaderscope.render import verdict
from loaderscope.render.markup import tag
from loaderscope.render.scope import Scope
from loaderscope.ui.changes import react
from loaderscope.ui.context import Context, Tab
from loaderscope.ui.elements import Html, choice, offer
from loaderscope.ui.feed import Feed
from loaderscope.ui.fixes_tab import FixesTab
from loaderscope.ui.inspect_tab import InspectTab
from loaderscope.ui.overview import Overview

OVERVIEW, INSPECT, FIXES = NAMES = ("Overview", "Look inside", "Fixes")
_WINDOWS = {"Whole run": 0, "Last minute": 60, "Last 5 min": 300, "Last 30 min": 1800, "Last 6 h": 21_600}
_MOST_LOADERS = 200
_DIRECTORIES = re.compile(r"(?<!\S)/[^\s']*/(?=python[\d.]*\s|[^\s/]+\.py(?:\s|$))")
"""Those of the interpreter and of the script, which say little and fill the line."""


class RunTabs:
    def __init__(self, context: Context, feed: Feed, changed: Callable[[], None]) -> None:
        self.context = context
        self._feed = feed
        self._changed = changed
        self.active = OVERVIEW
        self._chosen: Scope | None = None
        self._overview = Overview(context, feed, self.act, changed)
        self._tabs: dict[str, Tab] = {OVERVIEW: self._overview}
        self._summary = Html(align="center", styles={"min-width": "0"})
        self._loader = choice("Loader", 230, self._choose_loader)
        self._window = choice("Time", 135, self._choose_window)
        offer(self._window, _WINDOWS, 0)
        self._pause = pmui.Toggle(
            label="Pause",
            variant="outlined",
            size="small",
            width=84,
            height=36,
            sx={"height": 36, "py": 0},
            margin=0,
            align="center",
        )
        self._pause.param.watch(lambda event: react(self._set_paused, event.new), "value")
        bar = pn.Row(
            *(self._summary, self._loader, self._window, self._pause),
            sizing_mode="stretch_width",
            styles={"gap": "8px"},
        )
        self.view = pn.Column(bar, self._overview.view, sizing_mode="stretch_width", styles={"gap": "8px"})

    def tick(self) -> None:
        feed = self._feed
        context = self.context
        feed.refresh()
        # Until the viewer chooses, the page follows the findings. Not under another tab, which acts on the choice.
        if self._chosen is None and (self.active == OVERVIEW or context.loader is None):
            scope = feed.kept("scope", lambda: scopes.default_scope(feed.run, feed.findings()))
        else:
            scope = self._chosen or self._overview.scope
        if scope is not None and scope.loader is None and scope.node.loaders:
            scope = self._chosen = scopes.busiest(scope.node)
        self._overview.scope = scope
        if scope is not None:
            settings = scope.settings
            context.node = scope.node
            context.worker = scope.worker
            context.rank = settings.rank if settings else None
            context.loader = settings.number if settings else None
        self._show_choices(scope)
        self._tabs[self.active].tick()

    def _show_choices(self, scope: Scope | None) -> None:
        run = self._feed.run
        rank = self.context.rank
        command = self._feed.kept("command", lambda: run.command, 10)
        is_one = len(run.nodes) == 1 and len(scopes.ranks_of(run.nodes[0])) < 2
        where = None
        if scope is not None and not is_one:
            where = scope.node.name if rank is None else f"{scope.node.name}, rank {rank}"
        parts = [
            verdict.status_badge(run.status),
            where and tag("b", where),
            tag("code", _DIRECTORIES.sub("", command[:400], 2), title=command),
        ]
        self._summary.show(tag("div", *parts, class_="summary"))
        loaders = [(key, each) for key, each in scope.node.loaders.items() if each.rank == rank] if scope else []
        listed = [
            each for index, each in enumerate(loaders) if index < _MOST_LOADERS or each[1].number == self.context.loader
        ]
        labels = {words.printable(f"{each.number}: {each.dataset[:60]}"): key for key, each in listed}
        offer(self._loader, labels, scope and scope.loader)
        self._pause.label = "Resume" if self._pause.value else "Pause"
        self._window.visible = self.active == OVERVIEW
        self._pause.visible = self.active == OVERVIEW and (run.status == "running" or self._pause.value)

    def open(self, name: str) -> None:
        if name not in self._tabs:
            self._tabs[name] = (InspectTab if name == INSPECT else FixesTab)(self.context)
            self.view.append(self._tabs[name].view)
        self.active = name
        for each, tab in self._tabs.items():
            tab.view.visible = each == name

    def act(self, action: str) -> None:
        """What a click on the overview asks for."""
        verb, first, second, rest = [*action.split(" ", 3), "", "", ""][:4]
        scope = self._overview.scope
        if verb == "unzoom":
            self._overview.zoom_out()
        elif verb == "worker" and scope is not None:
            self._chosen = dataclasses.replace(scope, worker=None if _number(first) == scope.worker else _number(first))
        elif verb == "rank":
            name = action.split(" ", 2)[-1]
            node = next((node for node in self._feed.run.nodes if node.name == name), None)
            self._chosen = scopes.busiest(node, _number(first)) if node else None
        elif verb in ("try", "inspect"):
            rank = _number(first)
            loader = _number(second)
            if scope is None or (rank, loader) != (self.context.rank, self.context.loader):
                self._chosen = scopes.find(self._feed.run, rank, loader) or self._chosen
            self.tick()
            self.open(FIXES if verb == "try" else INSPECT)
            if isinstance(tab := self._tabs[self.active], FixesTab):
                tab.propose([rest], loader, rank)
        self._changed()

    def _choose_loader(self, key: int) -> None:
        if (scope := self._overview.scope) is not None and key in scope.node.loaders:
            self._chosen = Scope(scope.node, key)
        self._changed()

    def _choose_window(self, seconds: int) -> None:
        self._overview.window = seconds or None
        self._overview.zoom_out()

    def _set_paused(self, is_paused: bool) -> None:
        self._overview.is_paused = is_paused
        self._changed()


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None
