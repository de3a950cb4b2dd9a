"""Viewers of the page that take every update and draw nothing. Twenty browsers need more cores than the server."""

import contextlib
import json
import re
import threading
import time
import urllib.request
from urllib.parse import urlsplit

import websocket

from support.jobs import PATIENCE

_READY = {"type": "event", "name": "document_ready", "values": {"type": "map"}}


class Viewer:
    """`.redrawn` has the times at which new plot data came, and `.changed` every property that the server has set."""

    def __init__(self, link):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link, timeout=PATIENCE) as page:
            session = re.search(r'"token":"([^"]+)"', page.read().decode())[1]
        self.redrawn, self.changed = [], set()
        self._socket = websocket.create_connection(
            f"ws://{urlsplit(link).netloc}/ws",
            subprotocols=["bokeh", session],
            http_no_proxy=["*"],
            skip_utf8_validation=True,
        )
        self._socket.recv()
        self._send("PULL-DOC-REQ", {})
        self._send("PATCH-DOC", {"events": [{"kind": "MessageSent", "msg_type": "bokeh_event", "msg_data": _READY}]})
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _send(self, kind, content):
        for part in ({"msgid": kind, "msgtype": kind}, {}, content):
            self._socket.send(json.dumps(part))

    def _listen(self):
        with contextlib.suppress(websocket.WebSocketException, OSError):
            while self._socket.connected:
                part = self._socket.recv()
                if isinstance(part, str) and part.startswith('{"events"'):
                    events = json.loads(part)["events"]
                    self.changed.update(event.get("attr") for event in events)
                    if any(event["kind"] == "ColumnDataChanged" for event in events):
                        self.redrawn.append(time.monotonic())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._socket.abort()
        self._listener.join()
        self._socket.shutdown()


@contextlib.contextmanager
def crowd(link, count):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Viewer(link)) for _ in range(count)]
