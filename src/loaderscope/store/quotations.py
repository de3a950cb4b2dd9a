"""What may be stored of text that quotes the job: its source lines, its errors, and sentences about its objects."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from loaderscope.store import secrets, vocabulary
from loaderscope.store.secrets import MASK

_LONGEST_LINE = 200
_IN_CODE = re.compile(
    r"""(?P<comment>\#[^\n]*)
    | (?P<long>'''|\"\"\")(?P<long_text>(?:[^\\]|\\.)*?)(?:(?P=long)|\\?\Z)
    | (?P<quote>['"])(?P<text>(?:[^\\\n]|\\.)*?)(?:(?P=quote)(?P<nested>\w[^\n]*)?|$|\\\Z)
    | \b(?:\d{10,}|0[xX][0-9a-fA-F_]{10,})""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_STRING = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_URL = r"\b[a-z][a-z0-9+]{1,20}://[^\s`]*"
# A key used to be cut at 60 characters, which left it without its closing quote.
_KEY = re.compile(rf"""\[({_STRING}|['"].{{59}}|\d{{5,}})\]""")
_QUOTED = re.compile(rf"(?<!\w)b?({_STRING})")
_IN_TRACEBACK = re.compile(
    r'^  File "[^"\n]*", line \d+, in [\w.<>]+$|^(?:[a-z_]\w*\.)*(?:[A-Z][A-Za-z]*)?(?:Error|Exception|Exit)(?=:|$)',
    re.MULTILINE,
)


def source_line(lines: Sequence[str], number: int | None) -> str:
    """A line of a file, less its comment and strings. All lines are needed, since it may begin inside a string."""
    if not number or not 0 < number <= len(lines):
        return ""
    return _masked_lines("".join(lines))[number - 1].strip()[:_LONGEST_LINE]


def mask_line(line: str) -> str:
    """For a line whose file is not at hand."""
    return MASK if "'''" in line or '"""' in line else _IN_CODE.sub(_mask_in_code, line).strip()


def mask_urls(text: str) -> str:
    return re.sub(_URL, MASK, text)


def mask_keys(text: str) -> str:
    """In paths such as `dataset.index['key']`."""
    return mask_urls(_KEY.sub(lambda key: key[0] if _is_harmless_literal(key[1]) else f"[{MASK}]", text))


def mask_quoted(text: str) -> str:
    """For a sentence of ours, in which whatever comes from the job stands in quotes."""
    return _QUOTED.sub(lambda string: string[0] if _is_harmless_literal(string[1]) else MASK, mask_keys(text))


def outline(error: str) -> list[str]:
    """The places and the exceptions' types in a traceback or a script's output, and none of its messages."""
    return [mask_urls(line) for line in _IN_TRACEBACK.findall(error)]


@functools.lru_cache(maxsize=16)
def _masked_lines(source: str) -> list[str]:
    return _IN_CODE.sub(_mask_in_code, source).split("\n")


def _mask_in_code(found: re.Match[str]) -> str:
    if found["comment"]:
        return ""
    quote = found["long"] or found["quote"] or ""
    if quote and not found["nested"] and _is_harmless_literal(found[0]):
        return found[0]
    return quote + MASK + "\n" * found[0].count("\n") + quote


def _is_harmless_literal(literal: str) -> bool:
    text = literal[1:-1]
    is_closed = len(literal) > 1 and literal[0] == literal[-1] and literal[0] in "'\""
    return is_closed and (vocabulary.is_layout(text) or secrets.looks_like_path(text) or text == MASK)
