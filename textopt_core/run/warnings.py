"""The warnings that a finished search adds to its result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from textopt_core.engine.search.pool import CandidatePool
from textopt_core.engine.search.search import Search
from textopt_core.measurement.figures import coverage
from textopt_core.protocols.result import RunWarning
from textopt_core.utils.formatting import number
from textopt_core.utils.options import option, python_only


def diagnose(search: Search, pool: CandidatePool) -> Iterator[RunWarning]:
    if not search.marks(search.seed):
        yield RunWarning("seed_not_validated", "The run ended before the seed had been scored.")
        return
    if not search.goal.minimize:  # a perfect seed can still be shortened
        yield from _seed_at_a_bound(search)
    yield from _missed_goals(search, pool)
    editable = search.outline.editable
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


def _missed_goals(search: Search, pool: CandidatePool) -> Iterator[RunWarning]:
    best = pool.records[search.best.id]
    validated = [pool.records[id] for id in pool.assessments]
    for name, cap in search.over_max_length().items():
        yield RunWarning(
            "over_max_length",
            f"{name!r} has {len(best.texts[name]):,} characters, and {option('max_length')} is "
            f"{cap:,}. No validated candidate brought it under that.",
        )
    for each in search.goal.constraints:
        if each.shortfall(best.figures[each.name]):
            _, id = min((each.shortfall(r.figures[each.name]), r.id) for r in validated)
            yield RunWarning(
                "constraint_not_met",
                f"No candidate met all constraints. On {each}, the one that comes back has "
                f"{number(best.figures[each.name])}, and the best was "
                f"{number(pool.records[id].figures[each.name])} (#{id}).",
            )
    guarded = [r for r in validated if pool.assessments[r.id].standing.loses_a_class]
    if guarded := [r for r in guarded if (r.score or 0) > (best.score or 0)]:
        top = max(guarded, key=lambda record: record.score or 0)
        yield RunWarning(
            "class_guard",
            f"Candidate #{top.id} scored {number(top.score)} and did not win, because "
            f"{pool.assessments[top.id].flaw}. Say what matters with {option('objective')} or "
            f"{option('at_least')}; the objective 'mean' allows such a loss.",
        )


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
