"""Matches the columns that were asked for with a file's own spelling of them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from textopt_core import SetupError
from textopt_core.integration import quoted

_GAPS = re.compile(r"[\s_\-\u200b]+")


def snake_case(name: str) -> str:
    return "_".join(_GAPS.sub(" ", unicodedata.normalize("NFC", name)).lower().split())


def key(name: str) -> str:
    """A normalized name, equal for `Customer Id`, `customer_id` and `customerId`."""
    return _GAPS.sub("", unicodedata.normalize("NFC", name)).lower()


def absent(wanted: Iterable[str], found: Iterable[str]) -> list[str]:
    """The wanted names that are neither among those found nor a path into one of them."""
    keys = set(map(key, found))
    return [name for name in wanted if keys.isdisjoint([key(name), key(name.partition(".")[0])])]


def respelled(found: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """The names found, each spelled as it was asked for, if it was."""
    spelling = {key(name): name for name in wanted}
    names = [spelling.get(key(name), name) for name in found]
    for name in spelling.values():
        if names.count(name) > 1:
            raise SetupError(f"two columns are named {name!r}. Rename one.")
    return names


def no_such_column(name: str, found: Sequence[str]) -> SetupError:
    return SetupError(
        f"it has no column {name!r}. "
        f"Its columns are {quoted([each for each in found if each], 12) or 'not named'}."
    )
