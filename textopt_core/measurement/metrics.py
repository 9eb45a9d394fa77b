"""Metrics that compare an output with the row's reference answer, and say why it fell short."""

from __future__ import annotations

import copy
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from textopt_core.protocols.errors import SetupError, require_at_least
from textopt_core.protocols.plain import Json, as_text
from textopt_core.protocols.rows import RowReader, whole
from textopt_core.protocols.score import Score

_NUMBER = re.compile(
    r"(?:(?<![\w)])-\$?)?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
)
_LETTER = r"[^\W\u3040-\u30ff\u4e00-\u9fff]"  # Chinese and Japanese mark no word's end
_INSIDE_A_WORD = re.compile(
    rf"(?<={_LETTER}){_LETTER}|(?<=\d)[.,]\d|(?<=\d[.,])\d"
    r"|(?<=(?<![\w).-])[-.])\d"  # after a minus sign or a leading decimal point
)
_WRAPPING = "\"'`* \n"
_SHOWN = 200


def output_text(output: Any) -> str:
    """An output as text. A chat message gives its content."""
    content = getattr(output, "content", None)
    if isinstance(content, list):  # blocks, of which only the text counts
        content = getattr(output, "text", None)
    return str(content) if isinstance(content, str) else as_text(whole(output))


def as_label(value: Any) -> str:
    """A short answer less its case, spacing, and the quotes or full stop around it."""
    text = " ".join(output_text(value).casefold().split())
    return _unwrapped(text) or text


@dataclass(frozen=True, kw_only=True)
class _Comparison(ABC):
    _reader = RowReader()
    score_range = (0.0, 1.0)

    @property
    def __name__(self) -> str:
        return repr(self)  # the settings are part of a run's fingerprint

    def bind(self, reader: RowReader) -> Self:
        """The metric for rows that `reader` reads. An adapter calls this by itself."""
        bound = copy.copy(self)
        vars(bound)["_reader"] = reader  # it is no setting, so it is no field
        return bound

    def check_row(self, datum: Any) -> None:
        """Refuse a row whose reference answer is missing or of no use, before any spend."""
        self._reader.require_expected(datum)
        self._compare(self._reader.expected(datum), "")

    def __call__(self, datum: Any, output: Any) -> Score:
        self._reader.require_expected(datum)
        return self._compare(self._reader.expected(datum), output)

    @abstractmethod
    def _compare(self, expected: Any, output: Any) -> Score:
        """Raises SetupError if `expected` is of no use to this metric."""


@dataclass(frozen=True, kw_only=True)
class ExactMatch(_Comparison):
    """1 if the output is the row's reference answer, else 0. The metric for labels.

    Attributes:
        strict: Whether case, spacing, and the quotes or full stop around the output count.
    """

    strict: bool = False

    def _compare(self, expected: Any, output: Any) -> Score:
        form = output_text if self.strict else as_label
        if form(output) == form(expected) or _is_equal_data(expected, output):
            return Score(1.0, "Correct.")
        if mentions(output_text(output), expected):
            return Score(0.0, f"The output must be exactly {shown(expected)}, with nothing else.")
        return Score(0.0, f"The answer is {shown(expected)}, not {shown(output)}.")


@dataclass(frozen=True, kw_only=True)
class Contains(_Comparison):
    """1 if the output has the answer as whole words, in any case. For a list, the share it has.

    An output that lists every label is always right, and a search may learn that.
    """

    def _compare(self, expected: Any, output: Any) -> Score:
        wanted = list(expected) if isinstance(expected, list | tuple | set) else [expected]
        if not wanted or not all(_unwrapped(output_text(each)) for each in wanted):
            raise SetupError("its reference answer is empty, so any output would contain it.")
        missing = sorted(shown(each) for each in wanted if not mentions(output_text(output), each))
        feedback = f"The output does not mention {', '.join(missing)}." if missing else "Correct."
        return Score(1 - len(missing) / len(wanted), feedback)


@dataclass(frozen=True, kw_only=True)
class NumberMatch(_Comparison):
    """1 if the last number in the output is the answer. "1,200.5" is one number, "1/2" is two.

    Attributes:
        tolerance: How far off it may be.
        relative: The same, as a share of the answer. The wider of the two holds.
    """

    tolerance: float = 0.0
    relative: float = 1e-12

    def __post_init__(self) -> None:
        require_at_least(0.0, tolerance=self.tolerance, relative=self.relative)

    def _compare(self, expected: Any, output: Any) -> Score:
        wanted, given = _last_number(expected), _last_number(output)
        if wanted is None:
            raise SetupError(f"its reference answer {shown(expected)} holds no number.")
        if given is None:
            return Score(0.0, f"The output has no number in digits. It must end in {wanted:.15g}.")
        if abs(given - wanted) <= max(self.tolerance, self.relative * abs(wanted)):
            return Score(1.0, "Correct.")
        return Score(0.0, f"The output's last number is {given:.15g}, not {wanted:.15g}.")


@dataclass(frozen=True)
class JsonFields(_Comparison):
    """The share of the answer's fields, or of `fields`, that the output's JSON object has right.

    Each field is an objective. Texts are compared as `ExactMatch` does.
    """

    fields: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.fields, str) or (self.fields is not None and not self.fields):
            raise SetupError(f"fields must be a list of names, not {self.fields!r}.")

    def _compare(self, expected: Any, output: Any) -> Score:
        wanted, given = _json_object(expected), _json_object(output)
        if not wanted:
            raise SetupError(f"its reference answer {shown(expected)} is no object with fields.")
        names = list(self.fields or wanted)
        if absent := [name for name in names if name not in wanted]:
            raise SetupError(f"its reference answer has no field {absent[0]!r}.")
        if given is None:
            feedback = f"The output must be a JSON object with the fields {', '.join(names)}."
            return Score(0.0, feedback, dict.fromkeys(names, 0.0))
        faults = {
            name: f"{name} should be {shown(wanted[name])}, "
            + (f"not {shown(given[name])}." if name in given else "but is missing.")
            for name in names
            if name not in given or not _same(wanted[name], given[name])
        }
        objectives = {name: float(name not in faults) for name in names}
        return Score(
            1 - len(faults) / len(names), " ".join(faults.values()) or "Correct.", objectives
        )


def mentions(text: str, answer: Any) -> list[re.Match[str]]:
    """Where a text has the answer, in any case and spacing, but not in a longer word or number."""

    def is_inside_a_word(place: int) -> bool:
        return bool(_INSIDE_A_WORD.match(text, place))

    pattern = r"\s+".join(map(re.escape, _unwrapped(output_text(answer)).split()))
    found = re.finditer(pattern, text, re.IGNORECASE) if pattern and text else ()
    return [match for match in found if not any(map(is_inside_a_word, match.span()))]


def shown(value: Any) -> str:
    """A value as short JSON, for a message."""
    text = json.dumps(whole(value), ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def _unwrapped(text: str) -> str:
    """A full stop goes only from the end: at the start it may be a decimal point."""
    return text.lstrip(_WRAPPING).rstrip(_WRAPPING + ".")


def _last_number(value: Any) -> float | None:
    found = _NUMBER.findall(output_text(value).replace("\u2212", "-"))
    number = float(re.sub("[,$]", "", found[-1])) if found else math.nan
    return number if math.isfinite(number) else None


def _json_object(value: Any) -> Mapping[str, Json] | None:
    """The last object in a text, which may have prose or a fence around it."""
    text, found, end = output_text(value), None, 0
    while (start := text.find("{", end)) >= 0:
        try:
            found, end = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)
    return found


def _is_equal_data(expected: Any, output: Any) -> bool:
    """Equal data can differ as text: in the order of its keys, or as 2 does from 2.0."""
    if isinstance(expected, str):
        return False
    wanted, given = whole(expected), whole(output)
    return wanted == given and _same(wanted, given)  # `==` alone takes True for 1


def _same(wanted: Json, given: Json) -> bool:
    """Whether two values are equal, with their texts at any depth compared as labels."""
    if isinstance(wanted, str) and isinstance(given, str):
        return as_label(wanted) == as_label(given)
    if isinstance(wanted, list) and isinstance(given, list):
        return len(wanted) == len(given) and all(map(_same, wanted, given))
    if isinstance(wanted, dict) and isinstance(given, dict):
        return wanted.keys() == given.keys() and all(_same(wanted[k], given[k]) for k in wanted)
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)
