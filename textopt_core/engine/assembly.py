"""Opens and connects the parts that a search, an evaluation or a harvest needs to make calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from textopt_core.engine.calls.call import Halt, RunContext
from textopt_core.engine.calls.dispatcher import Dispatcher
from textopt_core.engine.calls.remote import RemoteRollouts
from textopt_core.engine.calls.rollouts import Rollouts, Trial
from textopt_core.engine.calls.worker import AdapterHost
from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.reporting.delivery import Reporting
from textopt_core.engine.reporting.progress import Progress
from textopt_core.engine.storage.folder import claim_folder
from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.storage.recording import Recorder, TextStore
from textopt_core.engine.storage.redaction import Redactor, secrets_of
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.plan import Plan, check_same_task
from textopt_core.engine.task.system_identity import system_identity
from textopt_core.errors import RunError, SetupError
from textopt_core.protocols.events import Budget
from textopt_core.protocols.executor import Workers
from textopt_core.protocols.records import Outcome
from textopt_core.utils.calling import THREADS, DaemonThreads
from textopt_core.utils.options import option

_CHANGES_SHOWN = 5

# This many rows are run first, so that a bug that breaks every row costs little.
SMOKE_TEST_ROWS = 32


def _check_same_system(task: Task, journal: Journal) -> None:
    """Refuse stored scores of other code or another endpoint, and store which system this is."""
    system = system_identity(task.adapter, task.seed_candidate)
    before = journal.facts.get("system", system)
    changed = sorted({name for name, _ in system.items() ^ before.items()})
    if changed and journal.totals.calls["rollout"] and not task.same_system:
        more = f" and {len(changed) - _CHANGES_SHOWN} more" * (len(changed) > _CHANGES_SHOWN)
        raise SetupError(
            f"{option('run_dir')} holds the scores of another system. What changed: "
            f"{', '.join(changed[:_CHANGES_SHOWN])}{more}. Name a new {option('run_dir')} or, if "
            f"the system still answers and is scored as it was, pass {option('same_system', True)}."
        )
    journal.put(system=system)


class Engine(RunContext):
    """The shared objects of one invocation, with the dispatcher that makes its calls."""

    def __init__(
        self,
        plan: Plan[Task],
        folder: Path | None,
        journal: Journal,
        halt: Halt,
        reporters: Sequence[Any],
        workers: Workers | None,
    ) -> None:
        models = [model for each in plan.task.model_callers() for model in each.models or ()]
        redactor = Redactor(secrets_of(plan.task.adapter, models), plan.task.seed_candidate)
        journal.unmask_with(redactor.unmask)
        texts = TextStore(journal, redactor)
        is_stored_search = folder and plan.splits.validation  # only such a run can be replayed
        recorder = Recorder(journal, texts, redactor) if is_stored_search else None
        budget = BudgetTracker(plan.task.budget, journal, plan.splits)
        reporting = Reporting(reporters, redactor, recorder)
        super().__init__(plan, journal, budget, halt, redactor, reporting, texts)
        self.folder, self.dispatcher = folder, Dispatcher(self)
        self.rollouts = Rollouts(
            plan, self.dispatcher, RemoteRollouts(workers, self) if workers else None
        )

    def no_score_error(self, who: str, outcomes: Mapping[Trial, Outcome]) -> RunError:
        """The error for trials of which none got a score."""
        self.dispatcher.require_success("rollout")
        # Once the bug is fixed, a resume must not replay these failures.
        self.journal.discard_results(map(self.rollouts.key, outcomes))
        causes = Counter(each.feedback for each in outcomes.values() if each.feedback)
        cause = causes.most_common(1)[0][0] if causes else "The provider could not be reached."
        rows = len({trial.row.id for trial in outcomes})
        return RunError(
            f"{who} got no score on any of {rows} rows. {cause}", self.rollouts.last_error
        )

    def discard_losses(self) -> None:
        """Leave the latest lost calls without a result, so that a resume makes them again."""
        with suppress(RunError):  # a journal that cannot be written has ended the run already
            self.dispatcher.close(keep_losses=False)


@contextmanager
def open_engine(
    plan: Plan[Task], halt: Halt, expected: Budget, reporters: Sequence[Any] = ()
) -> Iterator[Engine]:
    """Open the plan's folder, journal, threads and workers. `expected` sizes the progress bar."""
    task = plan.task
    threads = DaemonThreads()
    THREADS.set(threads)
    try:
        with (
            _open_workers(task) as workers,
            claim_folder(task.run_dir) as (folder, attempts),
            closing(Journal(folder, attempts)) as journal,
        ):
            check_same_task(plan.fingerprint, journal.facts)
            if folder:
                _check_same_system(task, journal)
            progress = [Progress(expected)] if task.progress else []
            try:
                yield Engine(plan, folder, journal, halt, [*progress, *reporters], workers)
            except RunError as error:
                if folder:
                    error.add_note(
                        f"To resume, run again with {option('run_dir', repr(str(folder)))}."
                    )
                raise
            finally:
                for each in progress:
                    each.close()
    finally:
        threads.shutdown(wait=not (halt.cause or task.has_time_limit))


def _open_workers(task: Task) -> AbstractContextManager[Workers | None]:
    if task.executor is None:
        return nullcontext()
    return task.executor.open(AdapterHost(task), task.adapter, task.concurrency)
