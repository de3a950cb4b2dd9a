"""The name by which `trials/supervisor/capturing.py` imports `PendingCapture`."""

from loaderscope.captures.pending import PendingCapture

Session = PendingCapture
