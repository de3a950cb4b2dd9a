"""The collector has opened a capture's files, so the process may close them."""

from __future__ import annotations

from loaderscope.hook.actions import flame
from loaderscope.model.probes import Noted, ReleaseCaptureFiles


def answer(request: ReleaseCaptureFiles) -> Noted:
    flame.opened.add(request.name)
    return Noted()
