"""Handing the browser a file that is not text, over the page's websocket."""

from __future__ import annotations

import base64
import gzip

from panel.custom import JSComponent

_PIECE = 3 * 2**20


def packed(content: bytes) -> list[str]:
    """Slow for a large file, so for a thread."""
    small = gzip.compress(content, compresslevel=1)
    return [base64.b64encode(small[start : start + _PIECE]).decode() for start in range(0, len(small), _PIECE)]


class Download(JSComponent):  # type: ignore[misc]
    _esm = """
    export function render({model}) {
      const pieces = []
      model.on("msg:custom", async ({name, piece}) => {
        if (piece) return pieces.push(Uint8Array.from(atob(piece), (character) => character.charCodeAt(0)))
        const stream = new Blob(pieces.splice(0)).stream().pipeThrough(new DecompressionStream("gzip"))
        const link = document.createElement("a")
        link.href = URL.createObjectURL(await new Response(stream).blob())
        link.download = name
        link.click()
        setTimeout(() => URL.revokeObjectURL(link.href), 60000)
      })
      return document.createElement("span")
    }
    """

    def save(self, name: str, pieces: list[str]) -> None:
        for piece in pieces:
            self._send_msg({"piece": piece})
        self._send_msg({"name": name})
