"""Holds texts as their differences from an earlier one.

A long search makes tens of thousands of candidates, most of which differ from their parent in a
line or two. The result lists them all.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_MOST_PIECES = 24
_SHORTEST_SHARED = 500


class _Pieced(NamedTuple):
    """A text made of slices of `base`, and of lines that `base` lacks."""

    base: str
    pieces: tuple[slice | str, ...] = (slice(None),)


class SharedTexts(Mapping[str, str]):
    """A candidate's texts, which share what they can with those of `parent`."""

    __slots__ = ("_texts",)

    def __init__(self, texts: Mapping[str, str], parent: SharedTexts | None = None) -> None:
        self._texts: dict[str, _Pieced] = {
            name: _pieced(text, parent._texts[name].base) if parent else _Pieced(text)
            for name, text in texts.items()
        }

    def __getitem__(self, name: str) -> str:
        base, pieces = self._texts[name]
        return "".join([base[each] if isinstance(each, slice) else each for each in pieces])

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


def _pieced(text: str, base: str) -> _Pieced:
    """One that has drifted far from `base` is kept whole, as the base for its own children."""
    if len(text) < _SHORTEST_SHARED:
        return _Pieced(text)
    pieces: list[slice | str] = []
    done = 0
    while done < len(text):
        if len(pieces) == _MOST_PIECES:
            return _Pieced(text)
        line = text[done : text.find("\n", done + 1) + 1 or None]
        start = base.find(line)
        length = len(line) if start < 0 else _common_length(text[done:], base[start:])
        pieces.append(line if start < 0 else slice(start, start + length))
        done += length
    return _Pieced(base, tuple(pieces))


def _common_length(one: str, other: str) -> int:
    return bisect_left(range(len(one)), True, key=lambda at: not other.startswith(one[: at + 1]))
