"""Moves a system to another model: optimizes for it, and compares it with the one in use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from textopt_core.adapters.systems import Systems
from textopt_core.adapters.ungraded import Ungraded
from textopt_core.api.evaluate import Evaluation, _evaluate
from textopt_core.engine.blocking import entry_points
from textopt_core.engine.calls.call import Halt
from textopt_core.engine.money.enforcement import check_dollars_can_be_counted
from textopt_core.engine.storage.folder import claim_folder, named_folder
from textopt_core.engine.storage.reading import read_facts
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.plan import Plan, search_scale
from textopt_core.errors import RunError, SetupError
from textopt_core.measurement.figures import Figures, coverage
from textopt_core.protocols.adapter import Adapter
from textopt_core.protocols.events import CandidateTested, Event
from textopt_core.protocols.records import Outcome
from textopt_core.protocols.result import Gain, RunWarning, stopped
from textopt_core.protocols.rows import listed
from textopt_core.run.driver import run_search
from textopt_core.run.planning import OptimizeOptions, make_plan, read_options
from textopt_core.run.result import Result
from textopt_core.utils.formatting import Printable, fact, number, printable
from textopt_core.utils.media import has_markers
from textopt_core.utils.options import option

_SETS = ("training_set", "validation_set", "test_set")
# Of the dollars that are left, so that the search keeps the most.
_SHARE_FOR_ANSWERS, _SHARE_FOR_BASELINE = 1 / 2, 1 / 4


@dataclass(frozen=True, repr=False, kw_only=True)
class Migration(Printable):
    """The new system with its optimized texts, beside the baseline with the seed's.

    Attributes:
        result: The search on the new system. Its own gain is over the seed on that system.
        score: The winner's objective on the test rows. None if the run ended before its test.
        baseline_score: The baseline's, over the same rows.
        gain: The paired difference, with its interval.
        cost_per_rollout: The winner's mean dollars. None unless all calls were priced.
        baseline_cost_per_rollout: The baseline's.
        baseline_calls: The baseline's rollouts, which the spend in `result` leaves out.
        baseline_cost_usd: What those cost, as far as they were priced.
        warnings: Reasons to doubt the comparison. The search's are on `result`.
    """

    result: Result
    score: float | None
    baseline_score: float | None
    gain: Gain | None
    cost_per_rollout: float | None
    baseline_cost_per_rollout: float | None
    baseline_calls: int
    baseline_cost_usd: float
    warnings: list[RunWarning]

    def comparison(self) -> str:
        """The two systems' scores and costs in words, without the summary of the search."""
        return printable("\n".join(self._comparison()))

    def _lines(self) -> list[str]:
        return [self.comparison(), "", repr(self.result)]

    def _comparison(self) -> Iterator[str]:
        if (gain := self.gain) is None:
            yield "The run ended before the new system could be compared with the baseline."
        else:
            standing = "better" if gain.significant else "worse" if gain.high < 0 else None
            verdict = f"is {standing} than" if standing else "is not shown to differ from"
            yield f"The new system {verdict} the baseline on {gain.rows} test rows: {gain!r}."
            yield fact("Baseline", _line(self.baseline_score, self.baseline_cost_per_rollout))
            yield fact("New", _line(self.score, self.cost_per_rollout))
        dollars = f", ${self.baseline_cost_usd:,.4f}" if self.baseline_cost_usd else ""
        yield fact("Spent", f"{self.baseline_calls:,} rollouts of the baseline{dollars}")
        yield from (fact("Note", warning.message) for warning in self.warnings)
        yield "The search below compares texts on the new system only."


def _line(score: float | None, cost: float | None) -> str:
    price = "an unknown cost" if cost is None else f"${1000 * cost:,.4f} per 1,000 calls"
    return f"{number(score)} at {price}"


async def _migrate(halt: Halt, /, *, baseline: Adapter, **options: Any) -> Migration:
    """Optimize for a new system, such as a cheaper model, and compare it with the one in use.

    The two are paired on the test rows. A row without a reference answer gets the baseline's
    output as its answer, so its score measures agreement with the baseline.

    Args:
        baseline: The system in use. It is run with the seed's texts, and needs the same metric.
        options: Those of `optimize`, with the new system as `adapter`. `max_cost_usd` covers the
            baseline too. Like the test, the baseline is outside the caps on rollouts and time.

    Raises:
        SetupError: The task cannot be run as given.
        RunError: The run could not go on. It can be resumed.
    """
    task = read_options(options)
    seeds = dict.fromkeys(("baseline", "adapter"), task.seed_candidate)
    both = Systems({"baseline": baseline, "adapter": task.adapter}, seeds)
    both.components(task.seed_candidate)
    check_dollars_can_be_counted(replace(task, adapter=both))
    sets: dict[str, Any] = {
        name: listed(rows, name)
        for name in _SETS
        if (rows := getattr(task, name)) is not None and not isinstance(rows, str)
    }
    task = replace(task, **sets)
    reader = task.adapter.reader
    unanswered = [row for rows in sets.values() for row in rows if reader.expected(row) is None]
    if unanswered:  # check all that does not depend on the answers, before they are paid for
        stand_ins = _with_answers(task, {reader.origin(row): "?" for row in unanswered})
        adapter = Ungraded(task.adapter)
        _plan(
            replace(stand_ins, adapter=adapter, objective=None, at_least=None, at_most=None), None
        )
    else:
        _plan(task, named_folder(task.run_dir))
    with claim_folder(task.run_dir) as (folder, _):
        run = _Migration(halt, replace(task, run_dir=folder), baseline)
    if unanswered:
        await run.add_answers(unanswered)
    return await run.search_and_compare()


migrate, amigrate = entry_points(_migrate)


class _Migration:
    def __init__(self, halt: Halt, task: OptimizeOptions, baseline: Adapter) -> None:
        self._halt, self._task, self._baseline = halt, task, baseline
        self._folder = named_folder(task.run_dir)
        self._calls, self._dollars = 0, 0.0
        self._warnings: list[RunWarning] = []

    async def add_answers(self, rows: list[Any]) -> None:
        """Give the rows the baseline's outputs as their reference answers."""
        task, adapter = self._task, self._task.adapter
        ran = await self._run_baseline(
            Ungraded(self._baseline), rows, "answers", _SHARE_FOR_ANSWERS
        )
        outcomes = ran["candidate"].outcomes
        if ran.stop_reason != "finished":
            error = RunError(
                f"The baseline answered {len(outcomes)} of {len(rows)} rows, and then "
                f"{stopped(ran.stop_reason)}. It may use half of {option('max_cost_usd')}. To "
                f"resume, run again with {option('run_dir', repr(str(self._folder)))}."
            )
            error.result = ran
            raise error
        answers = {
            adapter.reader.origin(each.row.datum): each.output
            for each in outcomes
            if _is_usable(each, adapter)
        }
        self._task = _with_answers(task, answers)
        dropped = sum(adapter.reader.origin(row) not in answers for row in rows)
        message = (
            f"The baseline's outputs are the reference answers of {len(rows) - dropped} rows, so "
            "the scores there measure agreement with it, and not correctness."
        )
        message += f" {dropped} rows were left out: it gave no usable answer." * bool(dropped)
        self._warnings.append(RunWarning("baseline_answers", message))

    async def search_and_compare(self) -> Migration:
        plan = _plan(self._task, self._folder)
        # In the order in which a search that is short of dollars keeps its test rows.
        rows = [row.datum for row in sorted(plan.splits.test, key=lambda row: row.id)]
        before = await self._run_baseline(self._baseline, rows, "baseline", _SHARE_FOR_BASELINE)
        tested: dict[str, Outcome] = {}

        def keep_the_winners_test(event: Event) -> None:
            if isinstance(event, CandidateTested) and event.is_winner:
                tested.update((each.row.id, each) for each in event.outcomes)

        reporters = [*self._task.reporters, keep_the_winners_test]
        task = replace(self._task, max_cost_usd=self._dollars_left(1), reporters=reporters)
        result = await run_search(task, self._halt)
        old = [each for each in before["candidate"].outcomes if each.row.id in tested]
        new, scale = [tested[each.row.id] for each in old], search_scale(plan)
        scale.observe(old + new)
        figures = Figures([old, new], scale)
        return Migration(
            result=result,
            score=figures.scores[1],
            baseline_score=figures.scores[0],
            gain=figures.gain(1, plan.splits.test_groups),
            cost_per_rollout=result.cost_per_rollout,
            baseline_cost_per_rollout=before["candidate"].cost_per_rollout,
            baseline_calls=self._calls,
            baseline_cost_usd=self._dollars,
            warnings=[*self._warnings, *coverage(old, "baseline", "test")],
        )

    async def _run_baseline(
        self, adapter: Adapter, rows: list[Any], name: str, share: float
    ) -> Evaluation:
        task = self._task
        options: dict[str, Any] = {each.name: getattr(task, each.name) for each in fields(Task)} | {
            "adapter": adapter,
            "objective": None,
            "max_metric_calls": None,
            "max_seconds": None,
            "max_cost_usd": self._dollars_left(share),
            "run_dir": self._folder and self._folder / name,
        }
        ran = await _evaluate(self._halt, options.pop("seed_candidate"), rows=rows, **options)
        self._calls += ran.metric_calls
        self._dollars += ran.usage.cost_usd or 0.0
        return ran

    def _dollars_left(self, share: float) -> float | None:
        if (cap := self._task.max_cost_usd) is not None and cap <= self._dollars:
            raise RunError(f"The baseline used up {option('max_cost_usd')}. Raise it.")
        return cap and share * (cap - self._dollars)


def _plan(task: OptimizeOptions, folder: Path | None) -> Plan[OptimizeOptions]:
    plan = make_plan(task, read_facts(folder))
    if not plan.splits.test:
        raise SetupError(
            f"The systems are compared on test rows, and there are none. Give {option('test_set')} "
            f"or, without {option('validation_set')}, at least 20 rows."
        )
    return plan


def _with_answers(task: OptimizeOptions, answers: Mapping[str, Any]) -> OptimizeOptions:
    """The task with these answers, by input digest. Rows that still have none are left out."""
    reader = task.adapter.reader

    def answered(rows: list[Any]) -> Iterator[Any]:
        for row in rows:
            if reader.expected(row) is not None:
                yield row
            elif (origin := reader.origin(row)) in answers:
                yield _with_answer(row, reader.field, answers[origin])

    sets = {name: rows for name in _SETS if isinstance(rows := getattr(task, name), list)}
    changes: dict[str, Any] = {name: list(answered(rows)) for name, rows in sets.items()}
    return replace(task, **changes)


def _with_answer(row: Any, field: str, answer: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise SetupError(
            f"A row without a reference answer must be a dict, so that {field!r} can be added to a "
            f"copy of it, and not a {type(row).__name__}."
        )
    return {**row, field: answer}


def _is_usable(outcome: Outcome, adapter: Adapter) -> bool:
    if outcome.output is None or outcome.cut or has_markers(outcome.output):
        return False
    try:
        row = _with_answer(outcome.row.datum, adapter.reader.field, outcome.output)
        adapter.check_row(row)
    except SetupError:
        return False
    return adapter.can_grade(row)
