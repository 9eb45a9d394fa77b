"""Deals rows into splits so that no family of rows lands on both sides, and checks splits."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import Any

from textopt_core.errors import SetupError
from textopt_core.measurement.near_duplicates import near_duplicate_groups
from textopt_core.protocols.rows import RowKey, RowReader, field_or_function
from textopt_core.utils.formatting import quoted
from textopt_core.utils.json_values import JsonConverter, as_text
from textopt_core.utils.options import option


@dataclass(frozen=True)
class Grouping:
    """The group and the label of each row. A label is None where a row has no answer.

    `are_twins` says whether two rows of one group give each other away. Those that only a chain of
    near-duplicates joins do not.
    """

    groups: Sequence[Hashable]
    labels: Sequence[str | None]
    are_twins: Callable[[int, int], bool] = lambda one, other: True

    @classmethod
    def of(cls, data: Sequence[Any], reader: RowReader, group_by: RowKey | None) -> Grouping:
        labels = labels_of(data, reader)
        if group_of := field_or_function(group_by):
            return cls([_hashable(group_of(datum)) for datum in data], labels)
        groups, are_twins = near_duplicate_groups([reader.input(datum) for datum in data], labels)
        return cls(groups, labels, are_twins)

    def class_groups(self) -> Counter[str]:
        """How many groups each class has. Empty if the answers are free text."""
        pairs = dict.fromkeys(zip(self.labels, self.groups, strict=True))
        counts = Counter(label for label, _ in pairs if label is not None)
        return counts if are_classes(counts, counts.total()) else Counter()

    def assign(self, sizes: Sequence[int], seed: int) -> list[list[int]]:
        """Indexes for splits of at most `sizes` rows, then for one more split with all the rest.

        Groups stay whole, and each split gets the labels in about their overall proportions.
        """
        members: dict[Hashable, list[int]] = defaultdict(list)
        for index, group in enumerate(self.groups):
            members[group].append(index)
        left = list(members.values())
        random.Random(seed).shuffle(left)
        has_classes = are_classes({self.labels[family[0]] for family in left}, len(left))
        splits = []
        for done, size in enumerate(sizes, 1):
            later = 1 + sum(map(bool, sizes[done:]))
            taken: set[int] = set()
            for family in self._spread(left, size, later) if has_classes else left:
                if len(taken) + len(family) <= size:
                    taken.update(family)
            splits.append(sorted(taken))
            left = [family for family in left if family[0] not in taken]
        return [*splits, sorted(index for family in left for index in family)]

    def _spread(self, left: list[list[int]], size: int, later: int) -> list[list[int]]:
        """An order in which each prefix has the classes in proportion, and leaves some of each."""
        classes = defaultdict(list)
        for family in left:
            classes[self.labels[family[0]]].append(family)
        placed = []
        for own in classes.values():
            rows, before = sum(map(len, own)), 0
            for count, family in enumerate(own[:-1], 1):
                position = (before + len(family) / 2) / rows
                if len(own) - count < later:
                    position += 1  # a later split needs it
                elif count == 1 and len(classes) * 2 <= size:
                    position -= 1  # there is room for even the rarest class
                placed.append((position, family))
                before += len(family)
        return [family for _, family in sorted(placed, key=lambda pair: pair[0])]

    def leaks(self, splits: Iterable[Collection[int]]) -> list[tuple[int, int]]:
        """Each row that has a twin of its group in an earlier split, with that twin."""
        earlier: dict[Hashable, list[int]] = defaultdict(list)
        found = []
        for split in splits:
            for index in split:
                twins = (i for i in earlier[self.groups[index]] if self.are_twins(i, index))
                found += [(index, twin) for twin in islice(twins, 1)]
            for index in split:
                earlier[self.groups[index]].append(index)
        return found

    def missing_classes(self, splits: Mapping[str, Collection[int]]) -> dict[str, list[str]]:
        """The classes that each split lacks, for the splits that have rows and lack any."""
        classes = self.class_groups().keys()
        missing = {
            name: sorted(classes - {self.labels[index] for index in split})
            for name, split in splits.items()
            if split
        }
        return {name: labels for name, labels in missing.items() if labels}


def consecutive(sets: Iterable[Collection[Any]]) -> list[range]:
    """The indexes of each set's rows, once the sets are put end to end."""
    return [range(*ends) for ends in pairwise(accumulate(map(len, sets), initial=0))]


def labels_of(data: Iterable[Any], reader: RowReader) -> list[str | None]:
    plain = JsonConverter()
    answers = map(reader.expected, data)
    return [None if answer is None else as_text(plain(answer)) for answer in answers]


def are_classes(distinct_answers: Collection[Any], rows: int) -> bool:
    """Whether answers recur. Free-text answers are not classes."""
    return len(distinct_answers) * 2 <= rows


def describe_missing(missing: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"The {name} set has no row of {quoted(labels)}." for name, labels in missing.items()]


def _hashable(group: Hashable) -> Hashable:
    try:
        hash(group)
    except TypeError:
        message = f"{option('group_by')} must give each row a hashable value, not {group!r}."
        raise SetupError(message) from None
    return group
