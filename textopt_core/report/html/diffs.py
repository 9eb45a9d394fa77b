"""Differences between texts, by line and within lines by word."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

_WORD = re.compile(r"\n|[^\S\n]+|\S+[^\S\n]*")
# Matching words takes quadratic time. Past this, or in a rewrite, whole lines are marked.
_MAX_WORD_PAIRS = 1_000_000
_MIN_SIMILARITY = 0.4


class Piece(NamedTuple):
    text: str
    is_changed: bool = False


class Line(NamedTuple):
    """A `gap` stands for unchanged lines that are left out."""

    kind: Literal["same", "removed", "added", "gap"]
    pieces: list[Piece]


def diff_texts(
    before: Mapping[str, str], after: Mapping[str, str], context: int
) -> dict[str, list[Line]]:
    """The lines of each component that changed, with `context` unchanged ones around a change."""
    return {
        name: list(_diff(_lines(before[name]), _lines(text), context))
        for name, text in after.items()
        if text != before[name]
    }


def _lines(text: str) -> list[str]:
    return text.split("\n") if text else []


def _diff(old: list[str], new: list[str], context: int) -> Iterator[Line]:
    shown = 0
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(context):
        yield from _gap(group[0][1] - shown)
        for tag, old_from, shown, new_from, new_to in group:
            if tag == "equal":
                yield from (Line("same", [Piece(line)]) for line in old[old_from:shown])
            else:
                yield from _replacement(old[old_from:shown], new[new_from:new_to])
    yield from _gap(len(old) - shown)


def _gap(lines: int) -> Iterator[Line]:
    if lines:
        yield Line("gap", [Piece(f"{lines:,} unchanged line{'s' * (lines > 1)}")])


def _replacement(old: list[str], new: list[str]) -> Iterator[Line]:
    before, after = (_WORD.findall("".join(f"{line}\n" for line in side)) for side in (old, new))
    kept_before, kept_after = _kept_words(before, after)
    yield from (Line("removed", pieces) for pieces in _highlighted(before, kept_before))
    yield from (Line("added", pieces) for pieces in _highlighted(after, kept_after))


def _kept_words(before: list[str], after: list[str]) -> tuple[set[int], set[int]]:
    """The indexes of the unchanged words on each side."""
    if len(before) * len(after) <= _MAX_WORD_PAIRS:
        old, new = ([word.strip(" ") for word in side] for side in (before, after))
        matcher = SequenceMatcher(None, old, new)
        if matcher.ratio() >= _MIN_SIMILARITY:
            blocks = matcher.get_matching_blocks()
            return (
                {block.a + n for block in blocks for n in range(block.size)},
                {block.b + n for block in blocks for n in range(block.size)},
            )
    return set(range(len(before))), set(range(len(after)))


def _highlighted(words: list[str], kept: set[int]) -> Iterator[list[Piece]]:
    pieces: list[Piece] = []
    for index, word in enumerate(words):
        is_changed = index not in kept
        if word == "\n":
            yield pieces
            pieces = []
        elif pieces and pieces[-1].is_changed == is_changed:
            pieces[-1] = Piece(pieces[-1].text + word, is_changed)
        else:
            pieces.append(Piece(word, is_changed))
