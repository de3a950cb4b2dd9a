"""One viewer's page: which run it shows, and the clock that keeps it fresh."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

import panel as pn
import panel_material_ui as pmui
from panel.util import edit_readonly

from loaderscope import examples
from loaderscope.model import words
from loaderscope.model.errors import LoaderscopeError
from loaderscope.render.markup import notice, tag
from loaderscope.store import home
from loaderscope.ui import tabs
from loaderscope.ui.changes import as_one_message
from loaderscope.ui.context import Context
from loaderscope.ui.demo_jobs import DemoJobs
from loaderscope.ui.elements import Html, choice, offer
from loaderscope.ui.feed import feed_of
from loaderscope.ui.tabs import RunTabs

_TICK_MS = 1000
_VIEWERS_A_SECOND = 25
_LIST_SECONDS = 3.0
_MOST_RUNS = 100
_THEME = {
    "light": {"palette": {"primary": {"main": "#1a73b8"}}},
    "dark": {"palette": {"primary": {"main": "#56b4e9"}, "background": {"default": "#15181c", "paper": "#15181c"}}},
}
_COMMON = {"typography": {"fontFamily": "system-ui, sans-serif", "button": {"textTransform": "none"}}}
_NO_APP_BAR = {"& .MuiAppBar-root, & .main > div > .MuiToolbar-root": {"display": "none"}}


class Page:
    def __init__(self, run: Path | None, *, demo: DemoJobs | None = None) -> None:
        """Without a run, it shows the newest, and moves on to a newer one when that has ended."""
        self._named = self._chosen = run
        self._demo = demo
        self._document = pn.state.curdoc
        self._embedded = argument("embed") == "1"
        self._path: Path | None = None
        self._tabs: RunTabs | None = None
        self._listed: list[Path] = []
        self._listed_at = -_LIST_SECONDS
        self._top = Html(on_action=self._open_tab, align="center")
        self._message = Html()
        self._picker = choice("Example" if demo else "Run", 250, self._choose)
        self._body = pn.Column(self._message, sizing_mode="stretch_width")
        theme = pmui.ThemeToggle(margin=0, align="center")
        line = {"gap": "8px", "border-bottom": "1px solid rgba(138, 145, 156, 0.3)"}
        bar = pn.Row(
            self._top,
            self._picker,
            theme,
            sizing_mode="stretch_width",
            height=44 if self._embedded else 56,
            styles=line,
        )
        spacing = {"gap": "10px", "padding": "0 10px 10px" if self._embedded else "0 20px 20px"}
        self.view = pmui.Page(
            main=[pn.Column(bar, self._body, sizing_mode="stretch_width", styles=spacing)],
            title="loaderscope",
            template=Path(__file__).with_name("page.html"),
            busy_indicator=None,
            theme_toggle=False,
            theme_config={mode: config | _COMMON for mode, config in _THEME.items()},
            sx=_NO_APP_BAR,
        )
        _ignore_busy(self.view)
        self._is_drawn = False
        self._turn = 0
        self._update()
        pn.state.onload(self._drawn)
        self._document.add_periodic_callback(self._tick_if_watched, _TICK_MS)
        self._document.on_session_destroyed(lambda session: self._leave())

    def _drawn(self) -> None:
        self._is_drawn = True
        self.tick()

    def _tick_if_watched(self) -> None:
        """Nothing is sent to a viewer who has left, or has not taken the last update yet."""
        connections = self._document.session_context.session._subscribed_connections
        sockets = [connection._socket.ws_connection for connection in connections]
        # Each update costs the server about 10 ms, so a large crowd takes turns.
        viewers = sum(each.connection_count > 0 for each in self._document.session_context.server_context.sessions)
        self._turn += 1
        is_due = self._turn % (1 + viewers // _VIEWERS_A_SECOND) == 0
        if is_due and any(socket is not None and not socket.stream.writing() for socket in sockets):
            self.tick()

    def tick(self) -> None:
        # Panel drops what changes while the browser is still drawing the page.
        if self._is_drawn:
            with as_one_message(self._document):
                self._update()

    def _update(self) -> None:
        try:
            self._follow()
            if self._tabs is not None:
                self._tabs.context.dark = self.view.dark_theme
                self._tabs.tick()
            without_run = _STARTING if self._demo else _WAITING
            self._message.show(None if self._path else without_run)
        except LoaderscopeError as error:
            self._message.show(notice(str(error), "critical"))
        self._show_top()

    def _follow(self) -> None:
        if self._demo is not None:
            titles = {example.title: name for name, example in examples.CATALOGUE.items()}
            offer(self._picker, titles, self._demo.example or examples.DEFAULT)
            wanted = self._demo.run
        else:
            if time.monotonic() > self._listed_at + _LIST_SECONDS or not self._listed:
                self._listed = self._list_runs()
                self._listed_at = time.monotonic()
            is_live = self._tabs is not None and self._tabs.context.run.status == "running"
            wanted = self._chosen or (self._path if is_live else next(iter(self._listed), None))
            runs = dict.fromkeys([*self._listed, *filter(None, [self._named, wanted])])
            offer(self._picker, {} if self._embedded else _labels(list(runs)), wanted)
        if wanted != self._path:
            self._leave()
            self._path = wanted
            self._body.objects = [self._message]
        if wanted is not None and self._tabs is None:
            feed = feed_of(wanted)
            context = Context(feed.run, self._document, embedded=self._embedded)
            self._tabs = RunTabs(context, feed, self.tick)
            self._body.objects = [self._message, self._tabs.view]

    def _list_runs(self) -> list[Path]:
        return [] if self._embedded and self._named else [run.resolve() for run in home.listed_runs()[:_MOST_RUNS]]

    def _show_top(self) -> None:
        active = self._tabs.active if self._tabs else None
        buttons = [
            tag("button", name, role="tab", aria_selected=str(name == active).lower(), data_action=name)
            for name in (tabs.NAMES if self._tabs else ())
        ]
        brand = None if self._embedded else tag("div", "loader", tag("span", "scope"), class_="brand")
        self._top.show(tag("div", brand, tag("div", *buttons, role="tablist"), class_="top"))

    def _open_tab(self, name: str) -> None:
        if self._tabs is not None and name in tabs.NAMES:
            self._tabs.open(name)
            self.tick()

    def _choose(self, value: str | Path) -> None:
        """An example's name in the demo, and otherwise a run."""
        if self._demo is not None:
            self._demo.switch(str(value))
        else:
            self._chosen = Path(value)
        self.tick()

    def _leave(self) -> None:
        if self._tabs is not None:
            self._tabs.context.closed.set()
            self._tabs = None


_STARTING = tag("div", tag("h2", "Starting the job…"), class_="empty")
_WAITING = tag(
    "div",
    tag("h2", "No run yet"),
    tag("p", "Start a job under loaderscope, and it appears here by itself."),
    tag("pre", "loaderscope run train.py"),
    tag("p", "Or see a real problem in a built-in job:"),
    tag("pre", "loaderscope demo"),
    class_="empty",
)


def _ignore_busy(view: pmui.Page) -> None:
    """A page follows one flag for the whole server, so that each viewer's event would update every other page."""
    with edit_readonly(view):
        view.busy = False  # it was a reference up to panel-material-ui 0.16, and has had a watcher since
    while getattr(view, "_busy_watchers", None):
        pn.state.param.unwatch(view._busy_watchers.pop())
    view._watch_busy = lambda: None


def _labels(runs: list[Path]) -> dict[str, Path]:
    names = [run.name for run in runs]
    return {words.printable(run.name if names.count(run.name) == 1 else str(run)): run for run in runs}


def argument(name: str) -> str:
    """From the query of this viewer's link."""
    with contextlib.suppress(LookupError):
        return str(pn.state.session_args[name][0].decode(errors="replace"))
    return ""
