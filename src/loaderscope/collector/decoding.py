"""A message or a reply as it comes out of the spool."""

from __future__ import annotations

import json
from typing import NamedTuple, TypeVar

from loaderscope.model import spool
from loaderscope.model.decoding import decode

Record = TypeVar("Record")


class Received(NamedTuple):
    heading: spool.Heading
    fields: bytes

    @classmethod
    def parse(cls, text: bytes) -> Received:
        heading, _, fields = text.partition(b"\n")
        return cls(_decode(heading, spool.Heading), fields)

    def message(self) -> spool.Message:
        return _decode(self.fields, spool.MESSAGES[self.heading.kind])

    def read_as(self, record: type[Record]) -> Record | None:
        """None if it is of another kind."""
        return _decode(self.fields, record) if self.heading.kind == spool.kind_of(record) else None


def _decode(text: bytes, record: type[Record]) -> Record:
    return decode(json.loads(text), record)
