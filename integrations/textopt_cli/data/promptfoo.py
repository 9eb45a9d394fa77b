"""Reads promptfoo's test cases: `vars` with `assert`, or `__expected` columns."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from textopt_cli.data.nested import parsed
from textopt_core import SetupError

ASSERTIONS = "assert"

# A cell that starts with no such type is compared for equality.
_ASSERTION = re.compile(
    r"((?:not-)?(?:equals|i?contains(?:-\w+)?|starts-with|regex|is-[\w-]+|context-\w+|similar"
    r"|model-graded-\w+|llm-rubric|grade|g-eval|factuality|answer-relevance|classifier|moderation"
    r"|javascript|fn|eval|python|ruby|file|webhook|cost|latency|perplexity(?:-score)?|levenshtein"
    r"|rouge-n|bleu|gleu|meteor|finish-reason|word-count|guardrails))(?:\([\d.]+\))?(?::(.*))?",
    re.DOTALL,
)


def tests_of(config: Mapping[str, Any]) -> list[Any]:
    """The tests of a configuration, each with what `defaultTest` adds to it."""
    tests, default = config["tests"], config.get("defaultTest") or {}
    if not (isinstance(tests, list) and all(isinstance(t, dict) for t in [default, *tests])):
        raise SetupError("its tests are in other files. Name the file that holds them instead.")
    try:
        return [
            default
            | test
            | {"vars": default.get("vars", {}) | test.get("vars", {})}
            | {ASSERTIONS: default.get(ASSERTIONS, []) + test.get(ASSERTIONS, [])}
            for test in tests
        ]
    except TypeError:
        raise SetupError("each test's vars must be an object, and its assert a list.") from None


def with_assertions(row: dict[str, Any]) -> dict[str, Any]:
    """A test case with its assertions as a list, their templates filled. Other rows stay."""
    cells = [str(cell) for name, cell in row.items() if name.lower().startswith("__expected")]
    if cells and ASSERTIONS not in row:
        variables, assertions = row, [_from_cell(cell) for cell in cells if cell]
    elif isinstance(given := parsed(row.get("vars")), dict):
        variables, assertions = given, parsed(row.get(ASSERTIONS)) or []
    else:
        return row
    if not (isinstance(assertions, list) and all(isinstance(a, dict) for a in assertions)):
        raise SetupError("its assert must be a list of objects with a type and a value.")
    for name, value in variables.items():
        if isinstance(value, str) and value.startswith("file://") and not name.startswith("__"):
            raise SetupError(f"its variable {name!r} names a file. Put the file's text there.")
        if value and isinstance(value, list) and isinstance(value[0], str):
            raise SetupError(f"its variable {name!r} is a list. Write one test for each value.")
    filled = [each | {"value": _filled(each.get("value"), variables)} for each in assertions]
    return row | {ASSERTIONS: filled}


def assertions_of(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    found = row.get(ASSERTIONS)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def reference(row: Mapping[str, Any]) -> Any:
    """The text that the output must equal, or else the first that it must contain."""
    for kinds in (["equals"], ["contains", "icontains"]):
        for each in assertions_of(row):
            if each.get("type") in kinds:
                return each.get("value")
    return None


def _from_cell(cell: str) -> dict[str, Any]:
    if not (found := _ASSERTION.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    return {"type": found[1], "value": found[2] and found[2].strip()}


def _filled(value: Any, variables: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_filled(each, variables) for each in value]
    if not (isinstance(value, str) and "{{" in value):
        return value
    from jinja2 import StrictUndefined, TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    try:
        template = ImmutableSandboxedEnvironment(undefined=StrictUndefined).from_string(value)
        return template.render(variables)
    except TemplateError as error:
        raise SetupError(f"its assertion {value!r} cannot be filled: {error}.") from None
