"""Which texts are about the same thing, judged by the uncommon words that they share."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import lru_cache
from typing import Generic, TypeAlias, TypeVar

K = TypeVar("K", bound=Hashable)
Words: TypeAlias = frozenset[str]

# Scripts that put no space between words are taken a character at a time.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")
_COMMON = 0.6
# Each revision repeats nearly all the lines of its parent.
LINES_REMEMBERED = 10_000


def words_of(text: str) -> Words:
    return frozenset(_WORD.findall(text.casefold()))


@lru_cache(maxsize=LINES_REMEMBERED)
def phrase_of(text: str) -> str:
    """The words in order, with a space on both sides of each."""
    return " ".join(["", *_WORD.findall(text.casefold()), ""])


def changed_words(before: str, after: str) -> Words:
    """The words that one text has more often than the other."""
    old, new = (Counter(_WORD.findall(text.casefold())) for text in (before, after))
    return frozenset((old - new) + (new - old))


class Index(Generic[K]):
    """Texts by their words. A word weighs more the fewer texts have it."""

    def __init__(self) -> None:
        self.words: dict[K, Words] = {}
        self._having: dict[str, dict[K, None]] = defaultdict(dict)

    def put(self, key: K, words: Words) -> None:
        before = self.words.get(key, frozenset())
        for word in before - words:
            del self._having[word][key]
        for word in words - before:
            self._having[word][key] = None
        self.words[key] = words

    def remove(self, key: K) -> None:
        self.put(key, frozenset())
        del self.words[key]

    def weight(self, words: Words) -> float:
        """The total weight of those of the words that some texts have, but not most."""
        # fsum is exact, so the order of a set, which differs between processes, cannot matter.
        return math.fsum(map(self._weight, words))

    def closeness(self, words: Words) -> dict[K, float]:
        """For each text with an uncommon word in common, the weight of those that it has."""
        shared: dict[K, float] = defaultdict(float)
        for word in sorted(words):
            if weight := self._weight(word):
                for key in self._having[word]:
                    shared[key] += weight
        return shared

    def _weight(self, word: str) -> float:
        count = len(self._having.get(word, ()))
        is_uncommon = 0 < count <= _COMMON * len(self.words) + 1
        return math.log((len(self.words) + 1) / count) if is_uncommon else 0.0
