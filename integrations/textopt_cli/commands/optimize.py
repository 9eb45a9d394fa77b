"""`textopt optimize`."""

from __future__ import annotations

from pathlib import Path
from types import SimpleNamespace

import textopt_core as textopt
from textopt_cli.commands.outcomes import check_output_path, facts, search_result
from textopt_cli.commands.plans import calls_of, cost_of, plan_of
from textopt_cli.console import CommandResult, Console, short
from textopt_cli.run_folder import open_run_dir
from textopt_cli.task.job import Job, make_optimizer, make_trackers
from textopt_cli.task.targets import Target
from textopt_core import Result, SetupError
from textopt_core.integration import fact

_WINNER = "best-prompt"


def run(options: SimpleNamespace, console: Console) -> CommandResult:
    check_output_path(options.out, options.force)
    if options.choose is not None:
        if not options.run_dir:
            raise SetupError("--choose takes a candidate of an earlier run. Add its --run-dir.")
        textopt.load_run(options.run_dir).choose(options.choose)
    job = Job(options, options.target)
    target, trackers = job.target, make_trackers(options)
    if options.out:
        check_out_format(options, target, console)
    search = job.search_arguments()
    search["optimizer"] = make_optimizer(options.optimizer, options.optimizer_setting)
    estimate = textopt.estimate(**search)
    plan = plan_of(job, options, estimate) | {
        "Search": f"{options.optimizer}: {calls_of(estimate)}",
        "Cost": cost_of(estimate.cost_usd),
        "Sent to": " and ".join(trackers),
    }
    if options.dry_run:
        return CommandResult(facts("Plan (no model was called):", plan), vars(estimate))
    search["run_dir"] = folder = open_run_dir(options.run_dir, console)
    resuming = fact("Resume", f"if it stops, add --run-dir {short(folder)}")
    console.tell(f"{facts('Plan:', plan)}\n{resuming}\n")
    result = textopt.optimize(**search, reporters=list(trackers.values()))
    if options.choose is not None:
        result = result.choose(options.choose)
    return search_result(result, save_winner(result, target, folder, options.out), target.usage)


def check_out_format(options: SimpleNamespace, target: Target, console: Console) -> None:
    """Check the suffix of --out, and turn demos off if such a file cannot hold them."""
    suffix, allowed = options.out.suffix.lower(), target.suffixes(target.texts)
    if suffix not in allowed:
        raise SetupError(f"--out must end in {' or '.join(dict.fromkeys(allowed))}.")
    if suffix not in target.suffixes({**target.texts, "demos": "some"}) and not options.no_demos:
        options.no_demos = True
        console.note(f"{options.out} cannot hold examples, so none are tried. A .json file can.")


def save_winner(result: Result, target: Target, folder: Path, out: Path | None) -> Path | None:
    """Write the winner to the run folder, and to --out unless the run was interrupted."""
    best = result.best_candidate
    for earlier in folder.glob(f"{_WINNER}.*"):
        earlier.unlink()
    path = folder / (_WINNER + (target.suffixes(best)[0] or ".txt")) if result.best_id else None
    if path:
        target.save(best, path)
    if out and result.stop_reason != "interrupted":
        target.save(best, path := out)
    return path
