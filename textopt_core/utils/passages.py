"""Splits a text into passages, in any language. A passage is a sentence, or a line without one."""

from __future__ import annotations

import re
from collections import Counter

# Stops that end a sentence without a space after them: CJK, Arabic, Indic, Ethiopic and others.
_OTHER_STOPS = "\u3002\uff01\uff1f\uff61\u061f\u06d4\u0964\u0965\u1362\u104b\u17d4\u0589"
_CLOSERS = "\"')\\]*\u201d\u2019\u00bb\u300d\u300f\uff09"
_STOP = rf"(?:(?<!\.)[.!?][{_CLOSERS}]*(?!\S)|[{_OTHER_STOPS}]+[{_CLOSERS}]*)"
_BULLET = r"(?:[-*+\u2022]|\d{1,3}[.)])[ \t]+(?=\S)"
_PASSAGE = re.compile(rf"(?:\s*\n[ \t]*{_BULLET}|\s*)(?=\S)(?:[^\n]*?{_STOP}|[^\n]*\S)")
_LEAD = re.compile(rf"\s*\n[ \t]*{_BULLET}|\s*")


def passages(text: str) -> list[str]:
    """Each passage with its lead: the space before it, and its bullet or number.

    The first one is given a line break, so that it can follow any other.
    """
    return _PASSAGE.findall(f"\n{text.strip()}")


def lead(passage: str) -> str:
    """The space, and the bullet or number, with which a passage starts."""
    return found[0] if (found := _LEAD.match(passage)) else ""


def wording(passage: str) -> str:
    """What a passage says, whatever its lead and its spacing."""
    return " ".join(passage.removeprefix(lead(passage)).split())


def joined(parts: list[str]) -> str:
    """The passages as one text. One that would run on from the passage before starts a new line."""
    text = []
    for before, part in zip(["", *parts], parts, strict=False):
        runs_on = "\n" not in lead(part) and len(passages(f"x{wording(before)}{part}")) < 2
        text.append(f"\n{part.lstrip()}" if runs_on else part)
    return "".join(text).strip()


def lost_passages(before: str, after: str) -> list[str]:
    """The wording of each passage of `before` that `after` has dropped or changed."""
    old, new = (Counter(map(wording, passages(text))) for text in (before, after))
    return list(old - new)
