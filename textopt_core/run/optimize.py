"""Starting a run, and reading one back."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from textopt_core.engine.blocking import run_blocking, run_cancellable
from textopt_core.engine.calls.call import Halt
from textopt_core.engine.storage.candidates import as_scored, result_from
from textopt_core.engine.storage.charges import spend_fields
from textopt_core.engine.storage.folder import JOURNAL
from textopt_core.engine.storage.reading import read_facts, read_texts, read_totals
from textopt_core.engine.task.options import Task
from textopt_core.errors import SetupError
from textopt_core.optimizers.racing import RacingOptimizer
from textopt_core.protocols.result import Result
from textopt_core.run.driver import run_task

P = ParamSpec("P")
T = TypeVar("T")


def _takes(options: Callable[P, Task]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Give a function the keywords of `Task`, for editors, `help` and type checkers."""

    def sign(function: Callable[..., T]) -> Callable[P, T]:
        signature = inspect.signature(options).replace(return_annotation="Result")
        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    return sign


@_takes(Task)
def optimize(**options: Any) -> Result:
    """Search for better texts, and measure the gain on rows that the search never saw.

    Works in scripts and in notebooks. The first Ctrl-C returns the best validated candidate.

    Args:
        seed_candidate: The texts to start from, by component name.
        adapter: Runs and scores the system.
        training_set: The rows that reflection and demos read.
        validation_set: The rows that pick the winner. Without it, `training_set` is split;
            "reuse_training" uses it whole.
        test_set: The rows on which the winner and the seed are compared, once, at the end.
        reflect: The model that writes new texts: `reflect(prompt)` returns text.
        optimizer: The search.
        max_metric_calls: Cap on rollouts, over all resumes. The test is outside it.
        max_cost_usd: Cap on dollars for task, judge and reflection calls, the test's too.
        max_seconds: Cap on the search's time in this invocation.
        prices: A `Price` for each model whose public price is unknown or not what you pay.
        concurrency: The most calls in flight.
        requests_per_minute: The most model requests a minute.
        tokens_per_minute: The most tokens a minute.
        rollout_timeout: Seconds after which a rollout is given up, and its row has failed.
        executor: Runs the rollouts in other processes, as `textopt_ray.RayExecutor` does.
        demo_components: The components that hold examples. By default, the adapter's own.
        gold_output: Gives a row's ideal output for labelled demos, if that is not its `expected`.
        frozen: Components to leave as they are.
        max_length: The most characters of any instruction, or of each named component.
        guidance: Advice that every reflection prompt carries.
        prompt_builder: Writes the reflection prompt from a `ReflectionRequest`.
        allow_personal_data: Let the rows' e-mail addresses, phone, card and account numbers and
            keys into demos and instructions. By default they are replaced.
        score_range: The metric's lowest and highest score. By default, those seen.
        group_by: A field or function that names the rows that must share a split.
        instance_id: A field or function that names a row that has no stable JSON form.
        seed: Makes the run repeatable.
        task_version: Change it when the system changes in a way that a run folder cannot see,
            as when a file that it reads changes.
        same_system: Reuse the scores in `run_dir` although the code or an endpoint has changed.
        run_dir: Where to store the run; naming one again resumes it. By default a new folder
            under `.textopt/`. None stores nothing.
        reporters: Receive the run's events.
        reporter_timeout: Seconds to wait for the reporters at the end.
        progress: Show progress on terminals and in notebooks.

    Raises:
        SetupError: The task cannot be run as given. Nothing was spent.
        RunError: The run could not go on. It carries the partial result, and can be resumed.
    """
    halt = Halt()
    return run_blocking(run_task(task_from(options), halt), halt.interrupt)


@_takes(Task)
async def aoptimize(**options: Any) -> Result:
    """`optimize` on the running loop.

    Cancelling it starts no new calls, gives those in flight two seconds, and stores the result.
    """
    halt = Halt()
    return await run_cancellable(run_task(task_from(options), halt), halt.interrupt)


def load_run(run_dir: str | os.PathLike[str]) -> Result:
    """The result of a stored run. For one still going or killed, the best validated so far.

    Raises:
        SetupError: There is no run, or a text held a credential that the environment now lacks.
    """
    return stored_result(run_dir, redacted=False)


def stored_result(run_dir: str | os.PathLike[str], *, redacted: bool = True) -> Result:
    """A stored run's result, by default without credentials, as reports and trackers show it."""
    folder = Path(run_dir).expanduser().absolute()
    facts = read_facts(folder)
    if "result" not in facts:
        inside = sorted(folder.glob(f"*/{JOURNAL}"))
        hint = f" Name a folder inside it, such as {inside[-1].parent}." if inside else ""
        raise SetupError(f"{folder} holds no textopt run.{hint}")
    texts = read_texts(folder)
    result = result_from(facts["result"], texts if redacted else as_scored(texts, folder), folder)
    result = replace(result, best_candidate=result.candidates[result.best_id].texts)
    return replace(result, **spend_fields(read_totals(folder)))


def task_from(options: dict[str, Any]) -> Task:
    """The options of `optimize`, checked, with the default search if they name none."""
    _check_names(options)
    task = Task(**options)
    if task.optimizer is None:
        task.optimizer = RacingOptimizer()
    return task


def _check_names(options: dict[str, Any]) -> None:
    """Python's own error would name `Task`, which the caller has never seen."""
    known = inspect.signature(Task).parameters
    for name in options:
        if name in ("score", "metric"):
            raise SetupError(
                f"There is no option {name!r}. The adapter takes the metric, as in "
                "adapter=FunctionAdapter(run=..., score=...)."
            )
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "help(textopt.optimize) lists them."
            raise SetupError(f"There is no option {name!r}. {hint}")
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in options:
            raise SetupError(f"{name}= is required.")
