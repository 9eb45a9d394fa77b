"""Cuts a prompt into the pieces that can come and go alone, and joins such pieces again.

A passage is a sentence, a line, or a block that would break if it were cut. It starts with its
lead: the space before it, and its bullet or number.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

from textopt_core.optimizers.racing.words import LINES_REMEMBERED

_MARKER = r"(?:[-*+\u2022]|\d{1,3}[.)])[ ]+(?=\S)"
_LEAD = re.compile(rf"\s*\n[ \t]*{_MARKER}|\s*")
_NUMBER = re.compile(r"\d+(?=[.)] )")
_NUMBERED_LINE = re.compile(r"\n[ \t]*\d+[.)] ")
_TABLE_HEAD = r"\|[^\n]*\n[ \t]*\|[:| ]*-[-:| ]*(?<=\S)(?![^\n]*\w)"
_LINE = re.compile(
    rf"""(?>\s*\n)(?P<indent>[ \t]*+)(?:
        (?P<block>
            (?P<fence>`{{3,}}+|~{{3,}}+) .*? (?P=fence) (?:[^\n]*\S)?
            # JSON, from a line that ends in a bracket to the line that closes it
          | [^\n]*[{{\[]\r?\n (?:(?P=indent)[ \t"][^\n]*\n)*+ (?P=indent)[}}\]] (?:[^\n]*\S)?
          | {_TABLE_HEAD}
          | \|[^\n]*\|(?![^\n]*\S)
        )
        # A line runs on after a comma, or if it is long and the next starts in the lower case.
      | (?: [^\n]*,[ \r]?\n (?![ \t]*+(?:{_MARKER}|[\s`~<|\#]))
          | (?!\#)[^\n]{{40,}}[^\s.!?:>][ \r]?\n (?=[ \t]*+[a-z\xdf-\xff\u0430-\u045f](?!\w*[:)]))
        )* [^\n]*\S
    )""",
    re.DOTALL | re.VERBOSE,
)
_FULL_WIDTH_STOPS = ("\u3002", "\uff01", "\uff1f")
_SENTENCE_END = re.compile(
    r"(?P<abbreviation>\b(?:Mrs|Prof|Inc|Ltd|Corp|Dept|approx|incl|excl|esp|bzw)\.)"
    r"|[^\W\d]{3}[.!?](?= +(?P<next>\w))|[\u3002\uff01\uff1f](?=\w)"
)
_OPENING, _CLOSING = "([{\u201c\u300c\uff08", ")]}\u201d\u300d\uff09"
_TAG = re.compile(r"<(/?)([^\W\d][\w.:-]*)(?: [^<>\n]*)?(?<!/)>")


def lines(text: str) -> list[str]:
    """The lines, each with the line break before it. A block or a wrapped line counts as one."""
    return [line[0] for line in _LINE.finditer(_from_a_line_break(text))]


@lru_cache(maxsize=64)
def passages(text: str) -> tuple[str, ...]:
    found = _LINE.finditer(_from_a_line_break(text))
    return tuple(chain(*([line[0]] if line["block"] else _sentences(line[0]) for line in found)))


@lru_cache(maxsize=LINES_REMEMBERED)
def wording(passage: str) -> str:
    """What a passage says, whatever its lead and however it is wrapped."""
    return " ".join(passage.removeprefix(lead(passage)).split())


@lru_cache(maxsize=64)
def wordings(text: str) -> frozenset[str]:
    return frozenset(map(wording, passages(text)))


@lru_cache(maxsize=LINES_REMEMBERED)
def lead(passage: str) -> str:
    return found[0] if (found := _LEAD.match(passage)) else ""


def with_lead(new_lead: str, passage: str) -> str:
    return new_lead + passage.removeprefix(lead(passage))


def starts_line(passage: str) -> bool:
    return "\n" in lead(passage)


def unpaired_tags(text: str) -> dict[str, int]:
    """How many more times each tag is opened than closed. One in mid-line is only spoken of."""
    depths, at_an_edge = Counter[str](), set[str]()
    for line in filter(None, map(wording, text.split("\n"))) if "<" in text else ():
        for tag in _TAG.finditer(line):
            depths[tag[2]] += -1 if tag[1] else 1
            if tag.end() == len(line) if tag[1] else not tag.start():
                at_an_edge.add(tag[2])
    return {name: depth for name, depth in depths.items() if depth and name in at_an_edge}


@lru_cache(maxsize=LINES_REMEMBERED)
def is_frame(passage: str) -> bool:
    """Whether other passages depend on it, as they do on a lone tag or on the head of a table."""
    return bool(unpaired_tags(passage) or re.match(_TABLE_HEAD, passage.lstrip()))


def joined(parts: Iterable[str]) -> str:
    """The passages as one text. One that has lost the sentence before it starts a line."""
    done: list[str] = []
    for part in parts:
        if "\n" not in (space := lead(part)):
            stops = (".", "!", "?", *_FULL_WIDTH_STOPS) if space else _FULL_WIDTH_STOPS
            part = part if done and done[-1].endswith(stops) else with_lead("\n", part)
        done.append(part)
    return "".join(done)


def renumbered_like(before: str, after: str) -> str:
    """`after` with its lists renumbered, unless those of `before` had numbers that are names."""
    if _NUMBERED_LINE.search(f"\n{after}") and _counts_from_one(before):
        return "".join(_renumbered(passages(after)))
    return after


@lru_cache(maxsize=64)
def _counts_from_one(text: str) -> bool:
    return _renumbered(passages(text)) == list(passages(text))


def _renumbered(parts: Sequence[str]) -> list[str]:
    """The passages, with each numbered list counting from 1."""
    counts: dict[int, int] = {}
    done = []
    for part in parts:
        _, is_line, start = lead(part).rpartition("\n")
        if is_line:
            depth, number = len(start) - len(start.lstrip()), _NUMBER.search(start)
            count = counts.get(depth, 0) + 1
            counts = {outer: last for outer, last in counts.items() if outer < depth}
            if number:
                counts[depth] = count
                part = _NUMBER.sub(str(count), part, count=1)
        done.append(part)
    return done


def _from_a_line_break(text: str) -> str:
    return "\n" + text.rstrip()


@lru_cache(maxsize=LINES_REMEMBERED)
def _sentences(line: str) -> tuple[str, ...]:
    """A line is not cut inside brackets, quotes or tags."""
    if _TAG.match(wording(line)):
        return (line,)
    cuts, read, depth, quotes = [0], 0, 0, 0
    for stop in _SENTENCE_END.finditer(line):
        piece, read = line[read : stop.end()], stop.end()
        depth = max(0, depth + sum(map(piece.count, _OPENING)) - sum(map(piece.count, _CLOSING)))
        quotes += piece.count('"')
        is_end = not stop["abbreviation"] and (not stop["next"] or stop["next"].isupper())
        if is_end and not depth and quotes % 2 == 0:
            cuts.append(stop.end())
    return tuple(line[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True))
