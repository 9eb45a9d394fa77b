"""The warnings that a finished search adds to its result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from textopt_core.engine.search.pool import CandidatePool
from textopt_core.engine.search.search import Search
from textopt_core.measurement.figures import coverage
from textopt_core.protocols.result import RunWarning
from textopt_core.utils.options import python_only


def diagnose(search: Search, pool: CandidatePool) -> Iterator[RunWarning]:
    if not search.marks(search.seed):
        yield RunWarning("seed_not_validated", "The run ended before the seed had been scored.")
        return
    yield from _seed_at_a_bound(search)
    editable = (*search.outline.instructions, *search.outline.demo_components)
    if unused := [name for name in editable if name not in search.used_components]:
        names = ", ".join(map(repr, unused))
        yield RunWarning("unused_components", f"No rollout used {names}, so it was not optimized.")
    if search.text_effect.is_absent and search.best is search.seed:
        message = (
            "No new text changed the score of any row. Check that the system runs with the "
            "candidate's texts, not a copy of the seed, and that the metric reads the output."
        )
        yield RunWarning("no_effect", message)
    for candidate in dict.fromkeys((search.seed, search.best)):
        who = "winner" if candidate.id else "seed"
        yield from coverage(search.marks(candidate), who, "validation")
    reasons = Counter(record.reason for record in pool.records if record.reason)
    if cut_off := sum(count for reason, count in reasons.items() if "token limit" in reason):
        message = (
            f"{cut_off} reflection(s) were empty or cut off, and were rejected. "
            "Raise the reflection model's token limit."
        )
        yield RunWarning("reflections_cut_off", message)
    if not pool.admitted:
        why = f" Most often, {reasons.most_common(1)[0][0]}." if reasons else ""
        yield RunWarning("no_proposals", f"No new candidate was tried.{why}")
    elif len(pool.row_scores) == 1 and any(record.status == "proposed" for record in pool.records):
        message = "The run ended before any new candidate was validated, so none could win."
        yield RunWarning("nothing_validated", message)


def _seed_at_a_bound(search: Search) -> Iterator[RunWarning]:
    row_scores = search.marks(search.seed)
    scores = {each.score for each in row_scores if each.score is not None}
    if len(scores) != 1:
        return
    score, scale = scores.pop(), search.scale
    opening = f"The seed scored {score:g} on every validation row, and no rollout scored"
    if score >= scale.high and (score > 0 or not scale.is_constant):
        if any(
            each.status == "failed" for each in row_scores
        ):  # a candidate can still fix those rows
            return
        advice = "Use harder rows." + python_only(" If the scale goes higher, pass score_range.")
        yield RunWarning("seed_score_saturated", f"{opening} higher. {advice}")
    elif score <= scale.low:
        advice = "Unless the seed really is that poor, check that the metric can give more."
        yield RunWarning("seed_score_floored", f"{opening} lower. {advice}")
