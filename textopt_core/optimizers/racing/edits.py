"""A revision as separate edits, so that each can be kept or dropped on its own."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from textopt_core.optimizers.racing.words import Index, Words, changed_words, words_of

# A code block, a sentence or the rest of a line, with the space before it.
_PASSAGE = re.compile(r"\s*(?:```.*?```|[^\n]*?[^\W\d]{3}[.!?](?= +[A-Z])|[^\n]*\S)", re.DOTALL)
_SAME_PASSAGE = 0.5
_MOST_ADDITIONS = 6


@dataclass(frozen=True)
class Edit:
    """Adds a passage after number `at`, or removes or replaces that one.

    With `at` None it replaces the whole text: too little of the old was left to speak of edits.
    `order` tells apart two additions of the same passage at one place.
    """

    component: str
    at: int | None
    old: str = ""
    new: str = ""
    order: int = 0

    @cached_property
    def words(self) -> Words:
        return changed_words(self.old, self.new)


@lru_cache(maxsize=64)
def passages(text: str) -> tuple[str, ...]:
    return tuple(_PASSAGE.findall(text))


@lru_cache(maxsize=64)
def passage_set(text: str) -> frozenset[str]:
    """The passages without the space before them."""
    return frozenset(map(str.strip, passages(text)))


def edits_between(component: str, before: str, after: str) -> list[Edit]:
    """What `after` adds, removes and rewords. Moving a passage is no edit."""
    old, new = passages(before), passages(after)
    origin = _match(old, new)
    if 3 * sum(len(old[at]) for at in origin.values()) < len(before.strip()):
        return [Edit(component, None, before, after)]
    edits, at = [], -1
    for number, passage in enumerate(new):
        if number not in origin:
            edits.append(Edit(component, at, new=passage, order=number))
        elif old[at := origin[number]].strip() != passage.strip():
            edits.append(Edit(component, at, old[at], passage))
    kept = set(origin.values())
    edits += [Edit(component, at, gone) for at, gone in enumerate(old) if at not in kept]
    return _in_blocks(edits) if sum(not edit.old for edit in edits) > _MOST_ADDITIONS else edits


def clash(first: Edit, second: Edit) -> bool:
    """Whether two different edits cannot both be made."""
    if first.component != second.component or first == second:
        return False
    return None in (first.at, second.at) or bool(first.old and second.old and first.at == second.at)


def edited(texts: Mapping[str, str], edits: Iterable[Edit]) -> dict[str, str]:
    """The texts that these edits change, after the change. No two edits may clash."""
    by_component = defaultdict(list)
    for edit in edits:
        by_component[edit.component].append(edit)
    return {name: _apply(texts[name], own) for name, own in by_component.items()}


def _in_blocks(edits: list[Edit]) -> list[Edit]:
    """Many new lines in a row are one piece of writing, such as a list, and are judged as one."""
    blocks: list[Edit] = []
    for edit in edits:
        last = blocks[-1] if blocks else None
        if last and not last.old and not edit.old and last.at == edit.at:
            blocks[-1] = replace(last, new=last.new + edit.new)
        else:
            blocks.append(edit)
    return blocks


def _apply(text: str, edits: list[Edit]) -> str:
    if edits[0].at is None:
        return edits[0].new
    slots = ["", *passages(text)]
    # Replacements first, so that additions follow them.
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: not edit.old):
        place = (edit.at or 0) + 1
        if edit.old:
            slots[place] = _space_before(edit.old) + edit.new.lstrip() if edit.new else ""
        else:
            slots[place] += _set_apart(edit.new)
    body = "".join([slots[0], *map(_set_apart, slots[1:2]), *slots[2:]]).strip()
    return _space_before(text) + body + text[len(text.rstrip()) :]


def _set_apart(passage: str) -> str:
    return f"\n{passage}" if passage and not passage[0].isspace() else passage


def _space_before(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _match(old: tuple[str, ...], new: tuple[str, ...]) -> dict[int, int]:
    """For each new passage that repeats or rewords an old one, the old one's number."""
    places = defaultdict(list)
    for at, passage in enumerate(map(str.strip, old)):
        places[passage].append(at)
    origin = {n: places[p].pop(0) for n, p in enumerate(map(str.strip, new)) if places[p]}
    free = set(range(len(old))) - set(origin.values())
    if not free:
        return origin
    index: Index[int] = Index()
    for number, passage in enumerate(old + new):
        index.put(number, words_of(passage))
    weights = [index.weight(words) for words in index.words.values()]
    pairs = [
        (-likeness, number, at)
        for number, passage in enumerate(new)
        if number not in origin
        for at, shared in index.closeness(words_of(passage)).items()
        if at in free
        and (likeness := 2 * shared / (weights[at] + weights[len(old) + number])) >= _SAME_PASSAGE
    ]
    for _, number, at in sorted(pairs):
        if number not in origin and at in free:
            origin[number] = at
            free.remove(at)
    return origin
