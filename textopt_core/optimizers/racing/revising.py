"""One round on the leader's instructions: find failures, ask for edits, race them, combine."""

from __future__ import annotations

from collections.abc import Iterator

from textopt_core.engine.reflections import Revision
from textopt_core.engine.search import Search
from textopt_core.optimizers.racing import scouting
from textopt_core.optimizers.racing.blame import Blame
from textopt_core.optimizers.racing.combining import combine
from textopt_core.optimizers.racing.edits import Edit, edits_between
from textopt_core.optimizers.racing.focus import Focus
from textopt_core.optimizers.racing.ledger import Entry, Ledger
from textopt_core.optimizers.racing.prompts import build_fix_prompt, merge_prompt
from textopt_core.optimizers.racing.pruning import Pruner
from textopt_core.optimizers.racing.race import Race, Runner
from textopt_core.protocols.records import Candidate

_MOST_AT_ONCE = 6
_ROLLOUTS_A_REVISION, _ROLLOUTS_A_MERGE = 25, 13


class Reviser:
    """Keeps what earlier rounds taught about blame, pruning and quoting."""

    def __init__(self, search: Search, ledger: Ledger) -> None:
        self._search, self._ledger = search, ledger
        self._blame = Blame(search)
        self._pruner = Pruner(search, ledger)
        self._focus = Focus(search, ledger)

    async def round(self) -> bool:
        """Whether anything came of it."""
        affordable = self._search.affordable_reflections(_ROLLOUTS_A_REVISION)
        wanted = max(1, min(_MOST_AT_ONCE, affordable)) * scouting.FAILURES_EACH
        failures = await scouting.scout(self._ledger, wanted)
        if await self._pruner.undo_harm(self._race()):
            return True
        moved = await self._revise(failures, wanted)
        if len(failures) < wanted or not moved:
            return await self._pruner.prune(self._race()) or moved
        return moved

    def _race(self) -> Race:
        return Race(self._search, self._ledger, self._blame)

    async def _revise(self, failures: list[Entry], most: int) -> bool:
        search, ledger, blame = self._search, self._ledger, self._blame
        if not (failures and ledger.spare()):
            return False
        briefs = scouting.deal_briefs(search, ledger, blame, failures, most)
        children = await search.propose(
            *(
                Revision(ledger.leader, name, [e.last for e in failing + passing], build_fix_prompt)
                for name, failing, passing in briefs
            )
        )
        race = self._race()
        better = await self._try_targets(race, children, briefs)
        for runner, brief in zip(better, briefs, strict=True):
            for symptom in dict.fromkeys(blame.symptom(entry.last) for entry in brief.failures):
                blame.learn(symptom, brief.component, helped=runner is not None)
        survivors = await race.try_guards(list(filter(None, better)))
        if left_out := await combine(ledger, race, survivors):
            await self._merge_by_model(left_out)
        return bool(survivors)

    async def _try_targets(
        self, race: Race, children: list[Candidate | None], briefs: list[scouting.Brief]
    ) -> list[Runner | None]:
        """For each child, the first version of it that fixes some of its rows, if one does."""
        untried = {
            number: self._versions(race, child, brief)
            for number, (child, brief) in enumerate(zip(children, briefs, strict=True))
            if child
        }
        found: dict[int, Runner] = {}
        while runners := {n: runner for n, own in untried.items() if (runner := next(own, None))}:
            better = await race.try_targets(list(runners.values()))
            found |= {number: runner for number, runner in runners.items() if runner in better}
            untried = {number: untried[number] for number in runners if number not in found}
        return [found.get(number) for number in range(len(children))]

    def _versions(self, race: Race, child: Candidate, brief: scouting.Brief) -> Iterator[Runner]:
        """The child with its focused edits, and then also with the general ones that may be meant."""
        name, failures, passes = brief
        before, after = self._ledger.leader.texts[name], child.texts[name]
        unquoted = self._focus.without_quotes(before, after, [e.row for e in failures + passes])
        if not (written := edits_between(name, before, unquoted)):
            self._search.reject(child, "it only quotes rows, or moves or reformats passages")
            return
        edits = [e for e in written if e.stands_alone] or [Edit(name, None, before, unquoted)]
        focused = [edit for edit in edits if self._focus.keeps(edit, failures)] or edits
        if focused == written and unquoted == after:
            yield race.enter(child, edits, failures)
            return
        self._search.reject(child, "it races without its edits that are beside the point")
        if trimmed := race.child([child], focused, "trim"):
            yield race.enter(trimmed, focused, failures)
        # Without its other edits the text may be too long, or lack a variable.
        meant = [
            edit
            for edit in edits
            if edit in focused or not trimmed or (edit.old and self._focus.is_general(edit))
        ]
        if meant != focused and (fuller := race.child([child], meant, "trim")):
            yield race.enter(fuller, meant, failures)

    async def _merge_by_model(self, runners: list[Runner]) -> None:
        """Have the model join rewrites that a diff cannot, and race what it writes."""
        ledger, name = self._ledger, runners[0].edits[0].component
        runners = [runner for runner in runners if runner.edits[0].component == name]
        still_failing = [entry for runner in runners for entry in runner.won if ledger.fails(entry)]
        if not still_failing or not self._search.affordable_reflections(_ROLLOUTS_A_MERGE):
            return
        builder = merge_prompt([runner.candidate.texts[name] for runner in runners])
        [child] = await self._search.propose(
            Revision(ledger.leader, name, builder=builder, source="merge")
        )
        race = self._race()
        better = await self._try_targets(race, [child], [scouting.Brief(name, still_failing, [])])
        await combine(ledger, race, await race.try_guards(list(filter(None, better))))
