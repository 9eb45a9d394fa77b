"""The metric for promptfoo's test cases: their own assertions."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from textopt_cli.data.nested import parsed
from textopt_cli.data.promptfoo import assertions_of
from textopt_core import Score, SetupError
from textopt_core.integration import as_text, output_text, quoted


def _is_json(text: str, schema: None) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _parts(value: Any) -> list[str]:
    listed = value if isinstance(value, list) else map(str.strip, as_text(value).split(","))
    return list(map(as_text, listed))


_CHECKS: dict[str, Callable[[str, Any], bool]] = {
    "equals": lambda text, value: text == as_text(value) or parsed(text) == value,
    "contains": lambda text, value: as_text(value) in text,
    "contains-all": lambda text, value: all(part in text for part in _parts(value)),
    "contains-any": lambda text, value: any(part in text for part in _parts(value)),
    "icontains": lambda text, value: as_text(value).lower() in text.lower(),
    "icontains-all": lambda text, value: all(p.lower() in text.lower() for p in _parts(value)),
    "icontains-any": lambda text, value: any(p.lower() in text.lower() for p in _parts(value)),
    "starts-with": lambda text, value: text.startswith(as_text(value)),
    "regex": lambda text, value: bool(re.search(as_text(value), text)),
    "is-json": _is_json,
}
_PLAIN_FIELDS = {"type", "value", "metric"}
_SETTING_COLUMNS = ("__prefix", "__suffix", "__threshold")


class Assertions:
    """1 if the output passes all of the row's assertions, else 0."""

    score_range = (0.0, 1.0)
    is_instant = True

    def check_row(self, datum: Mapping[str, Any]) -> None:
        """Refuse a test that only promptfoo can run, before any spend."""
        if not assertions_of(datum):
            raise SetupError("it has no assertions.")
        settings = ("options", "threshold") if "vars" in datum else _SETTING_COLUMNS
        unsupported = [name for name in settings if datum.get(name)]
        for each in assertions_of(datum):
            kind, value = str(each.get("type")).removeprefix("not-"), each.get("value")
            is_in_a_file = as_text(value).startswith("file://")
            if kind not in _CHECKS or is_in_a_file or (kind == "is-json") != (value is None):
                unsupported.append(f"assertion {_described(each)}")
            unsupported += sorted(each.keys() - _PLAIN_FIELDS)
        if unsupported:
            raise SetupError(
                f"only promptfoo can apply its {unsupported[0]}. Remove that, or score the rows "
                "with --metric, --scorer or --judge."
            )
        self(datum, "")  # compiles the regular expressions

    def __call__(self, datum: Mapping[str, Any], output: Any) -> Score:
        failed = [each for each in assertions_of(datum) if not _passes(each, output_text(output))]
        feedback = f"The output fails the assertion {' and '.join(map(_described, failed))}."
        return Score(0.0, feedback) if failed else Score(1.0, "Correct.")


def _passes(assertion: Mapping[str, Any], text: str) -> bool:
    check = _CHECKS[assertion["type"].removeprefix("not-")]
    return check(text, assertion.get("value")) != str(assertion["type"]).startswith("not-")


def _described(assertion: Mapping[str, Any]) -> str:
    kind, value = assertion.get("type"), assertion.get("value")
    return str(kind) if value is None else f"{kind} {quoted([as_text(value)])}"
