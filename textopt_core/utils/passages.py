"""Splits a text into words or passages, in any language.

A passage is a sentence, or the rest of a line that does not end in a full stop.
"""

from __future__ import annotations

import re
from collections import Counter

# Full stops that end a sentence without a space after them: CJK, Arabic, Indic,  and others.
_OTHER_STOPS = "\u3002\uff01\uff1f\uff61\u061f\u06d4\u0964\u0965\u1362\u104b\u17d4\u0589"
_CLOSERS = "\"')\\]*\u201d\u2019\u00bb\u300d\u300f\uff09"
_STOP = rf"(?:(?<!\.)[.!?][{_CLOSERS}]*(?!\S)|[{_OTHER_STOPS}]+[{_CLOSERS}]*)"
_BULLET = r"(?:[-*+\u2022]|\d{1,3}[.)])[ \t]+(?=\S)"
_PASSAGE = re.compile(rf"(?:\s*\n[ \t]*{_BULLET}|\s*)(?=\S)(?:[^\n]*?{_STOP}|[^\n]*\S)")
# Chinese and Japanese put no spaces between words, so each character counts as a word.
UNSPACED_SCRIPTS = "\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"[^\W{UNSPACED_SCRIPTS}]+|[-+*/<>={UNSPACED_SCRIPTS}]")
_PREFIX = re.compile(rf"\s*\n[ \t]*{_BULLET}|\s*")


def words_of(text: str) -> list[str]:
    """The words and arithmetic operators of a text, case-folded and without punctuation."""
    return _WORD.findall(text.casefold())


def sentences(text: str) -> list[str]:
    """The text of each passage, without any bullets or numbers before it.

    They are removed in mid-line too, so that moving a sentence to a new line does not change it.
    """
    return [re.sub(rf"\A(?:{_BULLET})+", "", wording(each)) for each in passages(text)]


def passages(text: str) -> list[str]:
    """Each passage with its prefix, which is the whitespace and any bullet or number before it.

    The first one is given a line break, so that it can be placed after any other.
    """
    return _PASSAGE.findall(f"\n{text.strip()}")


def lead(passage: str) -> str:
    """A passage's prefix: the whitespace and any bullet or number that it starts with."""
    return found[0] if (found := _PREFIX.match(passage)) else ""


def wording(passage: str) -> str:
    """A passage without its prefix, and with its whitespace collapsed."""
    return " ".join(passage.removeprefix(lead(passage)).split())


def joined(parts: list[str]) -> str:
    """The passages as one text. One that would run on from the passage before starts a new line."""
    text = []
    for before, part in zip(["", *parts], parts, strict=False):
        runs_on = "\n" not in lead(part) and len(passages(f"x{wording(before)}{part}")) < 2
        text.append(f"\n{part.lstrip()}" if runs_on else part)
    return "".join(text).strip()


def lost_passages(before: str, after: str) -> list[str]:
    """The sentences of `before` that are missing or changed in `after`."""
    # "1." is a sentence in mid-line, and becomes a prefix if it is moved to the start of a line.
    prefixes = [lead(each).strip() for each in passages(after)]
    return list(Counter(sentences(before)) - Counter(sentences(after) + prefixes))
