"""Every candidate of a run, its status, and the leader: the best so far."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from textopt_core.engine.reporting.delivery import Reporting
from textopt_core.engine.search.selection import Assessment, Selection
from textopt_core.engine.task.options import SearchTask
from textopt_core.engine.task.plan import Plan, search_scale
from textopt_core.measurement.figures import Figures
from textopt_core.measurement.scale import RowScore
from textopt_core.protocols.events import CandidateRejected, CandidateValidated, LeaderChanged
from textopt_core.protocols.records import Candidate, Outcome, Row
from textopt_core.protocols.result import CandidateRecord
from textopt_core.utils.json_values import digest
from textopt_core.utils.options import option


class CandidatePool:
    """Checks proposals, and keeps one record for each."""

    def __init__(
        self,
        plan: Plan[SearchTask],
        reporting: Reporting,
        on_new_leader: Callable[[], None],
        cost_of: Callable[[Candidate, Sequence[Row]], float | None],
    ) -> None:
        self._plan, self._reporting = plan, reporting
        self.scale = search_scale(plan)
        self.selection = Selection(plan, self.scale, cost_of)
        self.assessments: dict[int, Assessment] = {}
        self._on_new_leader = on_new_leader
        self._by_content: dict[str, Candidate] = {}
        self.records: list[CandidateRecord] = []
        self.row_scores: dict[int, tuple[RowScore, ...]] = {}
        self.seed = self.leader = self._add(plan.task.seed_candidate, (), "seed", 0)
        self._by_content[_content(self.seed.texts)] = self.seed
        self.optimizer_picks = False
        self.admitted = 0
        self.rejected_in_a_row = 0

    def find(self, texts: Mapping[str, str]) -> Candidate | None:
        return self._by_content.get(_content({**self.seed.texts, **texts}))

    def admit(
        self,
        parents: Sequence[Candidate],
        changes: Mapping[str, str],
        source: str,
        iteration: int,
        objection: str | None = None,
    ) -> Candidate | None:
        """The first parent with `changes`, or None if that is recorded as rejected."""
        before = parents[0].texts
        child = self._add({**before, **changes}, parents, source, iteration)
        for name, text in changes.items():
            if text != before[name]:
                objection = objection or self._objection(name, text)
        if not objection:
            earlier = self._by_content.setdefault(_content(child.texts), child)
            objection = None if earlier is child else f"it repeats candidate {earlier.id}"
        if objection:
            self.rejected_in_a_row += 1
            self.reject(child, objection)
            return None
        self.admitted += 1
        self.rejected_in_a_row = 0
        return child

    def reject(self, candidate: Candidate, reason: str) -> None:
        status = "validated" if candidate.id in self.row_scores else "rejected"
        self._reporting.send(
            CandidateRejected(self.update(candidate, status=status, reason=reason))
        )

    def update(self, candidate: Candidate, **changes: Any) -> CandidateRecord:
        id = candidate.id
        self.records[id] = replace(self.records[id], **changes)
        return self.records[id]

    def add_validation(self, candidate: Candidate, outcomes: Sequence[Outcome]) -> None:
        """Record a candidate's full validation, unless it has one."""
        if candidate.id in self.row_scores:
            return
        own = tuple(map(self.scale.compact, outcomes))
        seed = self.row_scores.get(self.seed.id, own)
        score = Figures([seed, own], self.scale).scores[1]
        assessment = self.assessments[candidate.id] = self.selection.assess(candidate, own, seed)
        self.row_scores[candidate.id] = own
        record = self.update(
            candidate,
            status="validated",
            reason=None,
            score=score,
            figures=assessment.figures,
            scores=tuple(None if o.score is None else float(o.score) for o in outcomes),
            failed=sum(outcome.status == "failed" for outcome in outcomes),
        )
        self._reporting.send(CandidateValidated(record, outcomes))
        if candidate is self.seed or (not self.optimizer_picks and self.beats_leader(candidate)):
            self.set_leader(candidate)
        elif assessment.flaw and not self.optimizer_picks:
            self.reject(candidate, assessment.flaw)
        self.scale.linearize(self.row_scores[self.leader.id], own)

    def restore_validation(self, candidate: Candidate, outcomes: Sequence[Outcome]) -> None:
        """Record a validation that the search did not see, if the journal has all of its rows."""
        has_baseline = candidate is self.seed or self.seed.id in self.row_scores
        if has_baseline and len(outcomes) == len(self._plan.splits.validation):
            self.scale.observe(outcomes)
            self.add_validation(candidate, outcomes)
            self.promote_if_better(candidate)

    def figures_with_seed(self, candidate: Candidate) -> Figures[RowScore]:
        """The validation figures of the seed and of a candidate."""
        return Figures([self.row_scores.get(id, ()) for id in (0, candidate.id)], self.scale)

    def beats_leader(self, candidate: Candidate) -> bool:
        return self._beats(candidate, self.leader)

    def promote_if_better(self, candidate: Candidate) -> None:
        if self.beats_leader(candidate):
            self.set_leader(candidate)

    def set_leader(self, candidate: Candidate) -> None:
        """Make a validated candidate the one to return, unless it does not beat the seed."""
        if candidate is self.seed or self._beats(candidate, self.seed):
            self.leader = candidate
            if own := self.row_scores.get(candidate.id):
                self.scale.linearize(own, own)
            self._reporting.send(LeaderChanged(self.records[candidate.id]))
            self._on_new_leader()

    def _beats(self, candidate: Candidate, other: Candidate) -> bool:
        own, theirs = (self.assessments[each.id].standing for each in (candidate, other))
        if own != theirs:
            return own < theirs
        new, old = self.row_scores[candidate.id], self.row_scores[other.id]
        return self.scale.is_lead([self.scale.lead(new, old) * len(new)])

    def _add(
        self, texts: Mapping[str, str], parents: Sequence[Candidate], source: str, iteration: int
    ) -> Candidate:
        id, lineage = len(self.records), (tuple(each.id for each in parents), source, iteration)
        self.records.append(CandidateRecord(id, dict(texts), *lineage))
        return Candidate(id, MappingProxyType(dict(texts)), *lineage)

    def _objection(self, name: str, text: str) -> str | None:
        component, cap = self._plan.components[name], self._plan.task.length_cap(name)
        if component.frozen:
            return f"{name!r} is frozen"
        if component.demos:
            if isinstance(self._plan.task.max_length, int):  # one number caps instructions only
                return None
        elif not text.strip():
            return "it is empty"
        if cap is not None and len(text) > cap:
            return f"it has {len(text)} characters, and {option('max_length')} is {cap}"
        return None if component.demos else component.objection(text)


def _content(texts: Mapping[str, str]) -> str:
    return digest([text.strip() for text in texts.values()])
