"""Scores the winner and the seed on the test rows, after selection is over."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from textopt_core.engine.diagnosis import coverage
from textopt_core.engine.halt import SearchStopped
from textopt_core.engine.pool import Pool
from textopt_core.engine.rollouts import Rollouts, Trial
from textopt_core.engine.scale import Scale, mean_score
from textopt_core.engine.splits import groups_of
from textopt_core.engine.task import Task
from textopt_core.measurement.intervals import paired_gain
from textopt_core.protocols.events import CandidateTested
from textopt_core.protocols.records import Outcome, Row
from textopt_core.protocols.result import Gain, RunWarning


@dataclass
class HeldOut:
    score: float | None = None
    seed_score: float | None = None
    gain: Gain | None = None
    warnings: list[RunWarning] = field(default_factory=list)


async def score_held_out(
    rows: Sequence[Row], pool: Pool, scale: Scale, rollouts: Rollouts, iteration: int
) -> HeldOut:
    held_out, contenders = HeldOut(), list(dict.fromkeys((pool.seed, pool.leader)))
    trials = [Trial(candidate, row) for candidate in contenders for row in rows]
    if rollouts.task.max_cost_usd:  # if the dollars run out, what was paid for is whole pairs
        shuffled = sorted(rows, key=lambda row: row.id)  # an id is a digest
        trials = [Trial(candidate, row) for row in shuffled for candidate in contenders]
    try:
        await rollouts.run(trials, "test", iteration)
    except SearchStopped as stop:
        message = f"The test was cut short ({stop.reason}). Resume the run to finish it."
        held_out.warnings.append(RunWarning("test_incomplete", message))
    rollouts.dispatcher.require_success("test")
    rollouts.dispatcher.close(keep_losses=not held_out.warnings)
    sweeps = _on_shared_rows([rollouts.stored(candidate, rows) for candidate in contenders])
    for candidate, outcomes in zip(contenders, sweeps, strict=True):
        scale.see(outcomes)
        held_out.warnings += coverage(outcomes, "winner" if candidate.id else "seed", "test")
        if outcomes:
            record = pool.records[candidate.id]
            rollouts.reporting.send(CandidateTested(record, outcomes, candidate is pool.leader))
    held_out.seed_score, held_out.score = mean_score(sweeps[0]), mean_score(sweeps[-1])
    gain = gain_over(zip(sweeps[0], sweeps[-1], strict=True), scale, rollouts.task)
    if gain is not None:
        held_out.gain = Gain(0.0, 0.0, 0.0, gain.rows) if pool.leader is pool.seed else gain
    return held_out


def paired_differences(
    pairs: Iterable[tuple[Outcome, Outcome]], scale: Scale
) -> list[tuple[Row, float]]:
    """How much better the second of each pair did.

    A row that a candidate broke counts against it; one that the provider lost does not.
    """
    return [
        (
            old.row,
            0 if old.score is None and new.score is None else scale.worth(new) - scale.worth(old),
        )
        for old, new in pairs
        if "lost" not in (old.status, new.status) and {old.status, new.status} != {"unscored"}
    ]


def gain_over(pairs: Iterable[tuple[Outcome, Outcome]], scale: Scale, task: Task) -> Gain | None:
    """The mean lead of the second of each pair. Repeats of a row, or a group, are one sample."""
    if not (found := paired_differences(pairs, scale)):
        return None
    groups = groups_of(task, [row for row, _ in found])
    low, high = plausible_range(scale, task)
    gain = paired_gain([difference for _, difference in found], high - low, groups)
    return Gain(gain, gain.low, gain.high, len({row for row, _ in found}))


def plausible_range(scale: Scale, task: Task) -> tuple[float, float]:
    """The scores that an unseen row could get.

    A rare collapse is often in none of the rows seen. So an undeclared range reaches towards zero,
    by up to its own width.
    """
    low, high = scale.low, scale.high
    if scale.is_flat:
        return min(low, 0.0), max(high, 1.0)
    if task.score_range or task.adapter.score_range:
        return low, high
    return max(min(low, 0.0), low - scale.span), min(max(high, 0.0), high + scale.span)


def _on_shared_rows(sweeps: list[list[Outcome]]) -> list[list[Outcome]]:
    shared = set.intersection(*({outcome.row.id for outcome in sweep} for sweep in sweeps))
    return [[outcome for outcome in sweep if outcome.row.id in shared] for sweep in sweeps]
