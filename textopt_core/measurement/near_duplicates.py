"""Finds the rows that say the same thing in nearly the same words, in about linear time."""

from __future__ import annotations

import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from textopt_core.protocols.rows import fields_of
from textopt_core.utils.json_values import JsonConverter, as_text

# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[-+*/<>={_UNSPACED}]")
_PROSE = re.compile(rf"\S\s+\S|[{_UNSPACED}]")
_SAMPLE = 200
# Texts are joined at the first of these similarities that does not join a whole template.
_SIMILARITIES = (0.55, 0.7, 0.85)
# In a smaller set every word would seem common, so words are weighed as in one of this size.
_FEW_ROWS = 30
# A text enters the sorted list this many times, by this many words, and meets this many others.
_SUFFIXES, _SUFFIX_WORDS, _NEIGHBOURS = 4, 8, 3
# A family of texts is seldom a template up to the first size, and always one beyond the second.
_SMALL_FAMILY, _LARGEST_FAMILY = 6, 25
_MOST_COPIES = 100


def words_of(text: str) -> list[str]:
    """A text less its case, punctuation and spacing."""
    return _WORD.findall(text.casefold())


def main_texts(inputs: Sequence[Any]) -> list[str]:
    """Each input's field with the most distinct prose: no id or preamble hides a duplicate."""
    prose: dict[str, set[str]] = defaultdict(set)
    for each in inputs[:: max(1, len(inputs) // _SAMPLE)]:
        for name, value in (fields_of(each) or {}).items():
            if isinstance(value, str) and _PROSE.search(value):
                prose[name].add(value)
    main = max(prose, key=lambda name: sum(map(len, prose[name])), default=None)
    if main is not None and len(prose[main]) * 4 < min(len(inputs), _SAMPLE):
        main = None  # too few values to be what tells rows apart
    plain = JsonConverter()
    return [as_text(plain((fields_of(each) or {}).get(main or "", each))) for each in inputs]


def near_duplicate_groups(
    inputs: Sequence[Any], labels: Sequence[Hashable]
) -> tuple[list[Hashable], Callable[[int, int], bool]]:
    """For each input, a key that it shares with its near-duplicates, and theirs in turn.

    Also a test of whether two inputs of one family, by index, are themselves near-duplicates.
    """
    keys = [" ".join(words_of(text)) or text for text in main_texts(inputs)]
    texts = sorted(set(keys))  # so that the order of the rows does not matter
    numbers = {text: number for number, text in enumerate(texts)}
    text_of = [numbers[key] for key in keys]
    pairs = list(_similar_pairs(texts))
    family_of = _join(texts, pairs, dict(zip(text_of, labels, strict=True)))
    linked = {pair[:2] for pair in pairs if pair[0] in family_of}
    copies, plain = Counter(text_of), JsonConverter()

    def are_twins(one: int, other: int) -> bool:
        pair = text_of[one], text_of[other]
        return pair[0] == pair[1] or pair in linked or pair[::-1] in linked

    # A text that very many rows share is boilerplate: their other fields tell them apart.
    return [
        family_of.get(text, text) if copies[text] <= _MOST_COPIES else as_text(plain(given))
        for text, given in zip(text_of, inputs, strict=True)
    ], are_twins


def _join(
    texts: list[str], pairs: list[tuple[int, int, float]], label_of: dict[int, Hashable]
) -> dict[int, int]:
    """For each text that has near-duplicates, the text that names its family."""
    class_sizes = Counter(label_of.values())

    def is_template(members: list[int]) -> bool:
        """Whether these are too many to be one row reworded, and would starve a split."""
        size, shares = len(members), Counter(label_of[member] for member in members)
        if size > min(_LARGEST_FAMILY, max(_SMALL_FAMILY, len(texts) // 10)):
            return True
        if size > 3 and max(shares.values()) * 3 <= size * 2:  # a rewording keeps its answer
            return True
        if all(count * 3 <= class_sizes[label] for label, count in shares.items()):
            return False
        only_numbers_differ = len({re.sub(r"\d+", "", texts[member]) for member in members}) == 1
        return size > _SMALL_FAMILY or only_numbers_differ

    family_of: dict[int, int] = {}
    for least in _SIMILARITIES:
        pairs = [pair for pair in pairs if pair[2] >= least and pair[0] not in family_of]
        for members in _connected(pairs):
            if not is_template(members):
                family_of.update(dict.fromkeys(members, members[0]))
    return family_of


def _similar_pairs(texts: list[str]) -> Iterator[tuple[int, int, float]]:
    """Pairs with their Jaccard similarity, in which rare words weigh most and a template's nothing.

    Sorted by their rarest words, similar texts are neighbours. Each is entered again without its
    first few, in case its twin lacks those.
    """
    bags = [tuple(map(sys.intern, dict.fromkeys(text.split()))) for text in texts]
    counts = Counter(chain.from_iterable(bags))
    rank = {word: place for place, word in enumerate(sorted(counts, key=counts.__getitem__))}
    rows = max(len(texts), _FEW_ROWS)
    weight = [math.log(rows / counts[word]) for word in rank].__getitem__
    unshared = sum(count == 1 for count in counts.values())
    # Less than this in common, and some other row would have it too by chance.
    telling = math.log(rows) + 1
    shared, totals, entries = {}, {}, []
    for index, bag in enumerate(bags):
        ranks = sorted(map(rank.__getitem__, bag))
        own = tuple([place for place in ranks if place >= unshared])
        total = sum(map(weight, ranks))
        if sum(map(weight, own)) >= max(telling, _SIMILARITIES[0] * total):
            shared[index], totals[index] = own, total
            starts = range(min(_SUFFIXES, len(own)))
            entries += [(*own[start : start + _SUFFIX_WORDS], -index - 1) for start in starts]
    entries.sort()
    order = [-entry[-1] - 1 for entry in entries]
    for place, one in enumerate(order):
        words = set(shared[one])
        for other in order[place + 1 : place + 1 + _NEIGHBOURS]:
            common = sum(map(weight, words.intersection(shared[other])))
            if common >= telling and one != other:
                similarity = common / (totals[one] + totals[other] - common)
                if similarity >= _SIMILARITIES[0]:
                    yield one, other, similarity


def _connected(pairs: Iterable[tuple[int, int, float]]) -> Iterator[list[int]]:
    """The connected components. With scipy's, splitting would have to import it."""
    links = defaultdict(list)
    for one, other, _ in pairs:
        links[one].append(other)
        links[other].append(one)
    while links:
        first, reached = links.popitem()
        members = [first]
        while reached:
            if (member := reached.pop()) in links:
                members.append(member)
                reached += links.pop(member)
        yield members
