"""How each training row has gone under the leader, and how much of that is noise."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import islice
from statistics import median

from textopt_core.engine.rollouts import Trial
from textopt_core.engine.search import Search
from textopt_core.engine.splits import distinct
from textopt_core.optimizers.racing.edits import Edit
from textopt_core.optimizers.racing.passages import is_frame, passages, wording, wordings
from textopt_core.optimizers.racing.words import Index, Words, words_of
from textopt_core.protocols.plain import Plain, as_text
from textopt_core.protocols.records import Candidate, Outcome, Row

_MEMORY = 4
_MOST_ENTRIES = 500
_PRIOR_NOISE, _PRIOR_RERUNS = 0.1, 8
_NOISY, _MOST_NOISE = 0.15, 0.35
# A row is near a passage if it shares this much of what the closest row does. The passage is
# specific if the closest row holds this much of all that it says about any row.
_NEAR, _SPECIFIC = 0.5, 0.8
_FIRST_BAR = 0.4


@dataclass(eq=False)
class Entry:
    """One row's recent history.

    Attributes:
        worths: Its last few scores.
        seen_at: The round in which it was last run.
        stale: The leader has since changed in a way that may bear on it.
        passed_under: The last leader under which it went well.
        shown: How often each component's reflections have seen it since it last improved.
    """

    row: Row
    last: Outcome
    worths: deque[float] = field(default_factory=lambda: deque(maxlen=_MEMORY))
    stale: bool = False
    passed_under: Candidate | None = None
    shown: Counter[str] = field(default_factory=Counter)
    seen_at: int = 0

    @property
    def level(self) -> float:
        return sum(self.worths) / len(self.worths)


class Ledger:
    """The leader, and what is known of it.

    Attributes:
        unseen: The rows that have yet to be run, the next one last.
        inputs: The rows seen, by the words of their inputs.
        results: The same, by the words of their last outputs and feedback.
        added: For each component, the passages that stand for nothing that the user wrote.
        credits: For each passage that the search added, the rows that it fixed.
        tolerance: How far a graded score moves by chance.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._scale = search, search.scale
        self.leader = search.seed
        self._leaders = {search.seed}
        self.rows = distinct(search.training)
        self.unseen = search.rng.sample(self.rows, len(self.rows))
        self.entries: dict[Row, Entry] = {}
        self.inputs: Index[Entry] = Index()
        self.results: Index[Entry] = Index()
        self.added: dict[str, set[str]] = defaultdict(set)
        self.credits: dict[str, list[Entry]] = defaultdict(list)
        self.tolerance = 0.0
        self._bar = _FIRST_BAR
        self._repeats: Counter[tuple[int, Row]] = Counter()
        self._wobbles: deque[float] = deque(maxlen=200)
        self._relapses = self._reruns = 0

    @property
    def noise(self) -> float:
        """The chance that a row that went well scores clearly less the next time, for no reason."""
        relapses = self._relapses + _PRIOR_NOISE * _PRIOR_RERUNS
        return min(_MOST_NOISE, relapses / (self._reruns + _PRIOR_RERUNS))

    @property
    def margin(self) -> float:
        """The least difference between two scores that is neither chance nor rounding."""
        return self.tolerance + 1e-9 * self._scale.span

    @property
    def needs_noise_probe(self) -> bool:
        """Whether scores are graded and no row has been run twice, so no change can be judged."""
        return not self._wobbles and len({e.worths[-1] for e in self.entries.values()}) > 2

    def lower_the_bar(self) -> bool:
        """Count smaller shortfalls as failures too. Says whether that found any."""
        before = self.failing()
        self._bar /= 2
        return len(self.failing()) > len(before)

    def forget_the_oldest(self) -> None:
        """Every round reads the whole ledger, so it is kept to a size that is sample enough."""
        extra = len(self.entries) - _MOST_ENTRIES
        for entry in nsmallest(extra, self.entries.values(), key=lambda entry: entry.seen_at):
            if self.fails(entry):  # it gets another turn after the rest
                self.unseen.insert(0, entry.row)
            del self.entries[entry.row]
            self.inputs.remove(entry)
            self.results.remove(entry)

    def take_unseen(self, count: int) -> list[Row]:
        rows = (self.unseen.pop() for _ in range(len(self.unseen)))
        return list(islice((row for row in rows if row not in self.entries), max(0, count)))

    def drop(self, candidate: Candidate, reason: str) -> None:
        """Record a rejection, unless undoing an edit has led back to a former leader."""
        if candidate not in self._leaders:
            self._search.reject(candidate, reason)

    def advance(self, leader: Candidate, outdated: Iterable[Entry]) -> None:
        self.leader = leader
        self._leaders.add(leader)
        self._search.note(leader, led_from=self._search.rollouts_used)
        for entry in outdated:
            entry.stale = True

    def credit(self, edit: Edit, fixed: list[Entry]) -> None:
        """Note the rows that an edit has fixed."""
        if edit.new:
            self.credits[wording(edit.new)] += fixed

    def changes_the_users(self, edit: Edit) -> bool:
        """Whether an edit removes or replaces anything that stands for the user's own words."""
        return not wordings(edit.old) <= self.added[edit.component]

    def note_additions(self, edits: Sequence[Edit]) -> None:
        """Note which passages of one reply's edits to the leader may be pruned later.

        A rewording or a rewrite of the user's own words may carry their intent, and so may a new
        passage made mostly of words that the reply took out of theirs.
        """
        added, seed = self.added[edits[0].component], self._search.seed.texts[edits[0].component]
        of_the_users = list(filter(self.changes_the_users, edits))
        moved = frozenset[str]().union(*(words_of(e.old) - words_of(e.new) for e in of_the_users))
        added.update(
            wording(passage)
            for edit in edits
            if edit not in of_the_users
            for passage in passages(edit.new)
            if 2 * len(words_of(passage) & moved) <= len(words_of(passage))
            and wording(passage) not in wordings(seed)
            and not is_frame(passage)
        )

    def spare(self) -> int:
        """The rollouts left, less the sweep that the last leader will need."""
        return max(0, self._search.remaining() - len(self._search.validation))

    def change(self, entry: Entry, outcome: Outcome) -> int:
        """1 if the row did clearly better than last time, -1 if clearly worse, else 0."""
        difference = self._scale.worth(outcome) - entry.worths[-1]
        if outcome.status == "lost" or abs(difference) <= self.margin:
            return 0
        return 1 if difference > 0 else -1

    def fails(self, entry: Entry) -> bool:
        return entry.worths[-1] < self._pass_mark

    def always_fails(self, entry: Entry) -> bool:
        return max(entry.worths) < self._pass_mark

    def failing(self) -> list[Entry]:
        mark = self._pass_mark
        return [entry for entry in self.entries.values() if entry.worths[-1] < mark]

    def passing(self) -> list[Entry]:
        mark = self._pass_mark
        return [entry for entry in self.entries.values() if entry.worths[-1] >= mark]

    def is_guard(self, entry: Entry) -> bool:
        """Whether the row goes well enough, and steadily enough, for harm to show on it."""
        low, last = self._scale.low, entry.worths[-1]
        if self._scale.is_flat:  # a row with a score can still lose it by raising
            return last >= low > 0 and not entry.stale
        room = last - low > 2 * self.tolerance
        return room and not entry.stale and 2 * (entry.level - low) > last - low

    def persistent(self) -> list[Entry]:
        """The rows that fail, and have lately failed more often than not: twice more, if noisy."""
        needed, mark = 2 if self.noise > _NOISY else 1, self._pass_mark
        return [
            entry
            for entry in self.failing()
            if not entry.stale and sum(1 if w < mark else -1 for w in entry.worths) >= needed
        ]

    def near(self, words: Words) -> tuple[list[Entry], bool]:
        """The rows that a passage is most likely about, and whether it is about those alone."""
        index = self.inputs if self.inputs.weight(words) else self.results
        closeness = index.closeness(words)
        best = max(closeness.values(), default=0)
        near = [entry for entry, value in closeness.items() if value >= _NEAR * best]
        self._search.rng.shuffle(near)
        near.sort(key=closeness.__getitem__, reverse=True)
        return near, best > _SPECIFIC * index.weight(words)

    def trial(self, candidate: Candidate, row: Row) -> Trial:
        """A rollout that has not been made yet."""
        self._repeats[candidate.id, row] += 1
        return Trial(candidate, row, self._repeats[candidate.id, row] - 1)

    async def look(self, rows: Sequence[Row]) -> None:
        """Run the leader on as many of the rows as can be spared."""
        trials = [self.trial(self.leader, row) for row in rows[: self.spare()]]
        self.record(await self._search.run(trials, "scout"))

    def record(self, outcomes: Iterable[Outcome]) -> None:
        """Enter the leader's rollouts."""
        for outcome in outcomes:
            if outcome.status == "lost":
                continue
            worth = self._scale.worth(outcome)
            if (entry := self.entries.get(outcome.row)) is None:
                entry = self.entries[outcome.row] = Entry(outcome.row, outcome)
                given = self._search.task.adapter.reader.input(outcome.row.datum)
                self.inputs.put(entry, words_of(as_text(Plain()(given))))
            elif not entry.stale:
                self._wobbles.append(abs(worth - entry.worths[-1]))
                if self.is_guard(entry):
                    self._reruns += 1
                    self._relapses += self.change(entry, outcome) < 0
            elif change := self.change(entry, outcome):
                entry.worths.clear()
                if change > 0:
                    entry.shown.clear()
            entry.worths.append(worth)
            entry.last, entry.stale, entry.seen_at = outcome, False, self._search.iteration
            if not self.fails(entry) and self.is_guard(entry):
                entry.passed_under = self.leader
            self.results.put(entry, words_of(f"{as_text(outcome.output)} {outcome.feedback or ''}"))
        # Pass/fail scores move all the way or not at all, and need no tolerance.
        small = [each for each in self._wobbles if each < self._scale.span / 2]
        self.tolerance = min(3 * median(small or [0]), self._scale.span / 5)

    @property
    def _pass_mark(self) -> float:
        """While all scores are alike, none is known to be good."""
        shortfall = max(self._bar * self._scale.span, 2 * self.tolerance)
        return math.inf if self._scale.is_flat else self._scale.high - shortfall
