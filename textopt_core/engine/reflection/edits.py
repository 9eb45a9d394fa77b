"""Reads a reflection's reply as edits to the current text, so that no text is lost by accident."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from itertools import chain
from typing import NamedTuple

from textopt_core.utils.passages import joined, lead, passages, wording
from textopt_core.utils.templates import placeholders

_DIFF_FENCE = re.compile(r"^(`{3,})(?:diff|patch)[ \t]*\n(.*?)^\1[ \t]*$", re.DOTALL | re.MULTILINE)
_DIFF_HEADER = re.compile(r"@@|--- \S|\+\+\+ \S|diff --git |index \w+\.\.|\\ ")
# What models write in place of text that they leave out: an aside in brackets, or an ellipsis.
_ELISION = re.compile(
    r"[#/*_ ]*(?:[\[(\uff08\u3010].*[\])\uff09\u3011]|<!--.*-->"
    r"|\W*(?:\.\.\.|\u2026).*|.*(?:\.\.\.|\u2026)\W*)[*_. ]*"
)
# The least similarity at which a new passage is taken to reword a missing one.
_SIMILAR_IN_PLACE, _SIMILAR_ELSEWHERE = 0.3, 0.6


class Change(NamedTuple):
    """A passage of the seed that a reply drops, or rewords as `new`."""

    old: str
    new: str = ""


class Rewrite:
    """A reply, compared with the text that it revises.

    Each passage of the seed that it drops or rewords is a `Change`, which applies only on request.
    If it also drops most of the text, it is partial, and is taken to add to that text. Where it
    marks an omission, the omitted text stays.
    """

    def __init__(self, current: str, reply: str, seed: str) -> None:
        self._reply, self._parts, self.changes = reply, list[str | Change](), list[Change]()
        old, new = passages(current), passages(reply)
        old_words, new_words = list(map(wording, old)), list(map(wording, new))
        missing = Counter(old_words) - Counter(new_words)
        protected = missing.keys() & map(wording, passages(seed))
        elisions = set(filter(_ELISION.fullmatch, set(new_words).difference(old_words)))
        is_short = 2 * len(reply.strip()) < len(current.strip()) and missing.total() > 1
        self.is_partial = is_short and bool(protected or elisions)
        if not protected and not (missing and elisions):
            return
        # Old text with other line breaks, or a note of an omission, is not new text.
        known = f" {' '.join(old_words)} "
        rewrapped = {words for words in new_words if " " in words and f" {words} " in known}
        not_new = elisions | rewrapped.difference(old_words)
        blocks = []
        matcher = SequenceMatcher(None, old_words, new_words, autojunk=False)
        for tag, a, b, c, d in matcher.get_opcodes():
            is_omitted = self.is_partial or (b - a > 1 and not elisions.isdisjoint(new_words[c:d]))
            gone = []
            for passage, words in zip(old[a:b], old_words[a:b], strict=True):
                if tag != "equal" and missing[words]:
                    missing[words] -= 1
                    gone += [passage] * (is_omitted or words in protected)
            blocks.append((gone, [p for p in new[c:d] if not gone or wording(p) not in not_new]))
        self._parts = self._with_changes(blocks, protected, set(old_words))
        found = (part for part in self._parts if isinstance(part, Change))
        self.changes = [c for c in dict.fromkeys(found) if _letters(c.old) != _letters(c.new)]

    def text(self, changes: Collection[Change] = ()) -> str:
        """The reply, with the seed's passages as they were, apart from `changes`."""
        if not self._parts:
            return self._reply
        chosen = set(changes)
        parts = [
            part if isinstance(part, str) else part.new if part in chosen else part.old
            for part in self._parts
        ]
        return joined(list(filter(None, parts)))

    def _with_changes(
        self, blocks: list[tuple[list[str], list[str]]], protected: set[str], old: set[str]
    ) -> list[str | Change]:
        """Pair each missing passage of the seed with the new one that rewords it, if any.

        The matching is greedy, by the Dice coefficient of character trigrams.
        """
        lost = [
            (n, p) for n, (gone, _) in enumerate(blocks) for p in gone if wording(p) in protected
        ]
        candidates = [
            (n, p) for n, (_, added) in enumerate(blocks) for p in added if wording(p) not in old
        ]
        trigrams = [_trigrams(passage) for _, passage in lost]
        pairs = []
        for place, new in candidates:
            own, tags = _trigrams(new), placeholders(new)
            scores = [
                1.0 if tags and tags == placeholders(passage) else _dice(own, other)
                for (_, passage), other in zip(lost, trigrams, strict=True)
            ]
            # A passage that resembles several is one more of their kind, as in a list of rules.
            is_unique = sum(score >= _SIMILAR_ELSEWHERE for score in scores) == 1
            for (old_place, passage), score in zip(lost, scores, strict=True):
                is_in_place = (
                    old_place == place and not self.is_partial and score >= _SIMILAR_IN_PLACE
                )
                if is_in_place or (is_unique and score >= _SIMILAR_ELSEWHERE):
                    pairs.append((score, passage, new))
        reworded: dict[str, str] = {}
        taken: set[str] = set()
        for _, passage, new in sorted(pairs, key=lambda pair: -pair[0]):
            if passage not in reworded and new not in taken:
                reworded[passage] = lead(passage) + wording(new)
                taken.add(new)
        parts: list[str | Change] = []
        for gone, added in blocks:
            parts += (
                Change(p, reworded.get(p, "")) if wording(p) in protected else p for p in gone
            )
            parts += (passage for passage in added if passage not in taken)
        return parts


def appended(current: str, reply: str) -> str:
    """Add the new lines of `reply`. Asked for an addition, models often repeat the whole text."""
    kept = current.rstrip()
    known = {line.strip() for line in kept.split("\n") if any(map(str.isalnum, line))}
    lines = reply.strip().removeprefix(kept.lstrip()).split("\n")
    new = "\n".join(line for line in lines if line.strip() not in known).strip()
    if not any(map(str.isalnum, new)):
        return current
    return f"{kept}\n\n{new}"


def diff_in(reply: str, current: str) -> list[str] | None:
    """The lines of the diff that a reply holds, if it is one."""
    if blocks := [found[2] for found in _DIFF_FENCE.finditer(reply) if found[0] not in current]:
        return "@@\n".join(blocks).splitlines()
    lines = [line for line in reply.splitlines() if line.strip() and not line.startswith("```")]
    has_only_marked_lines = all(line[0] in "+- " or _DIFF_HEADER.match(line) for line in lines)
    added = {line for line in lines if line[0] == "+"}
    is_diff = has_only_marked_lines and added and added.isdisjoint(current.splitlines())
    return lines if is_diff else None


def patched(current: str, diff: Sequence[str]) -> str | None:
    """`current` with a diff applied, or None if that removes a line which is not there.

    Lines are found by their text, since models miscount them. A hunk without any goes at the end.
    """
    lines, at = current.strip().splitlines(), None
    for line in diff:
        mark, text = (line[0], line[1:]) if line[:1] in ("+", "-") else (" ", line)
        if _DIFF_HEADER.match(line):
            at = None
        elif mark == "+":
            at = len(lines) if at is None else at
            lines.insert(at, text[1:] if re.match(r" \S", text) else text)
            at += 1
        elif text.strip():
            # A bullet of the text, copied as context without its leading space, looks removed.
            if (found := _find(lines, line, at or 0, whole=True)) is not None:
                mark = " "
            elif (found := _find(lines, text, at or 0, whole=True)) is None:
                found = _find(lines, text, at or 0, whole=False)
            if found is None and mark == "-":
                return None
            if found is not None:
                at = found + 1
                if mark == "-":
                    rest = re.sub(f" ?{re.escape(text.strip())}", "", lines[found], count=1)
                    is_empty = not any(map(str.isalnum, rest))
                    lines[found:at] = [] if is_empty else [rest]
                    at -= is_empty
    return "\n".join(lines)


def _find(lines: list[str], text: str, start: int, *, whole: bool) -> int | None:
    """The first line from `start` on, or else before it, that is this text or holds it."""
    text = text.strip()
    for number in chain(range(start, len(lines)), range(start)):
        if text == lines[number].strip() if whole else text in lines[number]:
            return number
    return None


def _letters(passage: str) -> str:
    return "".join(filter(str.isalnum, wording(passage)))


def _trigrams(passage: str) -> set[str]:
    text = wording(passage).casefold()
    return {text[start : start + 3] for start in range(max(1, len(text) - 2))}


def _dice(first: set[str], second: set[str]) -> float:
    return 2 * len(first & second) / (len(first) + len(second))
