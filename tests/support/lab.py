"""A real Jupyter server on loopback, under a base URL and behind a tunnel, and a notebook that is open in it."""

import contextlib
import json
import re
import secrets
import select
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from support.browser import Server, opened
from support.jobs import wait_for

BASE_URL = "/user/ada/"


class _Jupyter(Server):
    def __exit__(self, *exception):
        """Its own tracebacks, as when a socket closes early, are no failure of ours."""
        self.process.terminate()  # an interrupt would ask first
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(60)
        super().__exit__(Exception)


@contextlib.contextmanager
def _tunnel(port):
    """Stands in for `ssh -L`: another port that leads to this one."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                ends = {self.request: far, far: self.request}
                while data := (sender := select.select(list(ends), [], [])[0][0]).recv(65536):
                    ends[sender].sendall(data)

    class Tunnel(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Tunnel(("127.0.0.1", 0), Relay) as tunnel:
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        try:
            yield tunnel.server_address[1]
        finally:
            tunnel.shutdown()


@contextlib.contextmanager
def jupyter(root, home, *, proxy=True):
    """Yields a function from a path, such as "lab/tree/a.ipynb", to its link. `home` takes all that Jupyter stores."""
    folders = {name: str(Path(home, name)) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")}
    settings = Path(home, "JUPYTER_CONFIG_DIR", "lab", "user-settings", "@jupyterlab", "apputils-extension")
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    token = secrets.token_hex(16)
    server = {"ip": "127.0.0.1", "port": 0, "base_url": BASE_URL, "root_dir": str(root), "allow_root": True}
    server |= {"open_browser": False, "jpserver_extensions": {"jupyter_server_proxy": proxy, "jupyter_lsp": False}}
    config = {"ServerApp": server, "IdentityProvider": {"token": token}, "LabApp": {"extension_manager": "readonly"}}
    Path(home, "JUPYTER_CONFIG_DIR", "jupyter_server_config.json").write_text(json.dumps(config))
    with _Jupyter([sys.executable, "-m", "jupyterlab"], folders) as lab:
        lab.printed(r"(is running at)")
        runtime = Path(home, "JUPYTER_DATA_DIR", "runtime")
        about = wait_for(lambda: [file.read_text() for file in runtime.glob("jpserver-*.json") if file.stat().st_size])
        with _tunnel(json.loads(about[0])["port"]) as port:
            yield lambda path: f"http://127.0.0.1:{port}{BASE_URL}{path}?token={token}"


def opened_in_jupyter(link):
    """Not strictly, since Jupyter's own scripts raise errors. Other hosts cannot be reached all the same."""
    return opened(link, 1366, 1000, strict=False)


def write_notebook(path, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


class Notebook:
    def __init__(self, page):
        self.page = page
        self.cells = page.locator(".jp-Notebook .jp-CodeCell")
        # The indicator also says idle before there is a kernel, and a cell that is run then opens a dialog.
        expect(page.locator(".jp-Toolbar-kernelName")).to_contain_text("Python 3")
        expect(page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]")).to_be_attached()

    def start(self, number):
        """Jupyter ignores the keys until it has finished loading, and does not say when that is."""

        def has_started():
            self.prompt(number).click()
            self.page.keyboard.press("Control+Enter")
            with contextlib.suppress(AssertionError):
                expect(self.prompt(number)).to_have_text(re.compile(r"[*\d]"), timeout=10_000)
                return True
            return False

        wait_for(has_started, "the cell to start")

    def prompt(self, number):
        return self.cells.nth(number).locator(".jp-InputPrompt")

    def output(self, number):
        return self.cells.nth(number).locator(".jp-Cell-outputArea")

    def frame(self, number):
        element = self.output(number).locator("iframe[title=loaderscope]")
        element.scroll_into_view_if_needed()
        frame = element.element_handle().content_frame()
        expect(frame.get_by_role("tab", name="Overview")).to_be_visible()
        return frame
