"""Turns the user's rows into the three splits of a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from textopt_core.engine.task.options import Task
from textopt_core.errors import SetupError
from textopt_core.measurement.splitting import Grouping, consecutive, describe_missing
from textopt_core.protocols.records import Row, Split
from textopt_core.protocols.result import RunWarning
from textopt_core.protocols.rows import field_or_function, identity, listed
from textopt_core.utils.json_values import Json
from textopt_core.utils.options import option, python_only

_MAX_HELD_OUT = 200
_MIN_GROUPS_FOR_TEST, _MIN_GROUPS_TO_SPLIT = 20, 4
# The validation set is sized so that a budget pays for this many full validations.
VALIDATIONS_PER_BUDGET = 6
MIN_HELD_OUT = 10


@dataclass
class Splits:
    """The rows of a run, and what the user should know about how they were chosen.

    `test_groups` numbers the group of each test row, by its id, as found among all the rows.
    """

    training: list[Row]
    validation: list[Row]
    test: list[Row]
    warnings: list[RunWarning] = field(default_factory=list)
    test_groups: dict[str, int] = field(default_factory=dict)

    def by_name(self) -> dict[Split, list[Row]]:
        return {"training": self.training, "validation": self.validation, "test": self.test}

    def to_json(self) -> Json:
        ids = {name: [row.id for row in rows] for name, rows in self.by_name().items()}
        warnings = [vars(warning) for warning in self.warnings]
        return ids | {"warnings": warnings, "test_groups": self.test_groups}


def read_rows(task: Task, training_set: Any, validation_set: Any, test_set: Any) -> Splits:
    """The rows as the user gave them, checked and identified by content."""
    if isinstance(validation_set, str) and validation_set == "reuse_training":
        validation_set = None
    sets: dict[Split, Any] = {"validation": validation_set, "test": test_set}
    training = checked_rows(task, training_set, "training", "training_set")
    task.adapter.reader.require_field((row.datum for row in training), "training row")
    validation, test = (
        [] if data is None else checked_rows(task, data, split, f"{split}_set")
        for split, data in sets.items()
    )
    return Splits(training, validation, test)


def make_splits(
    task: Task, given: Splits, *, hold_out: bool, max_calls: int | None = None
) -> Splits:
    """Remove leaks between the given splits and, with `hold_out`, split the training rows.

    The validation set is kept small enough for a search of `max_calls` rollouts.
    """
    splits = Splits(given.training, given.validation, given.test)
    splits.validation = _drop_overlap(splits, "validation", given.test)
    splits.training = _drop_overlap(splits, "training", given.validation + given.test)
    _report_near_duplicates(task, splits)
    if hold_out:
        _hold_out(task, splits, max_calls)
    if not splits.validation:
        splits.validation = _in_split(splits.training, "validation")
        message = "The winner was chosen on the training rows, so its score is too optimistic."
        splits.warnings.append(RunWarning("validation_set_reuses_training", message))
    return splits


def restore_splits(task: Task, given: Splits, stored: Json) -> Splits:
    """The splits that a run began with, whatever the budget and the test set are now."""
    rows = {row.id: row for row in given.training + given.validation}
    training, validation = (
        [rows[id] for id in stored[name]] for name in ("training", "validation")
    )
    splits = Splits(
        _in_split(training, "training"),
        _in_split(validation, "validation"),
        given.test or _in_split([rows[id] for id in stored["test"] if id in rows], "test"),
        [RunWarning(**warning) for warning in stored["warnings"]],
        stored.get("test_groups", {}),
    )
    splits.test = _drop_overlap(splits, "test", training + validation)
    if given.test and [row.id for row in splits.test] != stored["test"]:
        splits.warnings = [each for each in splits.warnings if each.code != "near_duplicates"]
        own = splits.validation if given.validation else []  # else they are training rows
        searched = splits.training if given.validation else distinct(training + validation)
        _report_near_duplicates(task, Splits(searched, own, splits.test, splits.warnings))
    if any(row.id not in splits.test_groups for row in splits.test):
        splits.test_groups = groups_of(
            task, distinct(given.training + given.validation + given.test)
        )
    return splits


def checked_rows(task: Task, data: Any, split: Split, name: str) -> list[Row]:
    """The rows of the argument called `name`, checked and identified by content."""
    name_row = field_or_function(task.instance_id)
    rows = []
    for index, datum in enumerate(listed(data, name)):
        try:
            task.adapter.check_row(datum)
            rows.append(Row(identity(datum, name_row), split, datum))
        except Exception as error:
            cause = error if isinstance(error, SetupError) else repr(error)
            row = option(f"{name}[]", index)
            raise SetupError(f"{row} cannot be used: {cause}") from error
    if not rows:
        raise SetupError(f"{option(name)} is empty.")
    if name_row and len({str(name_row(row.datum)) for row in rows}) < len(rows):
        raise SetupError(f"{option('instance_id')} gives two rows of {option(name)} the same id.")
    return rows


def groups_of(task: Task, rows: list[Row]) -> dict[str, int]:
    """The number of each row's group, by its id: by `group_by`, or else by near-duplicate text."""
    return _group_numbers(rows, _grouping(task, rows), range(len(rows)))


def distinct(rows: list[Row]) -> list[Row]:
    """The rows without their exact repeats."""
    return list({row.id: row for row in rows}.values())


def sample_rows(rows: Sequence[Row], count: int) -> list[Row]:
    """A pseudo-random sample by id, in the rows' order. It is a subset of every larger sample."""
    chosen = set(sorted(rows, key=lambda row: row.id)[:count])
    return [row for row in rows if row in chosen]


def _in_split(rows: list[Row], split: Split) -> list[Row]:
    return [row if row.split == split else replace(row, split=split) for row in rows]


def _drop_overlap(splits: Splits, split: Split, others: list[Row]) -> list[Row]:
    rows, taken = splits.by_name()[split], {row.id for row in others}
    kept = [row for row in rows if row.id not in taken]
    if rows and not kept:
        reuse = python_only(' To allow that, pass validation_set="reuse_training".')
        advice = reuse if split == "training" else ""
        raise SetupError(f"Every {split} row is also in another split.{advice}")
    if dropped := len(rows) - len(kept):
        message = f"{dropped} {split} row(s) were dropped: they are also in another split."
        splits.warnings.append(RunWarning("duplicate_rows_dropped", message))
    return kept


def _grouping(task: Task, rows: list[Row]) -> Grouping:
    return Grouping.of([row.datum for row in rows], task.adapter.reader, task.group_by)


def _group_numbers(rows: list[Row], grouping: Grouping, wanted: Sequence[int]) -> dict[str, int]:
    numbers = {grouping.groups[index]: index for index in wanted}
    return {rows[index].id: numbers[grouping.groups[index]] for index in wanted}


def _report_near_duplicates(task: Task, splits: Splits) -> None:
    if not splits.validation and not splits.test:
        return
    rows = splits.training + splits.validation + splits.test
    places = consecutive(splits.by_name().values())
    grouping = _grouping(task, rows)
    splits.test_groups = _group_numbers(rows, grouping, places[-1])
    if leaked := len(grouping.leaks(places)):
        message = (
            f"{leaked} held-out row(s) have a near-duplicate, or a row of their group, in "
            "another split, so scores may overstate what new rows will get."
            + python_only(" textopt.check_splits lists them.")
        )
        splits.warnings.append(RunWarning("near_duplicates", message))


def _hold_out(task: Task, splits: Splits, max_calls: int | None) -> None:
    rows = distinct(splits.training)
    grouping = _grouping(task, rows)
    count = len(set(grouping.groups))
    if count < _MIN_GROUPS_TO_SPLIT:
        return
    three_ways = not splits.test and count >= _MIN_GROUPS_FOR_TEST
    test_size = min(_MAX_HELD_OUT, len(rows) // 4) if three_ways else 0
    validation_size = min(_MAX_HELD_OUT, len(rows) // 4 if three_ways else len(rows) * 2 // 5)
    if max_calls is not None:
        validation_size = min(
            validation_size, max(MIN_HELD_OUT, max_calls // VALIDATIONS_PER_BUDGET)
        )
    assigned = grouping.assign([test_size, validation_size], task.seed)
    test, validation, training = ([rows[index] for index in indexes] for indexes in assigned)
    if not validation:  # no group is small enough to hold out
        return
    notes = describe_missing(
        grouping.missing_classes(
            dict(zip(("test", "validation", "training"), assigned, strict=True))
        )
    )
    if repeats := len(splits.training) - len(rows):
        notes.insert(0, f"{repeats} exact repeat(s) were removed.")
    splits.training, splits.validation = training, _in_split(validation, "validation")
    splits.test = splits.test or _in_split(test, "test")
    splits.test_groups |= _group_numbers(rows, grouping, assigned[0])
    message = (
        f"The rows were split by group into {len(training)} for training, {len(validation)} for "
        f"validation and {len(test) or 'none'} for the test."
    )
    splits.warnings.append(RunWarning("split_automatically", " ".join([message, *notes])))
