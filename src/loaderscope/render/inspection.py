"""Stacks, slow lines and captures as HTML, for the "Look inside" tab and for notebooks."""

from __future__ import annotations

import time
from collections.abc import Iterable

from markupsafe import Markup

from loaderscope.captures import api, naming, stacks, timing
from loaderscope.captures.captures import Capture, Listed
from loaderscope.model import words
from loaderscope.model.captures import ViewName
from loaderscope.render.markup import button, join, notice, row, sentence, table, tag, term

STYLE = """
.bar { align-items: center; display: flex; flex-wrap: wrap; gap: 8px; }
.bar .push { margin-left: auto; }
.spaced { display: grid; gap: 8px; grid-template-columns: minmax(0, 1fr); }
.ls .notice ul { margin-top: 4px; padding-left: 18px; }
.group { background: var(--wash); border-radius: 6px; padding: 8px 12px; }
.frame { padding: 1px 0; }
.frame code { margin-left: 8px; }
.ls th, .ls td:first-child { white-space: nowrap; }
.ls td { overflow-wrap: anywhere; vertical-align: top; }
progress { accent-color: var(--accent); width: 240px; }
"""
_VIEWS = {
    "held": ("Still held", "What was allocated during the capture, and not freed by its end."),
    "peak": ("Peak", "What was held at the moment when the capture's allocations were largest."),
}
_MOST_GROUPS = 24
_MOST_LISTED = 100


def progress(text: str, share: float | None, *, cancellable: bool = False) -> Markup:
    meter = tag("progress", value=None if share is None else f"{share:.2f}")
    cancel = button("Cancel", "cancel", hint="Stop now, and keep what was recorded.") if cancellable else None
    return tag("div", meter, tag("span", f"{text}…"), cancel, class_="bar")


def _section(title: str, *content: object) -> Markup:
    head = tag("div", tag("h2", title), tag("span", button("Close", "close"), class_="push"), class_="bar")
    return tag("div", head, *content, class_="spaced")


def stack_groups(found: stacks.Stacks) -> Markup:
    groups = stacks.groups(found)
    title = f"Stacks at {time.strftime('%H:%M:%S')}" if found.processes else "Last stacks of what crashed"
    more = len(groups) - _MOST_GROUPS
    rest = tag("p", sentence(f"{more:,} more, which `loaderscope stacks` lists."), class_="muted") if more > 0 else None
    return _section(title, *map(_group, groups[:_MOST_GROUPS]), rest)


def _group(group: stacks.Group) -> Markup:
    everything = tag(
        "details", tag("summary", "All frames, innermost first", class_="muted"), *map(_frame, group.frames)
    )
    return tag(
        "div",
        tag("h3", group.title),
        *(tag("p", note) for note in group.notes),
        *map(_frame, group.own or group.frames[:1]),
        tag("p", group.inside, class_="muted") if group.inside else None,
        everything if group.frames else None,
        class_="group",
    )


def _frame(frame: stacks.Frame) -> Markup:
    place = tag("span", frame.place, title=frame.file, class_=None if frame.user else "muted")
    return tag("div", place, tag("code", frame.source) if frame.source else None, class_="frame")


def slow_lines(found: timing.Timing) -> Markup:
    rows = [row([*cells[:-1], tag("code", cells[-1]) if cells[-1] else ""]) for cells in found.rows]
    return _section("Where the time goes", tag("p", found.summary), table(timing.HEADINGS, rows) if rows else None)


def explanation(capture: Capture, view: ViewName) -> Markup:
    explained = capture.explanation
    when = time.strftime("%H:%M:%S", time.localtime(capture.about.started))
    evidence = tag("ul", *(tag("li", sentence(each)) for each in explained.evidence)) if explained.evidence else None
    switch = [button(label, f"view:{key}", primary=key == view, hint=hint) for key, (label, hint) in _VIEWS.items()]
    downloads = (
        tag("span", button("Download HTML", "html", hint="This view, as one page that works offline."), class_="push"),
        button("Download memray file", "memray", hint="For memray's own reporters."),
    )
    return tag(
        "div",
        notice(capture.partial, "warning") if capture.partial else None,
        tag("div", tag("b", explained.summary), evidence, class_="notice note"),
        tag(
            "div",
            *switch,
            tag("span", f"{naming.title_of(capture.process)} at {when}", class_="muted"),
            *downloads,
            class_="bar",
        ),
        class_="spaced",
    )


def top_lines(capture: Capture, view: ViewName) -> Markup:
    rows = [
        row([size, join([tag("div", place), tag("code", source) if source else None])])
        for size, place, source in api.rows(capture.lines(view))
    ]
    if not rows:
        return notice("memray recorded no allocation for this view. That says nothing of memory allocated earlier.")
    where = term("Line", "Your own innermost line, where the stack has one.")
    return table([term(*_VIEWS[view]), where], rows, class_="lines")


def history(listed: list[Listed], shown: str | None) -> Markup:
    rows = [
        row(
            [
                time.strftime("%b %d, %H:%M:%S", time.localtime(each.started)),
                naming.title_of(each.process),
                words.duration(each.seconds),
            ],
            data_action=f"open:{each.name}",
            tabindex=0,
            class_="chosen" if each.name == shown else None,
        )
        for each in listed[:_MOST_LISTED]
    ]
    return tag("div", tag("h2", "Captures in this run"), table(["Started", "Process", "Length"], rows), class_="spaced")


def flame_for_notebook(flame: api.Flame) -> Markup:
    sentences = filter(None, [flame.partial, *flame.evidence])
    return join(
        [
            tag("p", tag("b", flame.summary)),
            tag("ul", *(tag("li", each) for each in sentences)),
            _source_table(["Still held", "Where", "Source"], api.rows(flame.top)),
            tag("p", tag("small", f"{naming.title_of(flame)}. Flamegraph: {flame.html}")),
        ]
    )


def stacks_for_notebook(found: stacks.Stacks) -> Markup:
    parts: list[Markup | None] = []
    for group in stacks.groups(found):
        notes = [join([tag("br"), note]) for note in filter(None, [*group.notes, group.inside])]
        parts.append(tag("p", tag("b", group.title), *notes))
        parts.append(_source_table([], [[frame.place, frame.source] for frame in group.own or group.frames[:4]]))
    return join(parts)


def _source_table(headings: list[str], rows: list[list[str]]) -> Markup | None:
    """For a notebook, which lacks the page's styles. The last column is source code."""

    def line(kind: str, cells: Iterable[object]) -> Markup:
        return tag("tr", *(tag(kind, cell, style="text-align: left") for cell in cells))

    body = [line("td", [*cells, tag("code", source) if source else None]) for *cells, source in rows]
    return tag("table", line("th", headings), *body) if body else None
