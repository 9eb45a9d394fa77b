"""`split` and `check_splits`: the splitting that a run does, for use before a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from textopt_core.errors import SetupError
from textopt_core.measurement.near_duplicates import main_texts
from textopt_core.measurement.splitting import Grouping, consecutive, describe_missing
from textopt_core.protocols.rows import RowKey, RowReader, field_or_function, identity, listed
from textopt_core.utils.formatting import Printable, fact, quoted
from textopt_core.utils.options import option

_NAMES = ("training", "validation", "test")
_LEAKS_SHOWN = 3


@dataclass(frozen=True, repr=False)
class DataSplit(Printable):
    """Three sets that share no group. Unpacks as `training, validation, test`.

    Attributes:
        repeats_removed: Rows that were identical in every field to an earlier one.
        groups: How many groups the remaining rows form.
        small_classes: The classes with too few groups to appear in every set.
        missing_classes: The classes that each set lacks.
    """

    training_set: list[Any]
    validation_set: list[Any]
    test_set: list[Any]
    repeats_removed: int
    groups: int
    small_classes: list[str]
    missing_classes: dict[str, list[str]]

    def __iter__(self) -> Iterator[list[Any]]:
        return iter((self.training_set, self.validation_set, self.test_set))

    def _lines(self) -> Iterator[str]:
        sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in zip(_NAMES, self, strict=True))
        yield f"{sum(map(len, self)):,} rows in {self.groups:,} groups: {sizes}."
        if self.repeats_removed:
            yield fact("Removed", f"{self.repeats_removed:,} exact repeat(s)")
        if self.small_classes:
            yield fact("Too small", f"to be in every set: {quoted(self.small_classes, 10)}")
        yield from (fact("Note", line) for line in describe_missing(self.missing_classes))


class Leak(NamedTuple):
    """A held-out `row`, and its `twin` in an earlier set, in the order training, validation, test.

    The twin is the same row if `is_exact`, and else a near-duplicate or a row of its group.
    """

    split: str
    row: Any
    twin_split: str
    twin: Any
    is_exact: bool


@dataclass(frozen=True, repr=False)
class SplitCheck(Printable):
    """The problems that `check_splits` found.

    Attributes:
        leaks: Each held-out row that has a duplicate, or a row of its group, in an earlier set.
        repeats: Rows identical to an earlier one of the same set.
        missing_classes: The classes that each set lacks.
    """

    leaks: list[Leak]
    repeats: int
    missing_classes: dict[str, list[str]]

    @property
    def ok(self) -> bool:
        """Whether no leak, repeat or missing class was found. Paraphrases can go undetected."""
        return not (self.leaks or self.repeats or self.missing_classes)

    def _lines(self) -> Iterator[str]:
        yield "No problems were found in the splits." if self.ok else "The splits have problems."
        if self.leaks:
            exact = sum(leak.is_exact for leak in self.leaks)
            yield fact("Leaks", f"{len(self.leaks):,} held-out row(s), {exact:,} of them exact")
        for leak in self.leaks[:_LEAKS_SHOWN]:
            row, twin = (quoted([text]) for text in main_texts([leak.row, leak.twin]))
            yield fact("", f"{leak.split} {row} ~ {leak.twin_split} {twin}")
        if self.repeats:
            yield fact("Repeats", f"{self.repeats:,} row(s) repeat another of the same set")
        yield from (fact("Classes", line) for line in describe_missing(self.missing_classes))


def split(
    rows: Iterable[Any],
    *,
    validation: float = 0.25,
    test: float = 0.25,
    group_by: RowKey | None = None,
    expected: str = "expected",
    to_input: Callable[[Any], Any] | None = None,
    instance_id: RowKey | None = None,
    seed: int = 0,
) -> DataSplit:
    """Make a stratified group split into training, validation and test sets.

    Exact repeats are removed first. Each group stays in one set, and each set gets the labels in
    about their overall proportions.

    Args:
        rows: All the data.
        validation: A share of the rows, or a number of them.
        test: The same for the test set. 0 makes none.
        group_by: A field or function that names the rows that must share a set. By default, rows
            whose main text is nearly the same.
        expected: The field that holds the label.
        to_input: Maps a row to the system's input, if that is not the rest of the row.
        instance_id: A field or function that names a row that has no stable JSON form.
        seed: The same seed gives the same sets.
    """
    given, reader = listed(rows, "rows"), RowReader(expected, to_input)
    reader.require_field(given, "row")
    data = list(dict(zip(_ids(given, instance_id), given, strict=True)).values())
    sizes = {"test": _size("test", test, data), "validation": _size("validation", validation, data)}
    if sum(sizes.values()) >= len(data):
        raise SetupError(
            f"validation and test leave none of {len(data)} distinct rows to train on."
        )
    grouping = Grouping.of(data, reader, group_by)
    assigned = dict(zip(_NAMES, reversed(grouping.assign(list(sizes.values()), seed)), strict=True))
    groups = len(set(grouping.groups))
    for name, size in sizes.items():
        if size and not assigned[name]:
            raise SetupError(
                f"None of the {groups} group(s) fits in a {name} set of {size} row(s). "
                f"Raise {option(name)}, or name smaller groups with {option('group_by')}."
            )
    sets = sum(map(bool, assigned.values()))
    training_set, validation_set, test_set = ([data[i] for i in each] for each in assigned.values())
    return DataSplit(
        training_set,
        validation_set,
        test_set,
        repeats_removed=len(given) - len(data),
        groups=groups,
        small_classes=sorted(label for label, n in grouping.class_groups().items() if n < sets),
        missing_classes=grouping.missing_classes(assigned),
    )


def check_splits(
    training_set: Iterable[Any],
    validation_set: Iterable[Any] | None = None,
    test_set: Iterable[Any] | None = None,
    *,
    group_by: RowKey | None = None,
    expected: str = "expected",
    to_input: Callable[[Any], Any] | None = None,
    instance_id: RowKey | None = None,
) -> SplitCheck:
    """Find leaks, repeats and missing classes in your own splits. The options are `split`'s."""
    given = zip(_NAMES, (training_set, validation_set, test_set), strict=True)
    sets = {name: [] if rows is None else listed(rows, f"{name}_set") for name, rows in given}
    if sum(map(bool, sets.values())) < 2:
        raise SetupError("check_splits needs at least two sets with rows.")
    data, reader = [row for rows in sets.values() for row in rows], RowReader(expected, to_input)
    reader.require_field(data, "row")
    names = [name for name, rows in sets.items() for _ in rows]
    indexes = dict(zip(sets, consecutive(sets.values()), strict=True))
    ids, grouping = _ids(data, instance_id), Grouping.of(data, reader, group_by)
    exact = dict(Grouping(ids, grouping.labels).leaks(indexes.values()))
    duplicates = dict(grouping.leaks(indexes.values())) | exact
    return SplitCheck(
        [Leak(names[i], data[i], names[j], data[j], i in exact) for i, j in duplicates.items()],
        repeats=len(data) - len(set(zip(names, ids, strict=True))),
        missing_classes=grouping.missing_classes(indexes),
    )


def _ids(data: list[Any], instance_id: RowKey | None) -> list[str]:
    name_row = field_or_function(instance_id)
    return [identity(datum, name_row) for datum in data]


def _size(name: str, wanted: float, data: list[Any]) -> int:
    if isinstance(wanted, int) and wanted >= 0:
        return wanted
    if isinstance(wanted, float) and 0 <= wanted < 1:
        return max(1, round(wanted * len(data))) if wanted else 0
    raise SetupError(f"{option(name)} must be a share under 1 or a number of rows, not {wanted!r}.")
