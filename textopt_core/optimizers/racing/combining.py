"""Joins the edits that survived a race into the next leader."""

from __future__ import annotations

from textopt_core.optimizers.racing.edits import Edit, clash
from textopt_core.optimizers.racing.ledger import Entry, Ledger
from textopt_core.optimizers.racing.passages import wording
from textopt_core.optimizers.racing.race import Race, Runner
from textopt_core.protocols.records import Candidate, Outcome


async def combine(ledger: Ledger, race: Race, runners: list[Runner]) -> list[Runner]:
    """Advance the leader, and return the runners whose edits clash with those that were made."""
    joined: list[Runner] = []
    for runner in sorted(runners, key=lambda runner: -len(runner.won)):
        if not any(clash(a, b) for a in runner.edits for other in joined for b in other.edits):
            joined.append(runner)
    if not joined:
        return []
    best = joined[0]
    child, fixed = best.candidate, best.won
    if len(joined) > 1 and (together := await _together(ledger, race, joined)):
        child, fixed = together
    else:
        joined = [best]
    outdated = list(fixed)
    for runner in joined:
        ledger.note_additions(runner.edits)
        for case in runner.cases:
            own = [entry for entry in runner.won if entry in case.near] or list(runner.won)
            ledger.credit(case.edit, own)
            outdated += filter(ledger.fails, case.near) if case.is_specific else ledger.failing()
    ledger.advance(child, outdated)
    ledger.record(fixed.values())
    return [runner for runner in runners if runner not in joined]


async def _together(
    ledger: Ledger, race: Race, runners: list[Runner]
) -> tuple[Candidate, dict[Entry, Outcome]] | None:
    """All their edits in one candidate, unless that fixes fewer rows than the best one alone."""
    edits: list[Edit] = []
    for runner in runners:
        added = {wording(edit.new) for edit in edits if not edit.old and edit.words}
        edits += [edit for edit in runner.edits if edit.old or wording(edit.new) not in added]
    parents = list(dict.fromkeys(runner.candidate for runner in runners))
    if not (child := race.child(parents, edits, "combine")):
        return None
    won = {entry: outcome for runner in runners for entry, outcome in runner.won.items()}
    if ledger.spare() < len(won):  # the validation sweep that comes next is its test
        return child, won
    whole = Runner(child, [], list(won))
    outcomes = await race.run_targets([whole])
    if len(whole.won) < len(runners[0].won):
        ledger.drop(child, "its edits fixed fewer rows together than one of its parents did")
        return None
    return child, dict(zip(won, outcomes, strict=False))
