"""Races edits against the leader, in small waves, on the rows that each may change."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, islice, zip_longest

from textopt_core.engine.search import Search
from textopt_core.optimizers.racing.blame import Blame
from textopt_core.optimizers.racing.edits import Edit, edited
from textopt_core.optimizers.racing.ledger import Entry, Ledger
from textopt_core.optimizers.racing.passages import wording
from textopt_core.protocols.records import Candidate, Outcome

_HARM_IF_SPECIFIC, _HARM_IF_BROAD = 0.65, 0.3
_CLEARED, _CONVICTED = -2.0, 3.0
_WAVES = 4
_NEAR_GUARDS, _RANDOM_GUARDS, _OTHER_FAILURES = 4, 60, 8
_WAVE_IF_SPECIFIC, _WAVE_IF_BROAD = 2, 12


@dataclass(eq=False)
class Case:
    """A sequential test of whether one edit does harm.

    Attributes:
        near: The rows that it is most likely about.
        guards: The rows that go well and that it may break, in the order to try them.
        exposed: How many rows those stand for.
        is_specific: Its words say which rows it is about, so only those need be tried.
        harm: The share of its guards that it is taken to break if it is harmful.
        suspicion: The log of how much likelier its results are if it is harmful than if not.
        fixes: How many of the rows seen it is estimated to fix.
        alone: The leader with only this edit, once a row has broken and the cause is in doubt.
    """

    edit: Edit
    near: list[Entry]
    guards: list[Entry]
    exposed: int
    is_specific: bool
    harm: float
    suspicion: float = 0.0
    alone: Candidate | None = None
    tried: int = 0
    broken: int = 0
    fixes: float = 0.0

    @property
    def cost(self) -> float:
        """How many of the rows seen it is estimated to break, with a margin."""
        return 1.5 * self.exposed * self.broken / max(self.tried, 1)

    @property
    def is_kept(self) -> bool:
        return self.suspicion <= 0 or self.fixes > self.cost > 0

    @property
    def is_cleared(self) -> bool:
        """Whether the test ended in its favour, or ran out of guards with none broken."""
        return self.suspicion <= _CLEARED or (not self.broken and self.tried >= len(self.guards))


@dataclass(eq=False)
class Runner:
    """A child of the leader, the rows that it should fix, and those that it has."""

    candidate: Candidate
    cases: list[Case]
    targets: list[Entry]
    won: dict[Entry, Outcome] = field(default_factory=dict)
    gain: float = 0.0

    @property
    def edits(self) -> list[Edit]:
        return [case.edit for case in self.cases]


class Race:
    """One round's race. A child sheds the edits that do harm, and runs on with the rest."""

    def __init__(self, search: Search, ledger: Ledger, blame: Blame) -> None:
        self._search, self._ledger, self._blame = search, ledger, blame
        guards = [entry for entry in ledger.entries.values() if ledger.is_guard(entry)]
        self._guards = search.rng.sample(guards, len(guards))

    def child(
        self, parents: Sequence[Candidate], edits: Sequence[Edit], source: str
    ) -> Candidate | None:
        """The leader with these edits."""
        leader = self._ledger.leader
        texts = {**leader.texts, **edited(leader.texts, edits)}
        return self._search.find(leader, texts) or self._search.derive(parents, texts, source)

    def enter(self, child: Candidate, edits: Sequence[Edit], failures: Sequence[Entry]) -> Runner:
        cases, targets = [self.case(edit, failures) for edit in edits], list[Entry]()
        for case in cases:
            own = [entry for entry in case.near if entry in failures]
            targets += own[:1] if own and case.is_specific else failures
        return Runner(child, cases, list(dict.fromkeys(targets)))

    async def run_targets(self, runners: list[Runner]) -> list[Outcome]:
        """Run each runner on the rows that it should fix, and note those that it does."""
        jobs = [(runner, entry) for runner in runners for entry in runner.targets]
        outcomes = await self._run([(runner.candidate, entry) for runner, entry in jobs])
        for (runner, entry), outcome in zip(jobs, outcomes, strict=False):
            runner.gain += self._search.scale.worth(outcome) - entry.worths[-1]
            change = self._ledger.change(entry, outcome)
            if change > 0 or (not change and self._blame.got_further(entry.last, outcome)):
                runner.won[entry] = outcome
        return outcomes

    async def try_targets(self, runners: list[Runner]) -> list[Runner]:
        """The runners that do better on the rows that they should fix."""
        await self.run_targets(runners)
        better = [runner for runner in runners if runner.won or runner.gain > self._ledger.margin]
        for runner in runners:
            if runner not in better:
                self._ledger.drop(runner.candidate, "it fixed none of the rows that it was for")
        return better

    async def try_guards(self, runners: list[Runner]) -> list[Runner]:
        """The runners that have edits left once the harmful ones are dropped."""
        for _ in range(_WAVES):
            jobs: dict[tuple[Candidate, Entry], list[Case]] = defaultdict(list)
            for runner in runners:
                for case in runner.cases:
                    for entry in self._next_guards(case):
                        jobs[case.alone or runner.candidate, entry].append(case)
            if not (outcomes := await self._run(list(jobs))):
                break
            for ((candidate, entry), cases), outcome in zip(jobs.items(), outcomes, strict=False):
                for case in cases:
                    self._weigh(case, candidate, entry, outcome)
        await self._weigh_gains(runners)
        left = list(filter(None, map(self._without_harm, runners)))
        repaired = await self.try_targets([runner for runner in left if runner not in runners])
        return [runner for runner in left if runner in runners or runner in repaired]

    async def _run(self, jobs: list[tuple[Candidate, Entry]]) -> list[Outcome]:
        ledger = self._ledger
        trials = [ledger.trial(candidate, entry.row) for candidate, entry in jobs[: ledger.spare()]]
        return await self._search.run(trials, "race") if trials else []

    def case(self, edit: Edit, failures: Sequence[Entry] = ()) -> Case:
        ledger = self._ledger
        near, is_specific = ledger.near(edit.words)
        credited = ledger.credits[wording(edit.old)]
        guards = list(filter(ledger.is_guard, dict.fromkeys(credited + near)))
        # A general sentence may share a rare word with some row by chance, but hardly with the
        # very row that it was written for.
        if is_specific and edit.at is not None and not set(near).isdisjoint([*failures, *credited]):
            return Case(edit, near, guards, len(guards), is_specific=True, harm=_HARM_IF_SPECIFIC)
        in_turn = chain(*zip_longest(guards[:_NEAR_GUARDS], self._guards[:_RANDOM_GUARDS]))
        mixed = list(dict.fromkeys(filter(None, in_turn)))
        return Case(edit, near, mixed, len(self._guards), is_specific=False, harm=_HARM_IF_BROAD)

    def _relief(self, case: Case) -> float:
        """How much suspicion one unbroken row removes."""
        return max(0.15, math.log((1 - self._ledger.noise) / (1 - case.harm)))

    def _next_guards(self, case: Case) -> list[Entry]:
        if not _CLEARED < case.suspicion < _CONVICTED:
            return []
        needed = math.ceil((case.suspicion - _CLEARED) / self._relief(case))
        most = _WAVE_IF_SPECIFIC + case.tried if case.is_specific else _WAVE_IF_BROAD
        # With few guards, each is tried a second time.
        turns = islice(
            cycle(case.guards),
            case.tried,
            min(case.tried + min(needed, most), 2 * len(case.guards)),
        )
        return list(dict.fromkeys(turns))

    def _weigh(self, case: Case, candidate: Candidate, entry: Entry, outcome: Outcome) -> None:
        ledger = self._ledger
        if ledger.change(entry, outcome) >= 0:
            case.suspicion -= self._relief(case) * (outcome.status != "lost")
            case.tried += 1
            return
        case.alone = (
            case.alone or self.child([ledger.leader], [case.edit], "single_edit") or candidate
        )
        if case.alone is candidate:
            case.suspicion += math.log(max(case.harm / ledger.noise, 1.5))
            case.tried += 1
            case.broken += 1
        else:  # another edit may be the cause, so this one tries the row again by itself
            case.guards.insert(case.tried, entry)
            case.suspicion = max(case.suspicion, 0.5)

    async def _weigh_gains(self, runners: list[Runner]) -> None:
        """An edit that breaks some rows may fix many more that it was not written from."""
        failing, jobs = self._ledger.persistent(), []
        for runner in runners:
            for case in runner.cases:
                is_sole = len(runner.cases) == 1
                case.fixes = sum(is_sole or entry in case.near for entry in runner.won)
                pool = [e for e in (case.near if case.is_specific else failing) if e in failing]
                others = [entry for entry in pool if entry not in runner.targets]
                if case.alone and not case.is_kept and len(others) / 2 > case.cost:
                    sample = self._search.rng.sample(others, min(len(others), _OTHER_FAILURES))
                    jobs.append((case, len(others), Runner(case.alone, [], sample)))
        await self.run_targets([probe for *_, probe in jobs])
        for case, count, probe in jobs:
            by_luck = 1 + self._ledger.noise * len(probe.targets)
            case.fixes += count * max(0, len(probe.won) - by_luck) / len(probe.targets)

    def _without_harm(self, runner: Runner) -> Runner | None:
        """The runner itself, a new one with only its harmless edits, or None if it has none."""
        kept = [case for case in runner.cases if case.is_kept]
        if kept == runner.cases:
            return runner
        dropped = [case.alone for case in runner.cases if case.alone and not case.is_kept]
        for candidate in dict.fromkeys([*dropped, runner.candidate]):
            self._ledger.drop(candidate, "it broke rows that its parent gets right")
        edits = [case.edit for case in kept]
        child = self.child([runner.candidate], edits, "repair") if kept else None
        targets = [e for e in runner.won if any(e in c.near or not c.is_specific for c in kept)]
        return Runner(child, kept, targets) if child else None
