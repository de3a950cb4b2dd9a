"""When and how a page may be changed, so that the browser gets every change, and in order."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import panel as pn
from bokeh.document import Document
from panel.io import document as outbox
from panel.io.state import set_curdoc


@contextlib.contextmanager
def as_one_message(document: Document) -> Iterator[None]:
    """Panel and Bokeh queue their changes apart, so a plot's data could otherwise arrive before the plot."""
    with set_curdoc(document), pn.io.hold():
        yield
    _send_stranded(document)


def _send_stranded(document: Document) -> None:
    """Panel can leave a message that was queued during a write until the next change. An ended run has no next."""
    if document in getattr(outbox, "_WRITE_MSGS", ()) and document not in getattr(outbox, "_WRITE_BLOCK", ()):
        outbox.schedule_write_events(document, [], [])


def react(handler: Callable[..., object], *arguments: object) -> None:
    """Call the handler of a viewer's click or choice, in order, as soon as it may change the page.

    Panel drops what changes while the browser is still drawing the page. It also delivers some events without the
    document's lock, and a change to a plot then raises. A scheduled callback always has the lock.
    """
    document = pn.state.curdoc

    def handle() -> None:
        with as_one_message(document):
            handler(*arguments)

    def schedule() -> None:
        pn.state.execute(handle, schedule=True)

    if pn.state.loaded:
        schedule()
    else:
        pn.state.onload(schedule)
