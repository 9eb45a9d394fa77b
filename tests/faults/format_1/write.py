"""Wrote `run/` and `figures.json` with release 0.1.0. Every later release must open them.

For a later format, copy this script to a new folder and run it there.
"""

import json
from pathlib import Path

import textopt_core as textopt
from textopt_core.testing import KeywordTask, ProviderError

HERE = Path(__file__).parent
FIGURES = (
    *("best_candidate", "best_score", "seed_score", "test_score", "stop_reason"),
    *("metric_calls", "test_metric_calls", "reflection_calls", "extra_attempts"),
)
task = KeywordTask(16, 8, 16)


async def run(candidate, datum):
    """One row is lost and one fails, so that the journal has every kind of record."""
    if "#17:" in datum["text"]:
        raise ProviderError(503, retry_after=0)
    if "#18:" in datum["text"]:
        raise ValueError("cannot parse")
    return await task.run(candidate, datum)


async def score(datum, output):
    return None if "#19:" in datum["text"] else await task.score(datum, output)


if __name__ == "__main__":
    folder = HERE / "run"
    folder.mkdir()
    result = textopt.optimize(
        **task.options(run=run, score=score, run_dir=folder, max_metric_calls=80)
    )
    for name in (".gitignore", "lock"):
        (folder / name).unlink(missing_ok=True)
    figures = {name: getattr(result, name) for name in FIGURES}
    (HERE / "figures.json").write_text(json.dumps(figures, indent=2) + "\n")
