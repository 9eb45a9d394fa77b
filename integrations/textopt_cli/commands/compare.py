"""`textopt compare`."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any

import textopt_core as textopt
from textopt_cli.commands.outcomes import evaluation_result, facts
from textopt_cli.commands.plans import cost_of, plan_of
from textopt_cli.console import CommandResult, Console, short
from textopt_cli.run_folder import open_run_dir
from textopt_cli.task.job import Job, make_optimizer
from textopt_core import Result, RunError, SetupError
from textopt_core.integration import option


def run(options: SimpleNamespace, console: Console) -> CommandResult:
    targets, optimizers = len(set(options.target)), len(set(options.optimizer))
    if targets > 1 and not optimizers:
        return _prompts(Job(options, options.target[0]), options, console)
    if targets == 1 and optimizers > 1:
        return _optimizers(Job(options, options.target[0]), options, console)
    raise SetupError("Name two or more prompt files, or one target and two or more --optimizer.")


def _prompts(job: Job, options: SimpleNamespace, console: Console) -> CommandResult:
    if options.validation or options.test or options.reflect:
        raise SetupError(
            "Prompts are compared on --data, without --validation, --test or --reflect."
        )
    if options.at_least or options.at_most or options.minimize:
        raise SetupError("--at-least, --at-most and --minimize are for comparing optimizers.")
    first, *others = options.target
    candidates = {first: job.target.texts}
    for name in others:
        other = job.load_target(name)
        if other.frame is None or other.frame != job.target.frame:
            raise SetupError(
                f"{first} and {name} must be prompt files with the same messages and variables. "
                "Score each with textopt evaluate instead."
            )
        candidates[name] = other.texts
    if options.dry_run:
        most = len(candidates) * len(job.rows) * options.repeats
        return CommandResult(f"It would take up to {most:,} rollouts.", {"rollouts": most})
    scores = textopt.evaluate(
        candidates,
        rows=job.rows,
        objective=job.objective(),
        repeats=options.repeats,
        **job.run_arguments(),
    )
    return evaluation_result(scores, console)


def _optimizers(job: Job, options: SimpleNamespace, console: Console) -> CommandResult:
    optimizers = {name: make_optimizer(name, {}) for name in options.optimizer}
    search, runs = job.search_arguments(), len(optimizers) * options.seeds
    share = search["max_cost_usd"] = options.max_cost and options.max_cost / runs
    estimates = [textopt.estimate(**search, optimizer=each) for each in optimizers.values()]
    costs = [each.cost_usd for each in estimates if each.cost_usd is not None]
    cost = options.seeds * sum(costs) if len(costs) == len(estimates) else None
    plan = plan_of(job, options, estimates[0]) | {
        "Runs": f"{runs}: {', '.join(optimizers)}, on {options.seeds} seeds each. They share "
        "--max-cost. The other caps apply to each run.",
        "Cost": cost_of(cost),
    }
    if options.dry_run:
        return CommandResult(
            facts("Plan (no model was called):", plan), {"runs": runs, "cost_usd": cost}
        )
    folder = open_run_dir(options.run_dir, console)
    console.tell(facts("Plan:", plan) + "\n")
    spent = 0.0

    def one_run(name: str, seed: int) -> Result:
        nonlocal spent
        own: dict[str, Any] = search | {"seed": seed, "run_dir": folder / f"{name}-{seed}"}
        if share:  # each run may overrun its share by the calls in flight, and those add up
            own["max_cost_usd"] = min(share, options.max_cost - spent)
            if own["max_cost_usd"] <= 0:
                raise RunError(f"--max-cost was used up before all {runs} runs began. Raise it.")
        result = textopt.optimize(**own, optimizer=optimizers[name])
        if result.best_score is None:
            raise RunError(
                f"{name} stopped at {option(result.stop_reason)} before it had a score. "
                "Raise that cap."
            )
        spent += sum(each.cost_usd or 0 for each in (result.usage, result.test_usage))
        return result

    comparison = textopt.compare(
        {name: partial(one_run, name) for name in optimizers},
        range(options.seed, options.seed + options.seeds),
    )
    data = {
        "winner": comparison.winner,
        "summaries": [vars(each) for each in comparison.summaries],
        "warnings": [vars(each) for each in comparison.warnings],
        "run_dir": folder,
    }
    headline = f"Highest mean: {comparison.winner}. If p is over 0.05, its lead could be noise."
    return CommandResult(f"{headline}\n\n{comparison!r}\n\nThe runs are in {short(folder)}.", data)
