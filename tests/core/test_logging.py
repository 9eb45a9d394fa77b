"""The "textopt" logger."""

import logging
import subprocess
import sys

from helpers import run
from textopt_core.testing import ProviderError

KEY = "sk-0123456789abcdefghij"


def messages(caplog, level):
    return [r.getMessage() for r in caplog.records if (r.name, r.levelno) == ("textopt", level)]


def test_the_start_each_validation_each_leader_and_the_stop_are_logged(task, caplog):
    caplog.set_level(logging.INFO, "textopt")
    result = run(task)
    first, *middle, last = messages(caplog, logging.INFO)
    assert "started with GepaOptimizer" in first
    validated = [each for each in result.candidates if each.status == "validated"]
    assert sum("on the validation set" in each for each in middle) == len(validated) > 1
    assert f"Candidate {result.best_id} is now the best." in middle
    assert result.stop_reason in last
    assert not messages(caplog, logging.WARNING)


def test_retries_and_lost_calls_are_logged_without_the_row_or_the_key(task, caplog):
    caplog.set_level(logging.DEBUG, "textopt")
    unlucky = task.validation_set[0]

    async def system(candidate, datum):
        if datum == unlucky:
            raise ProviderError(503, f"{KEY} could not serve {datum['text']}")
        return "billing"

    run(task, run=system, max_metric_calls=40)
    assert messages(caplog, logging.WARNING)[:2] == [
        "A rollout call gave up after 5 attempts: ProviderError (HTTP 503).",
        "A rollout call was lost and has no result: ProviderError (HTTP 503).",
    ]
    assert len(messages(caplog, logging.DEBUG)) == 2 * len(messages(caplog, logging.WARNING))
    for private in (KEY, unlucky["text"], task.seed_candidate["system"]):
        assert private not in caplog.text


def test_nothing_is_printed_until_logging_is_configured():
    code = "from textopt_core import optimize; import logging\n"
    code += "logging.getLogger('textopt').warning('x')"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""
    )
