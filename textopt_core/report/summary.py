"""The printed summary of a result. The HTML report shows the same lines."""

from __future__ import annotations

from collections.abc import Iterator

from textopt_core.protocols.demos import holds_demos
from textopt_core.protocols.result import CandidateRecord, ResultData, stopped
from textopt_core.protocols.usage import spent
from textopt_core.utils.formatting import diff, fact, number
from textopt_core.utils.options import python_only
from textopt_core.utils.passages import lost_passages

_MAX_DIFF_LINES = 60


def summarize(result: ResultData) -> str:
    """The verdict, the numbers behind it, the audit, the warnings and the diff."""
    lines = [verdict(result), *(fact(name, text) for name, text in facts(result))]
    lines += [fact("Note", warning.message) for warning in result.warnings]
    if result.best_id:
        changes = diff(result.seed_candidate, result.best_candidate).split("\n")
        lines += ["", *changes[:_MAX_DIFF_LINES]]
        if len(changes) > _MAX_DIFF_LINES:
            where = python_only("result.diff()") or "the report"
            lines.append(f"... and {len(changes) - _MAX_DIFF_LINES} more lines: see {where}")
    return "\n".join(lines)


def facts(result: ResultData) -> Iterator[tuple[str, str]]:
    """The labelled lines under the verdict."""
    seed, best = result.candidates[0], result.candidates[result.best_id]
    for name, text in seed.texts.items() if result.best_id else ():
        if not holds_demos(text):
            for passage in lost_passages(text, result.best_candidate[name]):
                yield "Your text", f'{name!r} no longer says: "{passage}"'
    if result.test_gain is not None:
        scores = _change(result, number(result.test_seed_score), number(result.test_score))
        if rejected := result.rejected_winner:
            scores += f" for the seed and {number(rejected.test_score)} for #{rejected.id}"
        yield "Held out", f"{scores} on {result.test_gain.rows} test rows"
    scores = _change(
        result, _with_coverage(result.seed_score, seed), _with_coverage(result.best_score, best)
    )
    rows = result.fitted_rows or result.split_sizes["validation"]
    yield "Validation", f"{scores} on {rows} validation rows"
    yield "Spent", _spend(result)
    yield "Status" if result.stop_reason == "unfinished" else "Stopped", stopped(result.stop_reason)
    if result.run_dir:
        yield "Stored in", str(result.run_dir)
    if result.audit:
        yield from result.audit.facts()


def verdict(result: ResultData) -> str:
    """The summary's first line, which claims no more than the test rows show."""
    gain = result.test_gain
    if rejected := result.rejected_winner:
        return (
            f"The new texts are worse than the seed on held-out rows: {rejected.test_gain!r}. "
            "The seed comes back unchanged."
        )
    if result.best_id == 0:
        return "Nothing beat the seed, so it comes back unchanged."
    if gain is None:
        return "New texts were found, but without test rows no gain is claimed."
    if gain.significant:
        return f"Held-out gain: {gain!r}."
    if gain.high < 0:  # only in a run that an earlier release stored
        return f"The new texts are worse than the seed on held-out rows: {gain!r}."
    return f"No gain is shown on held-out rows: {gain!r} could be noise."


def _change(result: ResultData, before: str, after: str) -> str:
    return f"{before} -> {after}" if result.best_id else before


def _with_coverage(score: float | None, record: CandidateRecord) -> str:
    measured = sum(each is not None for each in record.scores)
    if measured == len(record.scores):
        return number(score)
    failed = f", {record.failed} failed" if record.failed else ""
    return f"{number(score)} ({measured} measured{failed})"


def _spend(result: ResultData) -> str:
    counts = {
        "rollouts": result.metric_calls,
        "test rollouts": result.test_metric_calls,
        "reflections": result.reflection_calls,
        "extra attempts": result.extra_attempts,
    }
    return spent(counts, (result.usage, result.test_usage))
