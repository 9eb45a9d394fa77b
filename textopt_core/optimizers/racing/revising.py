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
from textopt_core.optimizers.racing.passages import unpaired_tags
from textopt_core.optimizers.racing.prompts import build_fix_prompt, merge_prompt
from textopt_core.optimizers.racing.pruning import Pruner
from textopt_core.optimizers.racing.race import Race, Runner
from textopt_core.protocols.records import Candidate

_MOST_AT_ONCE = 6
_SECOND_LOOKS = 2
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
        for runners, brief in zip(better, briefs, strict=True):
            for symptom in dict.fromkeys(blame.symptom(entry.last) for entry in brief.failures):
                blame.learn(symptom, brief.component, helped=bool(runners))
        survivors = await race.try_guards([runner for runners in better for runner in runners])
        if left_out := await combine(ledger, race, survivors):
            await self._merge_by_model(left_out)
        return bool(survivors)

    async def _try_targets(
        self, race: Race, children: list[Candidate | None], briefs: list[scouting.Brief]
    ) -> list[list[Runner]]:
        """For each child, the first versions of it that fix some of its rows."""
        untried = [
            self._versions(race, child, brief) if child else iter(())
            for child, brief in zip(children, briefs, strict=True)
        ]
        found: list[list[Runner]] = [[] for _ in children]
        for _ in ("focused", "fuller"):
            heats = [[] if won else next(own, []) for won, own in zip(found, untried, strict=True)]
            better = await race.try_targets([runner for heat in heats for runner in heat])
            for won, heat in zip(found, heats, strict=True):
                won += [r for r in heat if r in better and not await self._cuts_by_luck(r)]
        return found

    def _versions(
        self, race: Race, child: Candidate, brief: scouting.Brief
    ) -> Iterator[list[Runner]]:
        """The child's focused edits; if that fixes nothing, also those to the user's words."""
        name, failures, passes = brief
        before, after = self._ledger.leader.texts[name], child.texts[name]
        unquoted = self._focus.without_quotes(before, after, [e.row for e in failures + passes])
        written = edits_between(name, before, unquoted)
        if not (edits := [edit for edit in written if edit.stands_alone]):
            if not written or unpaired_tags(unquoted) != unpaired_tags(before):
                self._search.reject(child, "it only quotes rows, or changes order or markup")
                return
            edits = [Edit(name, None, before, unquoted)]
        focused = self._focus.best_of(edits, failures)
        if focused == written and unquoted == after:
            yield [race.enter(child, edits, failures)]
            return
        self._search.reject(child, "it races without its edits that are beside the point")

        def enter(own: list[Edit]) -> list[Runner]:
            part = race.child([child], own, "trim") if own else None
            return [race.enter(part, own, failures)] if part else []

        dropped = [edit for edit in edits if edit not in focused and edit.old]
        to_the_users = list(filter(self._ledger.changes_the_users, dropped))
        deletions = [edit for edit in dropped if not edit.new and edit not in to_the_users]
        trimmed = enter(focused)
        # With only its focused edits the text may be too long, or lack a variable.
        first = trimmed or (enter(edits) if focused != edits else [])
        yield first + enter([edit for edit in deletions if not race.case(edit).is_specific])
        if trimmed and any(edit.words for edit in to_the_users):
            yield enter([edit for edit in edits if edit in focused or edit in to_the_users])

    async def _cuts_by_luck(self, runner: Runner) -> bool:
        """Whether it only cuts the user's words, for rows that the leader passes at times too."""
        edits, ledger = runner.edits, self._ledger
        if not (all(edit.old for edit in edits) and any(map(self._focus.loses_the_users, edits))):
            return False
        fixed = list(runner.won) or runner.targets
        await ledger.look([entry.row for entry in fixed] * _SECOND_LOOKS)
        if is_luck := not all(map(ledger.always_fails, fixed)):
            ledger.drop(runner.candidate, "the rows that it fixed also pass with your own words")
        return is_luck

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
        [better] = await self._try_targets(race, [child], [scouting.Brief(name, still_failing, [])])
        await combine(ledger, race, await race.try_guards(better))
