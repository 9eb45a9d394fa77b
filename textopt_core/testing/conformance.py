"""A pytest suite that checks one optimizer against the engine's guarantees."""

from __future__ import annotations

import asyncio
import random
import re
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.errors import RunError, SetupError
from textopt_core.protocols.records import Score
from textopt_core.protocols.usage import calls_model
from textopt_core.run.optimize import optimize
from textopt_core.run.result import Result, load_run
from textopt_core.testing.stand_ins import KeywordTask, ProviderError


class OptimizerConformance(ABC):
    """Tests that an optimizer keeps the engine's promises: budgets, resuming, no leaks, any scale.

    Subclass it under a name that pytest collects, and define `make_optimizer`. It runs on
    `KeywordTask`, with no model and no network.
    """

    @abstractmethod
    def make_optimizer(self) -> Optimizer:
        """The optimizer under test. Its least budget must be at most 90 rollouts on that task."""

    def run(self, task: KeywordTask | None = None, **changes: Any) -> Result:
        """Every test's run. Override it to change options of `optimize` for all of them."""
        changes.setdefault("optimizer", self.make_optimizer())
        return optimize(**(task or KeywordTask()).options(**changes))

    def _failure(self, kind: type[Exception], task: KeywordTask, **changes: Any) -> Any:
        try:
            result = self.run(task, **changes)
        except kind as error:
            return error
        raise AssertionError(f"expected {kind.__name__}, got:\n{result}")

    def test_improves_on_held_out_rows(self) -> None:
        result = self.run()
        assert result.test_gain is not None and result.test_gain > 0, result
        assert result.candidates[result.best_id].texts == result.best_candidate

    def test_counts_every_call_and_keeps_within_any_budget(self) -> None:
        for budget in (90, 131, 257):
            task = KeywordTask()
            result = self.run(task, max_metric_calls=budget)
            assert result.metric_calls <= budget
            assert result.metric_calls + result.test_metric_calls == len(task.rollouts)
            assert result.reflection_calls == len(task.prompts)

    def test_refuses_a_budget_too_small_and_names_one_that_works(self) -> None:
        task = KeywordTask()
        refusal = str(self._failure(SetupError, task, max_metric_calls=18))
        assert not task.rollouts and not task.prompts
        least = int(re.findall(r"at least (\d+)", refusal)[0])
        assert len(self.run(max_metric_calls=least).candidates) > 1

    def test_keeps_within_dollars_with_the_test_included(self) -> None:
        result = self.run(max_metric_calls=None, max_cost_usd=0.12, concurrency=2)
        spent = (result.usage.cost_usd or 0) + (result.test_usage.cost_usd or 0)
        assert 0 < spent <= 0.12 + 2 * 0.004
        assert result.test_gain is not None and result.test_gain.rows == 16

    def test_gives_the_same_result_at_any_concurrency(self) -> None:
        task, optimizer = KeywordTask(), self.make_optimizer()

        async def unevenly(candidate: dict[str, str], datum: Any) -> str:
            for _ in range(random.randrange(8)):
                await asyncio.sleep(0)
            return await task.run(candidate, datum)

        results = [self.run(run=unevenly, concurrency=n, optimizer=optimizer) for n in (1, 32)]
        assert results[0] == results[1]

    def test_resumes_to_the_unbroken_result_and_pays_nothing_twice(self, tmp_path: Path) -> None:
        unbroken = self.run()
        for fails_at in (5, unbroken.metric_calls // 2, unbroken.metric_calls + 3):
            task, folder = KeywordTask(), tmp_path / str(fails_at)

            async def breaking(texts: Any, datum: Any, t: Any = task, at: int = fails_at) -> Any:
                if len(t.rollouts) == at:
                    raise ProviderError(401)
                return await t.run(texts, datum)

            self._failure(RunError, task, run=breaking, run_dir=folder)
            resumed = self.run(task, run_dir=folder, same_system=True)
            assert replace(resumed, extra_attempts=0) == unbroken
            assert len(task.rollouts) == unbroken.metric_calls + unbroken.test_metric_calls
            assert len(task.prompts) == unbroken.reflection_calls
            assert load_run(folder) == resumed

    def test_a_larger_budget_counts_what_was_paid_and_loses_nothing(self, tmp_path: Path) -> None:
        task = KeywordTask()
        first = self.run(task, max_metric_calls=120, run_dir=tmp_path)
        second = self.run(task, max_metric_calls=130, run_dir=tmp_path)
        assert second.metric_calls <= 130
        assert second.metric_calls + second.test_metric_calls == len(task.rollouts)
        assert (second.best_score or 0) >= (first.best_score or 0)

    def test_reads_only_training_rows_and_never_shows_a_row_its_own_answer(self) -> None:
        task = KeywordTask()
        result = self.run(task)
        written = "\n".join([*task.prompts, *(str(record.texts) for record in result.candidates)])
        assert not any(row["text"] in written for row in task.validation_set + task.test_set)
        assert not any(datum["text"] in texts["demos"] for texts, datum in task.rollouts)
        tested = [datum in task.test_set for _, datum in task.rollouts]
        assert tested == sorted(tested), "a test row was run before the search had ended"

    def test_works_on_any_scale(self) -> None:
        async def shifted(datum: Any, output: str) -> Score:
            score = await KeywordTask.score(datum, output)
            return replace(score, value=(score.value or 0) * 64 - 128)

        assert self.run(score=shifted).best_candidate == self.run().best_candidate

    def test_rate_limits_change_no_score(self) -> None:
        task, calls = KeywordTask(), iter(range(10**9))
        refused = set()

        async def limited(candidate: dict[str, str], datum: Any) -> str:
            if next(calls) % 5 == 0 and (call := str((candidate, datum))) not in refused:
                refused.add(call)
                raise ProviderError(429, "slow down", retry_after=0)
            return await task.run(candidate, datum)

        result = self.run(task, run=limited, max_metric_calls=120)
        assert result.extra_attempts == len(refused) > 0
        assert replace(result, extra_attempts=0) == self.run(max_metric_calls=120)
        assert not any("429" in prompt for prompt in task.prompts)

    def test_failing_on_hard_rows_never_wins(self) -> None:
        task = KeywordTask()

        async def fail_when_wrong(candidate: dict[str, str], datum: Any) -> str:
            output = await task.run(task.seed_candidate, datum)
            if dict(candidate) != task.seed_candidate and output != datum["expected"]:
                raise ValueError("no answer")
            return output

        result = self.run(run=fail_when_wrong)
        assert result.best_candidate == task.seed_candidate
        assert result.test_gain == 0.0

    def test_survives_a_metric_that_fails_on_some_rows(self) -> None:
        async def flaky_metric(datum: Any, output: str) -> Any:
            if "parcel" in datum["text"]:
                raise KeyError("parcel")
            return (
                float("nan") if "crash" in datum["text"] else await KeywordTask.score(datum, output)
            )

        result = self.run(score=flaky_metric)
        assert result.seed_score == 2 / 12
        assert "unmeasured_rows" in [warning.code for warning in result.warnings]

    def test_ends_when_nothing_new_is_proposed(self) -> None:
        @calls_model()
        async def repeat_seed(prompt: str) -> str:
            return "Route it."

        task = KeywordTask()
        result = self.run(task, reflect=repeat_seed, max_metric_calls=10**6)
        tried = [r for r in result.candidates if r.texts == {"system": "Route it.", "demos": ""}]
        assert sum("repeats" not in (record.reason or "") for record in tried) <= 1
        assert result.metric_calls < 10**4 and result.stop_reason != "max_metric_calls"

    def test_an_interrupt_returns_the_best_so_far_and_skips_the_test(self) -> None:
        task = KeywordTask()

        async def interrupted(candidate: dict[str, str], datum: Any) -> str:
            if len(task.rollouts) == 40:
                raise KeyboardInterrupt
            return await task.run(candidate, datum)

        result = self.run(run=interrupted)
        assert (result.stop_reason, result.test_score) == ("interrupted", None)
        assert result.metric_calls == len(task.rollouts) == 40
        assert result.candidates[result.best_id].status == "validated"
