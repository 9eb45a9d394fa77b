"""Compares optimizers, or any other ways of doing a task, over the same seeds."""

from __future__ import annotations

import inspect
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any

from textopt_core.engine.blocking import run_blocking
from textopt_core.engine.measuring import Measured
from textopt_core.errors import SetupError
from textopt_core.measurement.statistics import holm, sign_flip_p
from textopt_core.protocols.result import RunWarning
from textopt_core.utils.formatting import Printable
from textopt_core.utils.options import PositiveInt, check_values

_UNEQUAL_SPEND = 1.25


@dataclass(frozen=True)
class ComparedRun:
    """One entrant on one seed. `result` is what the entrant returned."""

    entrant: str
    seed: int
    score: float
    result: Any = field(repr=False)


@dataclass(frozen=True)
class EntrantSummary:
    """One entrant over all seeds.

    Attributes:
        sd: The standard deviation of its scores; 0 for one seed.
        distinct_scores: How many different scores it had. 1 says that the seed changed nothing.
        metric_calls: The mean rollouts of a run, if its results say.
        cost_usd: The mean dollars of a run's `usage`, if all are known.
        p_value_vs_winner: From a two-sided sign-flip permutation test, with the Holm correction.
            None for the winner, and if every seed gave the same difference, since the seeds are
            then not independent observations.
    """

    entrant: str
    mean: float
    sd: float
    min: float
    max: float
    distinct_scores: int
    metric_calls: float | None
    cost_usd: float | None
    p_value_vs_winner: float | None = None


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """What `compare` found. It prints as a Markdown table.

    Attributes:
        summaries: Each entrant over all seeds, the highest mean first.
        runs: Each entrant on each seed, with what it returned.
        warnings: Reasons to doubt the ranking, such as unequal budgets.
    """

    summaries: list[EntrantSummary]
    runs: list[ComparedRun]
    warnings: list[RunWarning]

    @property
    def winner(self) -> str:
        """The entrant with the highest mean. The p-values say whether that is more than noise."""
        return self.summaries[0].entrant

    def _lines(self) -> Iterator[str]:
        header = "entrant", "mean", "sd", "min", "max", "distinct", "rollouts", "cost", "p"
        rows = [
            (
                each.entrant,
                *(f"{score:.3f}" for score in (each.mean, each.sd, each.min, each.max)),
                str(each.distinct_scores),
                _format_optional("{:,.0f}", each.metric_calls),
                _format_optional("${:.4f}", each.cost_usd),
                _format_optional("{:.2g}", each.p_value_vs_winner),
            )
            for each in self.summaries
        ]
        yield markdown_table(header, rows)
        yield from (f"\nNote: {warning.message}" for warning in self.warnings)


def compare(
    entrants: Mapping[str, Any], seeds: Iterable[int] = range(10), *, concurrency: int = 1
) -> Comparison:
    """Run each entrant on each seed, and rank them by mean test score.

    It pays for a whole run of each entrant on each seed. An entrant that raises ends it. The runs
    of one seed are scored on the rows that they share, and are refused if they share none.

    Args:
        entrants: By name, a function of the seed, sync or async, that returns a `Result` or any
            object with a `test_score`. Or such an object itself, which is used for every seed.
        seeds: With n of them, no p-value is under 2 / 2^n.
        concurrency: The most runs at once, each in a thread. Above 1, Ctrl-C starts no new run
            but lets those under way finish.
    """
    seeds = list(seeds) if isinstance(seeds, Iterable) else []
    _check(entrants, seeds, concurrency)
    jobs = [(name, seed) for seed in seeds for name in entrants]
    results: list[Any] = []
    with ThreadPoolExecutor(concurrency, "textopt-compare") as threads:
        # A run receives Ctrl-C only in the caller's own thread.
        map_jobs = map if concurrency == 1 else threads.map
        try:
            for result in map_jobs(lambda job: _run(entrants[job[0]], *job), jobs):
                results.append(result)
                score_name = _common_score(results)
                if len(results) % len(entrants) == 0:  # refuse before another seed is paid for
                    _on_shared_rows(results[-len(entrants) :], score_name)
        finally:
            threads.shutdown(cancel_futures=True)
    by_seed = (results[at : at + len(entrants)] for at in range(0, len(jobs), len(entrants)))
    scores, left_out = zip(*(_on_shared_rows(each, score_name) for each in by_seed), strict=True)
    runs = [
        ComparedRun(*job, score, result)
        for job, score, result in zip(jobs, chain(*scores), results, strict=True)
    ]
    summaries = _summaries({name: [r for r in runs if r.entrant == name] for name in entrants})
    return Comparison(summaries, runs, list(_warnings(summaries, runs, score_name, max(left_out))))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns also line up as plain text."""
    cells = [
        [" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in (header, *rows)
    ]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def _check(entrants: Mapping[str, Any], seeds: list[int], concurrency: int) -> None:
    check_values(PositiveInt, concurrency=concurrency)
    is_named = isinstance(entrants, Mapping) and all(isinstance(name, str) for name in entrants)
    if not is_named or not entrants:
        raise SetupError('entrants must map names to functions, like {"gepa": lambda seed: ...}.')
    for name, entrant in entrants.items():
        if not callable(entrant) and not _has(entrant, "test_score"):
            raise SetupError(
                f"entrants[{name!r}] must be a function of the seed, like lambda seed: "
                f"optimize(..., seed=seed), or have a test_score; not {type(entrant).__name__}."
            )
    if not seeds or not all(isinstance(s, int) for s in seeds) or len(set(seeds)) < len(seeds):
        raise SetupError("seeds must be different whole numbers, like range(10).")


def _run(entrant: Any, name: str, seed: int) -> Any:
    try:
        result = entrant(seed) if callable(entrant) else entrant
        if inspect.iscoroutine(result):
            result = run_blocking(result)
        if getattr(result, "stop_reason", None) == "interrupted":
            raise KeyboardInterrupt
        _common_score([result])
    except Exception as error:
        error.add_note(f"In compare(), entrant {name!r} with seed {seed}.")
        raise
    return result


def _has(result: Any, score: str) -> bool:
    value = getattr(result, score, None)
    return value is not None and math.isfinite(value)


def _common_score(results: Sequence[Any]) -> str:
    """The name of the score that all results have, so that test and validation scores never mix."""
    for score in ("test_score", "best_score"):
        if all(_has(result, score) for result in results):
            return score
    raise ValueError(
        "An entrant returned no test_score. Return the result of a run with test rows."
    )


def _on_shared_rows(results: Sequence[Any], score_name: str) -> tuple[list[float], int]:
    """The scores of one seed's runs over the same rows, and how many rows that leaves out."""
    split = "test" if score_name == "test_score" else "validation"
    if len(objectives := {getattr(result, "objective", "mean") for result in results}) > 1:
        raise SetupError(
            f"The entrants have different objectives ({', '.join(sorted(objectives))}), so they "
            "cannot be ranked. Compare their winners with evaluate(..., objective=...)."
        )
    is_mean = objectives == {"mean"}
    rows = [getattr(result, "row_scores", {}).get(split) for result in results]
    ids = [set(each) for each in rows if each] or [set()]
    shared = set.intersection(*ids)
    left_out = len(set.union(*ids) - shared)
    # Only a mean over rows that are named can be taken again over a part of them.
    if left_out and not (shared and all(rows) and is_mean):
        raise SetupError(
            f"The entrants were scored on different {split} rows, so they cannot be ranked. Give "
            f"each the same {split} rows."
        )
    return [
        statistics.fmean(own[id] for id in shared)
        if own and is_mean
        else float(getattr(result, score_name))
        for result, own in zip(results, rows, strict=True)
    ], left_out


def _summaries(runs: Mapping[str, list[ComparedRun]]) -> list[EntrantSummary]:
    ranked = sorted(map(_summary, runs.values()), key=lambda each: each.mean, reverse=True)
    p_values = {}
    for each in ranked[1:]:
        pairs = zip(runs[ranked[0].entrant], runs[each.entrant], strict=True)
        differences = [best.score - other.score for best, other in pairs]
        if _distinct(differences) > 1:
            # Two-sided, because the winner was picked from these same scores.
            p_values[each.entrant] = 2 * sign_flip_p(differences)
    adjusted = holm(p_values)
    return [replace(each, p_value_vs_winner=adjusted.get(each.entrant)) for each in ranked]


def _summary(runs: list[ComparedRun]) -> EntrantSummary:
    scores = [run.score for run in runs]
    usages = [getattr(run.result, "usage", None) for run in runs]
    return EntrantSummary(
        runs[0].entrant,
        statistics.fmean(scores),
        statistics.stdev(scores) if len(scores) > 1 else 0.0,
        min(scores),
        max(scores),
        _distinct(scores),
        _mean([getattr(run.result, "metric_calls", None) for run in runs]),
        _mean([getattr(usage, "cost_usd", None) for usage in usages]),
    )


def _warnings(
    summaries: list[EntrantSummary], runs: list[ComparedRun], score_name: str, left_out: int
) -> Iterator[RunWarning]:
    if score_name != "test_score":
        message = (
            "Some runs had no test score, so all are ranked on validation scores, which favour "
            "an entrant that overfits."
        )
        yield RunWarning("ranked_on_validation", message)
    spent = sorted((s.metric_calls, s.entrant) for s in summaries if s.metric_calls is not None)
    if spent and spent[-1][0] > _UNEQUAL_SPEND * spent[0][0]:
        (least, cheapest), (most, costliest) = spent[0], spent[-1]
        message = (
            f"The entrants used unequal budgets: a run of {costliest!r} took {most:,.0f} "
            f"rollouts, and one of {cheapest!r} took {least:,.0f}."
        )
        yield RunWarning("unequal_budgets", message)
    if left_out:
        message = (
            f"The entrants are ranked on the rows that all have, which leaves out up to {left_out} "
            "of a seed's rows."
        )
        yield RunWarning("unshared_rows", message)
    if partial := dict.fromkeys(
        repr(run.entrant) for run in runs if _has_unscored_rows(run.result)
    ):
        message = (
            f"Some rows have no score for {', '.join(partial)}. Read the warnings of those runs."
        )
        yield RunWarning("unmeasured_rows", message)


def _has_unscored_rows(result: Any) -> bool:
    """Whether a search or an evaluation says that it has no score for some rows."""
    codes = {each.code for each in getattr(result, "warnings", ()) if isinstance(each, RunWarning)}
    is_cut_short = isinstance(result, Measured) and result.stop_reason != "finished"
    return is_cut_short or bool(codes & {"unmeasured_rows", "test_incomplete"})


def _distinct(values: Sequence[float]) -> int:
    """How many of the values differ by more than rounding."""
    return 1 + sum(not math.isclose(a, b, abs_tol=1e-12) for a, b in pairwise(sorted(values)))


def _mean(values: list[Any]) -> float | None:
    return None if None in values else statistics.fmean(values)


def _format_optional(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)
