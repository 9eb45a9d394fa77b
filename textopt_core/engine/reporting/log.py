"""The "textopt" logger. Its messages never hold credentials, candidates' texts or rows."""

from __future__ import annotations

import logging

from textopt_core.protocols.events import (
    CandidateValidated,
    Event,
    LeaderChanged,
    RunFinished,
    RunStarted,
)

logger = logging.getLogger("textopt")
logger.addHandler(logging.NullHandler())


def log_event(event: Event) -> None:
    match event:
        case RunStarted():
            sizes = ", ".join(f"{len(rows)} {split}" for split, rows in event.splits.items())
            logger.info("Run %s started with %s on %s rows.", event.run_id, event.optimizer, sizes)
        case CandidateValidated(record):
            logger.info("Candidate %d scored %s on the validation set.", record.id, record.score)
        case LeaderChanged(record):
            logger.info("Candidate %d is now the best.", record.id)
        case RunFinished(result):
            logger.info(
                "The run stopped (%s) after %d rollouts.", result.stop_reason, result.metric_calls
            )
