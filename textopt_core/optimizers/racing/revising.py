"""The later rounds: revise the leader from its failures, and race the revision against it."""

from __future__ import annotations

import asyncio
from functools import partial

from textopt_core.engine.reflection.edits import Rewrite
from textopt_core.engine.reflection.reflections import Revision
from textopt_core.engine.reflection.replies import spaced_like
from textopt_core.engine.search.search import Search
from textopt_core.optimizers import demos
from textopt_core.optimizers.racing import demo_sets
from textopt_core.optimizers.racing.halving import BATCH, spare, z_score
from textopt_core.optimizers.racing.history import TrainingHistory
from textopt_core.optimizers.racing.prompts import MOST_ROWS_READ, last_change, revision_prompt
from textopt_core.protocols.records import Candidate, Outcome

# The failures that a narrow reflection reads, and that any revision is screened on.
FOCUS = 8
_COMPONENTS_A_ROUND = 3
_RACE_ROWS = 3 * BATCH
_CLEAR = 1.0  # standard errors


def components_in_turn(search: Search, turn: int) -> list[str]:
    """The instructions that a round rewrites. Where there are many, they take turns."""
    names = search.instructions if search.outline.can_reflect else []
    start = turn * _COMPONENTS_A_ROUND % max(1, len(names))
    return (names[start:] + names[:start])[:_COMPONENTS_A_ROUND]


class Reviser:
    """Reflections read all failures and the labelled rows while that wins clearly; then a few."""

    def __init__(self, search: Search, history: TrainingHistory) -> None:
        self._search, self._history = search, history
        self.is_wide = True
        self._last_change = ""

    async def round(self, *, with_demos: bool) -> bool:
        """Whether a revision took the lead."""
        search, history = self._search, self._history
        failures = history.failures()[: None if self.is_wide else FOCUS]
        children = await self._propose(failures, with_demos)
        history.note_shown(failures)
        passed = await self._screen(children, failures[:FOCUS])
        changes = {name: child.texts[name] for name, child in passed.items()}
        challenger = None
        if passed:
            parents = [history.leader, *passed.values()]
            challenger = search.find(parents[0], changes) or search.derive(
                parents, changes, "merge"
            )
        lead = await self._race(challenger) if challenger else -1
        self.is_wide &= lead >= _CLEAR
        return lead >= 0

    async def _propose(
        self, failures: list[Outcome], with_demos: bool
    ) -> list[tuple[str, Candidate]]:
        """Children that each change one component, with its name."""
        search, history, leader = self._search, self._history, self._history.leader
        groups = demos.by_label(search, history.rows[:MOST_ROWS_READ] if self.is_wide else ())
        examples = demos.rows_in_turn(search, groups, MOST_ROWS_READ)
        runs = failures + history.passes(FOCUS // 2 if examples else len(failures) // 2)
        names = [
            name
            for name in components_in_turn(search, search.iteration - 1)
            if any(search.task.adapter.evidence(name, each) for each in failures)
        ]
        builder = partial(revision_prompt, self._last_change)
        revisions = [Revision(leader, name, runs, builder, examples=examples) for name in names]
        children = []
        for name, child in zip(names, await search.propose(*revisions), strict=True):
            if child:
                children += [(name, each) for each in (self._restored(name, child), child) if each]
        # Demos made of the leader's own rollouts would hide what its texts lack, so they come last.
        is_last_chance = self.is_wide and not examples and spare(search) < _RACE_ROWS
        if with_demos or is_last_chance or not names:
            for name, chosen in demo_sets.revised(search, history).items():
                is_new = not search.find(leader, {name: chosen})
                if is_new and (child := search.derive([leader], {name: chosen}, "demos")):
                    children.append((name, child))
        return children

    def _restored(self, name: str, child: Candidate) -> Candidate | None:
        """The child with the passages that it left out, since models drop some as they copy."""
        search, text = self._search, self._history.leader.texts[name]
        rewrite = Rewrite(text, child.texts[name], text)
        if not (omitted := [change for change in rewrite.changes if not change.new]):
            return None
        texts = {name: spaced_like(text, rewrite.text(set(rewrite.changes).difference(omitted)))}
        return None if search.find(child, texts) else search.derive([child], texts, "restored")

    async def _screen(
        self, children: list[tuple[str, Candidate]], failures: list[Outcome]
    ) -> dict[str, Candidate]:
        """For each component, the first child that does best on the failures, if it fixes any."""
        search, scale = self._search, self._search.scale
        failures = failures[: spare(search) // max(1, len(children))]
        rows = [outcome.row for outcome in failures]
        # The last validation is the leader's, unless the leader has had one.
        is_last = len(children) == 1 and spare(search) - len(rows) < BATCH
        is_last &= bool(search.marks(self._history.leader))
        results, _ = await asyncio.gather(
            search.evaluate_each([(child, rows) for _, child in children], "screen"),
            search.validate(*[child for _, child in children if is_last]),  # this saves a wait
        )
        passed: dict[str, Candidate] = {}
        to_beat: dict[str, list[Outcome]] = {}
        for (name, child), outcomes in zip(children, results, strict=True):
            if scale.beats(outcomes, to_beat.get(name, failures)):
                passed[name], to_beat[name] = child, outcomes
        for name, child in children:
            if passed.get(name) is not child:
                search.reject(child, "it did not fix more of the failures that it was written for")
        return passed

    async def _race(self, challenger: Candidate) -> float:
        """The challenger's lead over the leader in a paired race, in standard errors.

        A clear loss cuts the race short. With no budget for a race, the validation rows decide.
        """
        search, history, leader = self._search, self._history, self._history.leader
        # A wide reflection has read every known failure, which would flatter its revision.
        rows = history.race_rows(_RACE_ROWS, _RACE_ROWS if self.is_wide else BATCH, challenger)
        new: list[Outcome] = []
        old: list[Outcome] = []
        for count in [_RACE_ROWS] if self.is_wide else [BATCH, _RACE_ROWS]:
            if (count := min(count, len(new) + spare(search) // 2)) < BATCH // 2:
                break
            jobs = [(challenger, rows[:count]), (leader, rows[:count])]
            new, old = await search.evaluate_each(jobs, "race")
            history.record(leader, old)
            if z_score(search.scale, new, old) < -_CLEAR:
                break
        lead = z_score(search.scale, new, old)
        broken = [a for a, b in zip(new, old, strict=True) if search.scale.beats([b], [a])]
        self._last_change = last_change(search, leader, challenger, broken, lead >= 0)
        if lead >= 0:
            history.leader = challenger
            history.record(challenger, new)
        else:
            search.reject(challenger, f"it lost a paired race of {len(new)} rows")
        return lead
