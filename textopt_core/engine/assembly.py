"""What anything that pays for calls is built on: a search, an evaluation or a harvest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from textopt_core.engine.calls.call import Halt
from textopt_core.engine.calls.dispatcher import Dispatcher
from textopt_core.engine.calls.remote import RemoteRollouts, workers_of
from textopt_core.engine.calls.rollouts import Rollouts, Trial
from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.reporting.delivery import Reporting
from textopt_core.engine.reporting.progress import Progress
from textopt_core.engine.storage.folder import claim_folder
from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.storage.recording import Recorder, TextStore
from textopt_core.engine.storage.redaction import Redactor
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.plan import (
    Plan,
    check_same_task,
)
from textopt_core.engine.task.system_identity import system_identity
from textopt_core.errors import RunError, SetupError
from textopt_core.protocols.events import Budget
from textopt_core.protocols.executor import Workers
from textopt_core.protocols.records import Outcome
from textopt_core.utils.calling import THREADS, DaemonThreads
from textopt_core.utils.options import option

_CHANGES_SHOWN = 5

# A bug that breaks every row shows on this many, before all are paid for.
SMOKE_TEST_ROWS = 32


def check_same_system(task: Task, journal: Journal) -> None:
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


class Engine:
    """The journal, the budgets and the dispatcher of one invocation."""

    def __init__(
        self,
        plan: Plan[Task],
        folder: Path | None,
        journal: Journal,
        halt: Halt,
        reporters: Sequence[Any],
        workers: Workers | None,
    ) -> None:
        task = plan.task
        self.plan, self.folder, self.journal, self.halt = plan, folder, journal, halt
        models = [model for each in task.spenders() for model in each.models or ()]
        self.redactor = Redactor(models, task.seed_candidate)
        journal.unmask_with(self.redactor.unmask)
        self.texts = TextStore(journal, self.redactor)
        is_stored_search = folder and plan.splits.validation  # only such a run can be replayed
        recorder = Recorder(journal, self.texts, self.redactor) if is_stored_search else None
        self.reporting = Reporting(reporters, self.redactor, recorder)
        self.budget = BudgetTracker(task.budget, journal, plan.splits)
        self.dispatcher = Dispatcher(plan, journal, self.budget, halt, self.redactor)
        self.remote = RemoteRollouts(workers, self.budget, halt, self.redactor) if workers else None
        self.rollouts = Rollouts(plan, self.dispatcher, self.reporting, self.texts, self.remote)

    def nothing_scored(self, who: str, outcomes: Mapping[Trial, Outcome]) -> RunError:
        """The error for trials of which none got a score."""
        self.dispatcher.require_success("rollout")
        # Once the bug is fixed, a resume must not replay these failures.
        self.journal.void(map(self.rollouts.key, outcomes))
        causes = Counter(each.feedback for each in outcomes.values() if each.feedback)
        cause = causes.most_common(1)[0][0] if causes else "The provider could not be reached."
        rows = len({trial.row.id for trial in outcomes})
        return RunError(
            f"{who} got no score on any of {rows} rows. {cause}", self.rollouts.last_error
        )

    def settle(self) -> None:
        """Journal the calls just lost as mere attempts, which a resume makes again."""
        with suppress(RunError):  # a journal that cannot be written has ended the run already
            self.dispatcher.close(keep_losses=False)


@contextmanager
def open_engine(
    plan: Plan[Task], halt: Halt, expected: Budget, reporters: Sequence[Any] = ()
) -> Iterator[Engine]:
    """Hold the plan's folder, journal, threads and workers. `expected` sizes the progress bar."""
    task = plan.task
    threads = DaemonThreads()
    THREADS.set(threads)
    try:
        with (
            workers_of(task) as workers,
            claim_folder(task.run_dir) as (folder, attempts),
            closing(Journal(folder, attempts)) as journal,
        ):
            check_same_task(plan.fingerprint, journal.facts)
            if folder:
                check_same_system(task, journal)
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
        may_hang = halt.cause or task.rollout_timeout or task.max_seconds
        threads.shutdown(wait=not may_hang)
