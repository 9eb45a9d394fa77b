"""Metrics that compare an output with the row's reference answer, and give feedback on it."""

from __future__ import annotations

import copy
import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from annotated_types import MinLen

from textopt_core.errors import SetupError
from textopt_core.metrics.normalization import as_data, normalized, unfenced
from textopt_core.metrics.numerals import Numeral, numerals
from textopt_core.protocols.records import NO_REFERENCE, Score
from textopt_core.protocols.rows import RowReader, is_blank
from textopt_core.protocols.text_model import as_reply
from textopt_core.utils.json_values import Json, as_text, to_json, with_markers
from textopt_core.utils.options import FiniteNonNegative, check_fields, option
from textopt_core.utils.passages import UNSPACED_SCRIPTS
from textopt_core.utils.reasoning import text_blocks, without_reasoning

# What precedes the result of a worked solution.
_BEFORE_RESULT = re.compile(
    r"\A(?:.*(?:####|\\boxed|answer(?: is|:))|[^=]*=(?!.*=))", re.I | re.DOTALL
)
_FLOAT_ERROR = 1e-12
_LETTER = rf"[^\W{UNSPACED_SCRIPTS}]"
_INSIDE_A_WORD = re.compile(
    rf"(?<={_LETTER}){_LETTER}|(?<=\d)[.,]\d|(?<=\d[.,])\d"
    r"|(?<=(?<![\w).-])[-.])\d"  # after a minus sign or a leading decimal point
)
_WRAPPING = "\"'`* \n"
_MAX_SHOWN = 200


def output_text(output: Any) -> str:
    """An output's answer as text. A chat message gives its content."""
    return as_text(_answer(output))


def as_label(value: Any) -> str:
    """A short answer normalized for comparison: case, spacing, Unicode form and outer quotes."""
    text = normalized(unfenced(output_text(value))).casefold().replace("i\u0307", "i")
    text = " ".join(text.split())
    return _unwrapped(text) or text


@dataclass(frozen=True, kw_only=True)
class _ReferenceMetric(ABC):
    _reader = RowReader()
    score_range = (0.0, 1.0)
    is_instant = True

    @property
    def __name__(self) -> str:
        return repr(self)  # the settings are part of a run's fingerprint

    def bind(self, reader: RowReader) -> Self:
        """The metric for rows that `reader` reads. An adapter calls this by itself."""
        bound = copy.copy(self)
        vars(bound)["_reader"] = reader  # not a field, because it is not a setting
        return bound

    def can_grade(self, datum: Any) -> bool:
        """Whether the row has a reference answer."""
        return not is_blank(self._reader.expected(datum))

    def check_row(self, datum: Any) -> None:
        """Refuse a row whose reference answer is unusable, before any spend."""
        self(datum, "")

    def objective_names(self, datum: Any) -> list[str]:
        """The objectives that this row gets."""
        return list(self(datum, "").objectives or ())

    def __call__(self, datum: Any, output: Any) -> Score:
        if not self.can_grade(datum):
            return NO_REFERENCE
        expected = self._reader.expected(datum)
        if isinstance(expected, str) and expected and not without_reasoning(expected):
            raise SetupError(f"its reference answer {shown(expected)} is only a reasoning block.")
        return self._compare(_answer(expected), _answer(output))

    @abstractmethod
    def _compare(self, expected: Json, output: Json) -> Score:
        """Raises SetupError if `expected` is unusable for this metric."""


@dataclass(frozen=True, kw_only=True)
class ExactMatch(_ReferenceMetric):
    """1 if the output is the row's reference answer, else 0. The metric for labels.

    Data is compared as data, also where one side spells it as JSON text.

    Attributes:
        strict: Whether case, spacing, and the quotes or full stop around the output count.
    """

    strict: bool = False

    def can_grade(self, datum: Any) -> bool:
        """Whether the row has a reference answer. An empty text asks for an empty output."""
        return self._reader.expected(datum) is not None

    def _compare(self, expected: Json, output: Json) -> Score:
        if (_is_identical if self.strict else _is_equivalent)(expected, output):
            return Score(1.0, "Correct.")
        if mentions(output_text(output), expected):
            return Score(0.0, f"The output must be exactly {shown(expected)}, with nothing else.")
        return Score(0.0, f"The answer is {shown(expected)}, not {shown(output)}.")


@dataclass(frozen=True, kw_only=True)
class Contains(_ReferenceMetric):
    """1 if the output has the answer as whole words, in any case. For a list, the share it has.

    An output that lists every label is always right, and a search may learn that.
    """

    def _compare(self, expected: Json, output: Json) -> Score:
        wanted = data if isinstance(data := as_data(expected), list) else [expected]
        if not wanted or not all(_unwrapped(output_text(each)) for each in wanted):
            raise SetupError("its reference answer is empty, so any output would contain it.")
        text = normalized(as_text(output))
        missing = sorted(shown(w) for w in wanted if not mentions(text, normalized(as_text(w))))
        feedback = f"The output does not mention {', '.join(missing)}." if missing else "Correct."
        return Score(1 - len(missing) / len(wanted), feedback)


@dataclass(frozen=True, kw_only=True)
class NumberMatch(_ReferenceMetric):
    """1 if the last number in the output is the answer. "-1.200,5 €" and "1 1/2" are one number.

    A reference answer that could be read as more than one number is refused.

    Attributes:
        tolerance: The absolute tolerance.
        relative: The tolerance as a share of the answer. The larger of the two applies.
        decimal: The decimal mark, for numbers such as "1.200" that either mark could explain.
    """

    tolerance: FiniteNonNegative = 0.0
    relative: FiniteNonNegative = _FLOAT_ERROR
    decimal: Literal[".", ","] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def __name__(self) -> str:
        # Stored runs are resumed by a name that has no `decimal` in it.
        return repr(self) + (f" with decimal {self.decimal!r}" if self.decimal else "")

    def _compare(self, expected: Json, output: Json) -> Score:
        wanted = self._reference(expected)
        found = _numerals(output, self.decimal or wanted.decimal)
        if not found:
            return Score(0.0, f"The output has no number in digits. It must end in {wanted.text}.")
        given = found[-1]
        if not given.values:
            return Score(0.0, f"The output must end in {wanted.text} as a number on its own.")
        # Where only one side has a percent sign, 50% is both 50 and 0.5.
        factors = {Fraction(1), Fraction(100) ** (wanted.is_percent - given.is_percent)}
        [target] = wanted.values
        if any(self._is_close(value * f, target) for value in given.values for f in factors):
            return Score(1.0, "Correct.")
        return Score(0.0, f"The output's last number is {given.text}, not {wanted.text}.")

    def _reference(self, expected: Json) -> Numeral:
        result = _BEFORE_RESULT.sub("", expected) if isinstance(expected, str) else expected
        found = _numerals(result, self.decimal) or _numerals(expected, self.decimal)
        subject = f"its reference answer {shown(expected)}"
        if not found:
            raise SetupError(f"{subject} holds no number.")
        if len({each.values for each in found}) > 1 or not found[-1].values:
            raise SetupError(
                f"{subject} is not one number. Give only the number, or put #### before it. "
                "For times, dates, ranges and expressions, use ExactMatch."
            )
        if len(values := found[-1].values) > 1:
            choices = " or ".join(f"{float(value):.15g}" for value in sorted(values))
            point, comma = option("decimal", '"."'), option("decimal", '","')
            raise SetupError(
                f"{subject} could be {choices}. Write it as a plain number or, if the decimal "
                f"mark is in doubt, set {point} or {comma}."
            )
        return found[-1]

    def _is_close(self, given: Fraction, wanted: Fraction) -> bool:
        # Two whole numbers have no rounding error to allow for, however long they are.
        is_exact = self.relative == _FLOAT_ERROR and given.denominator == wanted.denominator == 1
        relative = 0 if is_exact else Fraction(str(self.relative))
        return abs(given - wanted) <= max(Fraction(str(self.tolerance)), relative * abs(wanted))


@dataclass(frozen=True)
class JsonFields(_ReferenceMetric):
    """The share of the answer's fields, or of `fields`, that the output's JSON object has right.

    Each field is an objective. Texts are compared as `ExactMatch` does.
    """

    fields: Annotated[Sequence[str], MinLen(1)] | None = None

    def __post_init__(self) -> None:
        check_fields(self)

    def _compare(self, expected: Json, output: Json) -> Score:
        wanted, given = _json_object(expected), _json_object(output)
        if not wanted:
            raise SetupError(
                f"its reference answer {shown(expected)} is not an object with fields."
            )
        names = list(self.fields or wanted)
        if absent := [name for name in names if name not in wanted]:
            raise SetupError(f"its reference answer has no field {absent[0]!r}.")
        if given is None:
            feedback = f"The output must be a JSON object with the fields {', '.join(names)}."
            return Score(0.0, feedback, dict.fromkeys(names, 0.0))
        errors = {
            name: f"{name} should be {shown(wanted[name])}, "
            + (f"not {shown(given[name])}." if name in given else "but is missing.")
            for name in names
            if name not in given or not same_value(wanted[name], given[name])
        }
        objectives = {name: float(name not in errors) for name in names}
        return Score(
            1 - len(errors) / len(names), " ".join(errors.values()) or "Correct.", objectives
        )


def mentions(text: str, answer: Any) -> list[re.Match[str]]:
    """Where a text has the answer, in any case and spacing, but not in a longer word or number."""

    def is_inside_a_word(place: int) -> bool:
        return bool(_INSIDE_A_WORD.match(text, place))

    words = _unwrapped(output_text(answer)).split()
    if not words or _folded(" ".join(words)) not in _folded(" ".join(text.split())):
        return []  # the pattern for a long answer takes a millisecond to compile
    found = re.finditer(r"\s+".join(map(re.escape, words)), text, re.IGNORECASE)
    return [match for match in found if not any(map(is_inside_a_word, match.span()))]


def shown(value: Any) -> str:
    """A value as short JSON, for a message."""
    text = json.dumps(with_markers(value), ensure_ascii=False)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."


def _unwrapped(text: str) -> str:
    """Strip quotes and markup. A leading full stop is kept, as it may be a decimal point."""
    return text.lstrip(_WRAPPING).rstrip(_WRAPPING + ".")


def _folded(text: str) -> str:
    """Case-fold as `re.IGNORECASE` does, which treats both Turkish forms of i as the Latin i."""
    return text.upper().casefold().replace("\u0307", "")


def _answer(output: Any) -> Json:
    """An output as JSON data, without its reasoning. A chat message gives its text."""
    content = getattr(output, "content", None)
    if (blocks := text_blocks(output if content is None else content)) is not None:
        content = as_reply(blocks)
    elif isinstance(content, list):  # tool calls and images do not count
        content = getattr(output, "text", None)
    return without_reasoning(str(content) if isinstance(content, str) else to_json(output))


def _numerals(value: Json, decimal: str | None) -> list[Numeral]:
    return numerals(as_text(value), "." if isinstance(value, float) else decimal)


def _json_object(value: Any) -> Mapping[str, Json] | None:
    """The last object in a text, which may have prose or a fence around it."""
    if isinstance(data := as_data(value), dict):
        return data
    text, found, end = as_text(value), None, 0
    while (start := text.find("{", end)) >= 0:
        try:
            found, end = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)
    return found


def _is_identical(expected: Json, output: Json) -> bool:
    """Two texts must have the same characters. Data may differ in key order, or as 2 from 2.0."""
    if len({unicodedata.normalize("NFC", as_text(each)) for each in (expected, output)}) == 1:
        return True
    if isinstance(expected, str) and isinstance(output, str):
        return False
    wanted, given = as_data(expected), as_data(output)
    return wanted == given and same_value(wanted, given)  # `==` alone takes True for 1


def _is_equivalent(expected: Json, output: Json) -> bool:
    wanted = as_data(expected)
    # A reference such as "3.10" or "1e5" is not how a number is printed, so it may be a code.
    is_code = isinstance(wanted, float) and isinstance(output, str) and str(wanted) != str(expected)
    return as_label(expected) == as_label(output) or (
        not is_code and same_value(wanted, as_data(output))
    )


def same_value(wanted: Json, given: Json) -> bool:
    """Whether two values are equal, with their texts at any depth compared as labels."""
    if isinstance(wanted, str) and isinstance(given, str):
        return as_label(wanted) == as_label(given)
    if isinstance(wanted, list) and isinstance(given, list):
        return len(wanted) == len(given) and all(map(same_value, wanted, given))
    if isinstance(wanted, dict) and isinstance(given, dict):
        return wanted.keys() == given.keys() and all(
            same_value(wanted[k], given[k]) for k in wanted
        )
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)
