"""Drops, unpaid, what a rewrite changed by accident and what it only memorized."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from statistics import median

from textopt_core.engine.replies import spaced_like
from textopt_core.engine.search import Search
from textopt_core.optimizers.racing.edits import Edit
from textopt_core.optimizers.racing.ledger import Entry, Ledger
from textopt_core.optimizers.racing.passages import is_frame, lines, wordings
from textopt_core.optimizers.racing.words import phrase_of, words_of
from textopt_core.protocols.records import Row
from textopt_core.protocols.rows import fields_of

_FEW_WORDS = 4
_QUOTING_SHARE, _QUOTING_RATIO = 0.45, 1.6


class Focus:
    """A line that quotes a row wins that row's race, and is of no use to any other row."""

    def __init__(self, search: Search, ledger: Ledger) -> None:
        self._search, self._ledger = search, ledger
        self._shares_quoted: list[float] = []

    def without_quotes(self, before: str, after: str, shown: Iterable[Row]) -> str:
        """`after` less new lines that repeat one of the rows `shown`, or repeat each other."""
        phrases = [phrase for row in shown for phrase in self._phrases(row)]
        old_lines, seen, kept = set(lines(before)), set[str](), list[str]()

        def is_needless(line: str, phrase: str) -> bool:
            return (
                phrase.count(" ") > _FEW_WORDS
                and (
                    phrase in seen or any(p in phrase and self._rows_with[p] == 1 for p in phrases)
                )
                and "\n" not in line.strip()  # a block may hold much else
                and not any(passage in line for passage in wordings(before))
            )

        new_lines = lines(after)
        for line in new_lines:
            phrase = phrase_of(line)
            if is_frame(line):  # each example or table may say what another does
                seen.clear()
            elif line not in old_lines and is_needless(line, phrase):
                continue
            kept.append(line)
            seen.add(phrase)
        return after if kept == new_lines else spaced_like(after, "".join(kept))

    def best_of(self, edits: list[Edit], failures: list[Entry]) -> list[Edit]:
        """The edits that are to the point; if none seems so, the safest of the others."""
        return (
            [edit for edit in edits if self.keeps(edit, failures)]
            or [edit for edit in edits if not self.loses_the_users(edit)]
            or edits
        )

    def keeps(self, edit: Edit, failures: list[Entry]) -> bool:
        """Whether an edit is about these failures, and about more than one row's own words."""
        if edit.at is None:
            return True
        if self.loses_the_users(edit):
            return False
        near, _ = self._ledger.near(edit.words)
        if not edit.old:
            return not (near and self._quotes(edit, near[0]))
        is_new_wording = bool(edit.new) and len(edit.words) > _FEW_WORDS
        return is_new_wording or any(e in failures for e in near[: max(8, len(near) // 2)])

    def loses_the_users(self, edit: Edit) -> bool:
        """Whether an edit only takes away words of the user's. That needs evidence of its own."""
        only_cuts = not edit.new or words_of(edit.new) < words_of(edit.old)
        return only_cuts and self._ledger.changes_the_users(edit)

    def _quotes(self, edit: Edit, entry: Entry) -> bool:
        """Whether it repeats much of a row, and much more of it than this task's edits do."""
        index = self._ledger.inputs
        share = index.weight(index.words[entry] & edit.words) / (
            index.weight(index.words[entry]) or 1
        )
        self._shares_quoted.append(share)
        return share >= max(_QUOTING_SHARE, _QUOTING_RATIO * median(self._shares_quoted))

    @cached_property
    def _rows_with(self) -> Counter[str]:
        return Counter(phrase for row in self._search.training for phrase in self._phrases(row))

    def _phrases(self, row: Row) -> list[str]:
        given = self._search.task.adapter.reader.input(row.datum)
        texts = (
            each for each in (fields_of(given) or {"": given}).values() if isinstance(each, str)
        )
        return [phrase for phrase in map(phrase_of, texts) if phrase.count(" ") > _FEW_WORDS]
