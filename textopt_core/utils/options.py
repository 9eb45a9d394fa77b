"""Checks the options that users pass, and names options in messages."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import fields
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, TypeAlias, get_type_hints

from annotated_types import Ge, Gt, Lt

from textopt_core.errors import SetupError

PositiveInt: TypeAlias = Annotated[int, Gt(0)]
NonNegativeInt: TypeAlias = Annotated[int, Ge(0)]
PositiveFloat: TypeAlias = Annotated[float, Gt(0)]
NonNegativeFloat: TypeAlias = Annotated[float, Ge(0)]
FiniteNonNegative: TypeAlias = Annotated[float, Ge(0), Lt(float("inf"))]

# Plainer words for some of pydantic's error types.
_TYPE_NAMES = {
    "bool_type": "True or False",
    "callable_type": "a function",
    "float_type": "a number",
    "int_type": "a whole number",
    "sequence_str": "a list",
    "string_type": "text",
    "too_short": "a list that is not empty",
}

# The command sets this, so that messages name its flags. It gives None for an option with no flag.
OPTION_SPELLING: ContextVar[Callable[[str, object], str | None] | None] = ContextVar(
    "textopt_option_spelling", default=None
)


def option(name: str, value: object = None) -> str:
    """An option as the user writes it: `name` or `name=value` in Python, or the command's flag.

    A name that ends in `[]` means one row of that option, and `value` is the row's index.
    """
    spell = OPTION_SPELLING.get()
    if spelled := spell and spell(name, value):
        return spelled
    if name.endswith("[]"):
        return f"{name.removesuffix('[]')}[{value}]"
    return name if value is None else f"{name}={value}"


def python_only(advice: str) -> str:
    """Advice that has no equivalent at the command line, where it is left out."""
    return "" if OPTION_SPELLING.get() else advice


def check_names(given: Iterable[str], known: Collection[str], noun: str = "option") -> None:
    """Refuse the first of the given names that is not known."""
    for name in given:
        if name not in known:
            close = get_close_matches(str(name), known, 1)
            listed = f"The {noun}s are: {', '.join(map(repr, known)) or 'none'}."
            hint = f"Did you mean {close[0]!r}?" if close else listed
            raise SetupError(f"There is no {noun} {name!r}. {hint}")


def check_values(hint: Any, /, **options: object) -> None:
    """Refuse the first of the options whose value does not match a type hint."""
    for name, value in options.items():
        if expected := _mismatch(hint, value):
            raise SetupError(f"{option(name)} must be {expected}, not {value!r}.")


def check_fields(options: Any, skip: Collection[str] = ()) -> None:
    """Check each field of a dataclass against its type hint, unless it holds the default."""
    hints = get_type_hints(type(options), include_extras=True)
    for each in fields(options):
        if (value := getattr(options, each.name)) is not each.default and each.name not in skip:
            check_values(hints[each.name], **{each.name: value})


def require_at_least(least: float, /, **options: float | None) -> None:
    """Refuse each option that is given and is below `least`, or is not a number of its type."""
    check_values(Annotated[type(least), Ge(least)] | None, **options)


def _mismatch(hint: Any, value: object) -> str | None:
    """What the value should have been, if it does not match the hint."""
    from pydantic import ValidationError

    try:
        _validator(hint).validate_python(value, strict=True)
    except ValidationError as error:
        return " or ".join(dict.fromkeys(map(_expectation, error.errors())))
    return None


def _expectation(error: Any) -> str:
    expected = _TYPE_NAMES.get(error["type"]) or error["msg"].removeprefix("Input should be ")
    expected = expected.replace("an instance of Sequence", "a list")
    if "than" in error["type"]:
        expected = f"a number {expected}"
    is_nested = any(isinstance(part, int) for part in error["loc"])
    return f"a list in which each item is {expected}" if is_nested else str(expected)


@cache
def _validator(hint: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))
