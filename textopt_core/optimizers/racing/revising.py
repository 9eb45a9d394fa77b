"""One round on the leader's instructions: find failures, ask for edits, race them, combine."""

from __future__ import annotations

from textopt_core.engine.reflections import Revision
from textopt_core.engine.search import Search
from textopt_core.optimizers.racing import scouting
from textopt_core.optimizers.racing.blame import Blame
from textopt_core.optimizers.racing.combining import combine
from textopt_core.optimizers.racing.edits import edits_between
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
        entrants = [
            self._enter(race, child, brief) if child else []
            for child, brief in zip(children, briefs, strict=True)
        ]
        better = await race.try_targets([runner for runners in entrants for runner in runners])
        for runners, brief in zip(entrants, briefs, strict=True):
            for symptom in dict.fromkeys(blame.symptom(entry.last) for entry in brief.failures):
                blame.learn(symptom, brief.component, helped=any(r in better for r in runners))
        survivors = await race.try_guards(better)
        if left_out := await combine(ledger, race, survivors):
            await self._merge_by_model(left_out)
        return bool(survivors)

    def _enter(self, race: Race, child: Candidate, brief: scouting.Brief) -> list[Runner]:
        """The child with its focused edits, and apart from it any deletions that may be meant."""
        name, failures, passes = brief
        before, after = self._ledger.leader.texts[name], child.texts[name]
        unquoted = self._focus.without_quotes(before, after, [e.row for e in failures + passes])
        if not (edits := edits_between(name, before, unquoted)):
            self._search.reject(child, "it only quotes rows or moves passages")
            return []
        focused = [edit for edit in edits if self._focus.keeps(edit, failures)] or edits
        if focused == edits and unquoted == after:
            return [race.enter(child, edits, failures)]
        self._search.reject(child, "it races without its edits that are beside the point")
        deletions = [edit for edit in edits if edit not in focused and not edit.new]
        general = [edit for edit in deletions if not race.case(edit).is_specific]
        parts = [(race.child([child], own, "trim"), own) for own in (focused, general) if own]
        return [race.enter(part, own, failures) for part, own in parts if part]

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
        if child:
            runners = self._enter(race, child, scouting.Brief(name, still_failing, []))
            survivors = await race.try_guards(await race.try_targets(runners))
            await combine(ledger, race, survivors)
