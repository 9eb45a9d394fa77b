"""The library's advice names Python's keywords. At the command line it should name options."""

from __future__ import annotations

import re

_PHRASES = {
    r"prices=\{'(.+?)': textopt\.Price\(.*?\)\}": r"--price \1=IN,OUT",
    r"Give it one: client=OpenAI\(\)": "Name its model with --judge-model",
    r"Map the row with to_input=": "Map the row with --input VARIABLE=COLUMN or --to-input",
    r"pass a smaller validation_set": "give fewer rows with --validation",
    r" To allow that, pass validation_set=\"reuse_training\"\.": "",
    r", or name demo_components= to search examples": ", or allow examples where they fit",
    r'NumberMatch\(decimal=("[.,]")\)': r"--decimal \1",
    r"pass same_system=True": "add --same-system",
    r", or pass run_dir=None": "",
    r"call the reporter's send\((.+?)\)": r"run textopt upload \1 with the same tracker option",
    r"^frozen names": "--freeze names",
    r"^(concurrency|repeats|labels) must": r"--\1 must",
    r"^(validation|test) must": r"--\1-size must",
}
_KEYWORDS = {
    "group_by": "--group-by",
    "keep_blank": "--keep-blank",
    "max_cost_usd": "--max-cost",
    "max_length": "--max-length",
    "max_metric_calls": "--max-calls",
    "max_rollouts": "--max-rollouts",
    "max_rows": "--max-rows",
    "max_seconds": "--max-seconds",
    "min_score": "--min-score",
    "requests_per_minute": "--requests-per-minute",
    "rollout_timeout": "--timeout",
    "run_dir": "--run-dir",
    "task_version": "--task-version",
    "test_set": "--test",
    "to_input": "--to-input",
    "to_output": "--to-output",
    "tokens_per_minute": "--tokens-per-minute",
    "training_set": "--data",
    "validation_set": "--validation",
    # These are ordinary words too, so they count only with the sign.
    "encoding=": "--encoding",
    "expected=": "--expected",
    "labels=": "--labels",
    "prices=": "--price",
    "reflect=": "--reflect",
    "sheet=": "--sheet",
    "test=": "--test-size",
    "validation=": "--validation-size",
}
# A word in quotes, or in a path, is the user's own.
_WORD = re.compile(
    r"(?<![\w/.'\"-])(?P<word>\w+)(?![\w/-]|\.\w)(?P<sign>=?)(?=(?P<value>[\w'\"])?)"
)
_ROW = re.compile(r"\b(training_set|validation_set|test_set|rows)\[(\d+)\]")


def in_flags(message: str) -> str:
    """Give it only the library's own sentences: a user's bare `max_length` would change too."""
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return _WORD.sub(_flag, _ROW.sub(_row, message))


def _row(found: re.Match[str]) -> str:
    return f"Row {int(found[2]) + 1} of {_KEYWORDS.get(found[1], '--data')}"


def _flag(found: re.Match[str]) -> str:
    flag = _KEYWORDS.get(found["word"]) or _KEYWORDS.get(found[0])
    if flag is None:
        return found[0]
    return f"{flag} " if found["sign"] and found["value"] else flag
