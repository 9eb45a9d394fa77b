"""The tool calls of a rollout, and a metric that compares them with a row's reference calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from textopt_core.errors import SetupError
from textopt_core.metrics.comparisons import same_value, shown
from textopt_core.metrics.normalization import as_data
from textopt_core.protocols.records import Score, Step
from textopt_core.protocols.rows import RowReader, fields_of, is_blank
from textopt_core.utils.json_values import Json, to_json
from textopt_core.utils.options import check_fields, option

_ARGUMENT_FIELDS = ("args", "arguments", "input")


def tool_calls(steps: Sequence[Step], output: Any = None) -> list[dict[str, Any]]:
    """The tool calls of a rollout, in order, each as `{"name": ..., "args": {...}}`.

    Args:
        steps: What a metric gets in its parameter `steps`.
        output: Its calls count if the steps have none, as when a model's calls are not run.
    """
    if (made := getattr(steps, "tool_calls", None)) is None:
        # Components that share a model call also share the records of its tool calls.
        made = {id(call): call for step in steps for call in step.calls}.values()
    calls = [call for each in made if (call := _as_call(each))]
    if not calls:
        asked = (fields_of(output) or {}).get("tool_calls", output)
        listed = asked if isinstance(asked, list | tuple) else ()
        calls = [call for each in listed if (call := _as_call(each)) and "args" in call]
    return [{"args": {}} | call for call in calls]


@dataclass(frozen=True, kw_only=True)
class ToolCallMatch:
    """The share of tool calls that are right: matches over the longer of the two lists of calls.

    A reference call is a tool's name, or `{"name": ..., "args": {...}}`. Only the arguments that
    it lists are compared, as `ExactMatch` compares. An empty list means that no tool may be called.

    Attributes:
        field: The row's field with the reference calls, if they are not its reference answer.
        ordered: Whether the calls must come in the reference's order.
        allow_extra: Whether further calls leave the score as it is.
    """

    field: str | None = None
    ordered: bool = False
    allow_extra: bool = False

    _reader = RowReader()
    score_range = (0.0, 1.0)
    is_instant = True

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def __name__(self) -> str:
        return repr(self)  # the settings are part of a run's fingerprint

    def bind(self, reader: RowReader) -> Self:
        """The metric for rows that `reader` reads. An adapter calls this by itself."""
        bound = type(self)(field=self.field, ordered=self.ordered, allow_extra=self.allow_extra)
        vars(bound)["_reader"] = reader  # not a field, because it is not a setting
        return bound

    def can_grade(self, datum: Any) -> bool:
        """Whether the row has reference calls."""
        return not is_blank(self._reference(datum))

    def check_row(self, datum: Any) -> None:
        """Refuse reference calls that cannot be read, or that the system would be shown."""
        self._wanted(datum)
        if self.field in (fields_of(self._reader.input(datum)) or ()):
            raise SetupError(
                f"its reference calls in {self.field!r} are part of the system's input. Leave them "
                f"out with {option('to_input', '...')}."
            )

    def __call__(self, datum: Any, output: Any, steps: Sequence[Step] = ()) -> Score:
        if not self.can_grade(datum):
            return Score(None, "The row has no reference calls.")
        wanted, made = self._wanted(datum), tool_calls(steps, output)
        fits = [[_fits(call, each) for each in made] for call in wanted]
        pairs = _maximum_matching(fits)
        matches = _longest_common_subsequence(fits) if self.ordered else len(pairs)
        allows_extra = self.allow_extra and bool(wanted)
        total = len(wanted) if allows_extra else max(len(wanted), len(made))
        notes = [f"Missing call: {_text(c)}." for i, c in enumerate(wanted) if i not in pairs]
        if notes or not allows_extra:
            others = (call for index, call in enumerate(made) if index not in pairs.values())
            notes += [f"Call that is not in the reference: {_text(call)}." for call in others]
        if matches < len(pairs):
            notes.append(f"The order must be: {', '.join(call['name'] for call in wanted)}.")
        return Score(matches / total if total else 1.0, " ".join(notes) or "Correct.")

    def _reference(self, datum: Any) -> Any:
        return (RowReader(self.field) if self.field else self._reader).expected(datum)

    def _wanted(self, datum: Any) -> list[dict[str, Json]]:
        given = as_data(to_json(self._reference(datum)))
        given = given.get("tool_calls", given) if isinstance(given, dict) else given
        listed = given if isinstance(given, list) else [given]
        calls = [{"name": each} if _is_name(each) else _as_call(each) for each in listed]
        if not all(calls):
            raise SetupError(
                f"its reference {shown(given)} is not a list of tool names, or of calls like "
                '{"name": "refund", "args": {"order": "1"}}.'
            )
        return list(filter(None, calls))


def _is_name(value: Json) -> bool:
    return isinstance(value, str) and value.split() == [value]


def _as_call(value: Any) -> dict[str, Json] | None:
    """Read a call in the form of LangChain, OpenAI, Anthropic or `Step.calls`."""
    if not isinstance(value, Mapping):
        return None
    fields = value["function"] if isinstance(value.get("function"), Mapping) else value
    if not isinstance(name := fields.get("tool") or fields.get("name"), str):
        return None
    given = [as_data(to_json(fields[each])) for each in _ARGUMENT_FIELDS if each in fields]
    return {"name": name, "args": given[0]} if given else {"name": name}


def _fits(wanted: Mapping[str, Json], made: Mapping[str, Json]) -> bool:
    arguments, given = wanted.get("args") or {}, made["args"]
    if isinstance(arguments, dict) and isinstance(given, dict):
        given = {name: given[name] for name in arguments if name in given}
    return wanted["name"] == made["name"] and (not arguments or same_value(arguments, given))


def _maximum_matching(fits: list[list[bool]]) -> dict[int, int]:
    """The call that is paired with each reference call, by maximum bipartite matching."""
    if not any(map(any, fits)):
        return {}
    from scipy.optimize import linear_sum_assignment

    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return {int(wanted): int(made) for wanted, made in pairs if fits[wanted][made]}


def _longest_common_subsequence(fits: list[list[bool]]) -> int:
    lengths = [0] * (len(fits[0]) + 1 if fits else 1)
    for row in fits:
        before = list(lengths)
        for index, fit in enumerate(row):
            lengths[index + 1] = max(before[index] + fit, before[index + 1], lengths[index])
    return lengths[-1]


def _text(call: Mapping[str, Json]) -> str:
    return f"{call['name']} with {shown(call['args'])}" if call.get("args") else str(call["name"])
