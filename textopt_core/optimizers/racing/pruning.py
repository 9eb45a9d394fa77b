"""Takes out passages that the search added and that do harm, or do nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from heapq import nsmallest
from itertools import starmap

from textopt_core.engine.search import Search
from textopt_core.optimizers.racing.combining import combine
from textopt_core.optimizers.racing.edits import Edit
from textopt_core.optimizers.racing.ledger import Entry, Ledger
from textopt_core.optimizers.racing.passages import passages, wording, wordings
from textopt_core.optimizers.racing.race import Race, Runner

# A useful passage may only make its rows pass more often, so its removal gets a stricter test.
_LEAST_USE = 0.3
_AT_ONCE = 8
_ROLLOUTS_A_REMOVAL = 8
_MOST_TRIES = 3
_LEAST_BROKEN, _MOST_TARGETS = 2, 4


class Pruner:
    """The user's own passages are never pruned, even reworded: rows may not show their purpose."""

    def __init__(self, search: Search, ledger: Ledger) -> None:
        self._search, self._ledger = search, ledger
        self._tries: Counter[str] = Counter()
        self._accused: set[tuple[str, Entry]] = set()

    async def undo_harm(self, race: Race) -> bool:
        """Remove a passage that broke rows which used to go well, unless it fixes more."""
        ledger = self._ledger
        broken = [entry for entry in ledger.persistent() if entry.passed_under]
        if len(broken) < _LEAST_BROKEN:
            return False
        removals = starmap(Edit, self._added())
        suspects = [(edit, self._may_have_broken(edit, broken)) for edit in removals]
        runners = []
        for edit, entries in sorted(suspects, key=lambda suspect: -len(suspect[1]))[:_AT_ONCE]:
            if len(entries) >= _LEAST_BROKEN and (
                child := race.child([ledger.leader], [edit], "prune")
            ):
                self._accused.update((wording(edit.old), entry) for entry in entries)
                case = race.case(edit)
                self._search.rng.shuffle(case.guards)  # what it would cost needs a fair sample
                runners.append(Runner(child, [case], entries[:_MOST_TARGETS]))
        better = await race.try_targets(runners)
        cures = [r for r in better if len(r.won) >= max(_LEAST_BROKEN, len(r.targets) / 2)]
        cures = await race.try_guards(sorted(cures, key=lambda runner: -len(runner.won))[:1])
        await combine(ledger, race, cures)
        return bool(cures)

    async def prune(self, race: Race) -> bool:
        """Remove passages that no row misses, the longest first. Says whether any was tried."""
        ledger, runners, relied_on = self._ledger, [], set[Entry]()
        for edit in self._least_tried(min(_AT_ONCE, ledger.spare() // _ROLLOUTS_A_REMOVAL)):
            case = race.case(edit)
            case.harm = min(case.harm, _LEAST_USE)
            # Of two passages that do the same job, either can go, but not both.
            if not case.is_specific or relied_on.isdisjoint(case.guards[:2]):
                relied_on.update(case.guards[:2])
                self._tries[wording(edit.old)] += 1
                if child := race.child([ledger.leader], [edit], "prune"):
                    runners.append(Runner(child, [case], []))
        unmissed = [r for r in await race.try_guards(runners) if r.cases[0].is_cleared]
        general = [runner for runner in unmissed if not runner.cases[0].is_specific]
        if len(general) > 1 and not await self._can_all_go(race, general):
            unmissed = [runner for runner in unmissed if runner not in general[1:]]
        await combine(ledger, race, unmissed)
        return bool(runners)

    async def _can_all_go(self, race: Race, runners: list[Runner]) -> bool:
        """Each of these general passages may have gone unmissed only because another stood in."""
        edits = [runner.edits[0] for runner in runners]
        if not (child := race.child([self._ledger.leader], edits, "prune")):
            return False
        case = race.case(edits[0])
        case.alone = child
        return bool(await race.try_guards([Runner(child, [case], [])])) and case.is_cleared

    def _least_tried(self, count: int) -> list[Edit]:
        ranked = (
            (tries, -len(passage), order, name, at, passage)
            for order, (name, at, passage) in enumerate(self._added())
            if (tries := self._tries.get(wording(passage), 0)) < _MOST_TRIES
        )
        return [Edit(name, at, passage) for *_, name, at, passage in nsmallest(count, ranked)]

    def _added(self) -> Iterator[tuple[str, int, str]]:
        """The component, place and text of each passage that the search added to the leader."""
        for name in self._search.instructions:
            added = self._ledger.added[name]
            numbered = enumerate(passages(self._ledger.leader.texts[name]))
            yield from ((name, at, text) for at, text in numbered if wording(text) in added)

    def _may_have_broken(self, edit: Edit, broken: list[Entry]) -> list[Entry]:
        passage = wording(edit.old)
        near, is_specific = self._ledger.near(edit.words)
        return [
            entry
            for entry in broken
            if (entry in near or not is_specific)
            and (passage, entry) not in self._accused
            and entry.passed_under
            and passage not in wordings(entry.passed_under.texts[edit.component])
        ]
