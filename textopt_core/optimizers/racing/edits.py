"""A revision as separate edits, so that each can be kept or dropped on its own."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby

from textopt_core.engine.replies import spaced_like
from textopt_core.optimizers.racing.passages import (
    is_frame,
    joined,
    lead,
    passages,
    renumbered_like,
    starts_line,
    unpaired_tags,
    with_lead,
    wording,
)
from textopt_core.optimizers.racing.words import (
    LINES_REMEMBERED,
    Index,
    Words,
    changed_words,
    words_of,
)

_SAME_PASSAGE = 0.5
_MOST_ADDITIONS = 6
_passage_words = lru_cache(LINES_REMEMBERED)(words_of)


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
        return changed_words(wording(self.old), wording(self.new))

    @property
    def stands_alone(self) -> bool:
        """Whether it can be made without the edit that opens or closes its tag."""
        return self.at is None or unpaired_tags(self.old) == unpaired_tags(self.new)


def edits_between(component: str, before: str, after: str) -> list[Edit]:
    """What `after` adds, removes and rewords. Moving or renumbering a passage is no edit."""
    old, new = passages(before), passages(after)
    origin = _match(list(map(wording, old)), list(map(wording, new)))
    if 3 * sum(len(old[at]) for at in origin.values()) < len(before.strip()):
        return [Edit(component, None, before, after)]
    edits: list[Edit] = []
    at = -1
    for number, passage in enumerate(new):
        if number in origin:
            if wording(old[at := origin[number]]) != wording(passage):
                edits.append(Edit(component, at, old[at], passage))
        elif starts_line(passage) or number - 1 in origin or not starts_line(edits[-1].new):
            edits.append(Edit(component, at, new=passage, order=number))
        else:  # the sentences of a new line go together
            edits[-1] = replace(edits[-1], new=edits[-1].new + passage)
    kept = set(origin.values())
    edits += [Edit(component, at, gone) for at, gone in enumerate(old) if at not in kept]
    return _in_blocks(edits)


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
    return {name: _apply(texts[name], tuple(own)) for name, own in by_component.items()}


def _in_blocks(edits: list[Edit]) -> list[Edit]:
    """New lines in a row are judged as one if they are many, or a table, or have their own tags."""
    are_many = sum(not edit.old for edit in edits) > _MOST_ADDITIONS
    blocks: list[Edit] = []
    for (is_change, _), group in groupby(edits, lambda edit: (bool(edit.old), edit.at)):
        run = list(group)
        block = replace(run[0], new="".join(edit.new for edit in run))
        is_one = not is_change and (are_many or any(is_frame(edit.new) for edit in run))
        blocks += [block] if is_one and block.stands_alone else run
    return blocks


@lru_cache(maxsize=16)
def _apply(text: str, edits: tuple[Edit, ...]) -> str:
    if edits[0].at is None:
        return edits[0].new
    old = passages(text)
    changes = {edit.at: edit.new for edit in edits if edit.old}
    additions = defaultdict(list)
    # What goes on with a line comes before the lines that are put under it.
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: starts_line(edit.new)):
        if not edit.old:
            additions[edit.at].append(edit.new)
    # `vacant` is the lead of the passages just removed, which the next one takes over.
    parts, vacant = list(additions[-1]), ""
    touched = {*changes, *additions}
    for at, passage in enumerate(old):
        if not vacant and at not in touched and at - 1 not in touched:
            own = [passage]
        elif at in changes and not changes[at]:
            vacant = _wider(vacant, lead(passage))
            own = additions[at]
        else:
            kept = with_lead(lead(passage), changes[at]) if at in changes else passage
            if not starts_line(kept) and any(map(starts_line, additions[at - 1])):
                kept = with_lead("\n", kept)
            own = [kept, *additions[at]]
        if own and vacant:
            own[0], vacant = with_lead(_wider(vacant, lead(own[0])), own[0]), ""
        parts += own
    return spaced_like(text, renumbered_like(text, joined(parts)))


def _wider(vacant: str, own: str) -> str:
    """The lead of a passage that follows a removed one, whose line or paragraph it now starts."""
    if "\n" not in own:
        return vacant or own
    return "\n" * (vacant.count("\n") - own.count("\n")) + own


def _repeats(old: list[str], new: list[str]) -> dict[int, int]:
    """For each new passage that repeats an old one, the old one's number.

    One that stands several times, as a tag does, is told from its twins by its neighbours.
    """
    places: dict[str, deque[int]] = defaultdict(deque)
    for at, passage in enumerate(old):
        places[passage].append(at)
    counts = Counter(new)
    origin = {n: places[p][0] for n, p in enumerate(new) if counts[p] == len(places[p]) == 1}
    free = set(range(len(old))) - set(origin.values())
    for step in (1, -1):
        for number in range(len(new))[::step]:
            if number not in origin and number - step in origin:
                at = origin[number - step] + step
                if at in free and old[at] == new[number]:
                    origin[number] = at
                    free.remove(at)
    for number, passage in enumerate(new):
        while number not in origin and places[passage]:
            if (at := places[passage].popleft()) in free:
                origin[number] = at
    return origin


def _match(old: list[str], new: list[str]) -> dict[int, int]:
    """For each new passage that repeats or rewords an old one, the old one's number."""
    origin = _repeats(old, new)
    free = set(range(len(old))) - set(origin.values())
    if not free:
        return origin
    index: Index[int] = Index()
    for number, passage in enumerate(old + new):
        index.put(number, _passage_words(passage))
    unmatched = [len(old) + number for number in range(len(new)) if number not in origin]
    weights = {at: index.weight(index.words[at]) for at in [*free, *unmatched]}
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
