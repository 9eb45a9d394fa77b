"""Finds the failures that are worth a reflection, and deals them out."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from textopt_core.engine.search import Search
from textopt_core.optimizers.racing.blame import Blame
from textopt_core.optimizers.racing.ledger import Entry, Ledger
from textopt_core.protocols.records import Row

FAILURES_EACH = 4
_PASSES_EACH = 4
_RERUNS = 6
_MOST_SHOWINGS = 6
_WAVES = 3
_SHOWINGS_WHILE_FRESH = 2


class Brief(NamedTuple):
    """What one reflection is about."""

    component: str
    failures: list[Entry]
    passes: list[Entry]


async def scout(ledger: Ledger, wanted: int) -> list[Entry]:
    """Run the leader until `wanted` persistent failures are known, or looking no longer pays."""
    for wave in range(_WAVES):
        persistent = set(ledger.persistent())
        known = ledger.failing()
        missing = wanted - sum(entry.shown.total() < _SHOWINGS_WHILE_FRESH for entry in persistent)
        if missing <= 0:
            break
        doubtful = [e for e in known if e not in persistent and _is_open(e)]
        again = [entry.row for entry in doubtful if not entry.stale][:missing]
        rate = (len(known) + 1) / (len(ledger.entries) + 2)
        count = min(math.ceil((missing - len(again) / 2) / rate), 6 * wanted, ledger.spare() // 2)
        new = ledger.take_unseen(count)
        stale = [entry.row for entry in doubtful if entry.stale][: count - len(new)]
        rows = again + new + stale
        if not wave:  # these show the noise, and what has broken since it was last seen
            rows += _longest_unseen(ledger, _RERUNS if ledger.unseen else min(count, 3 * _RERUNS))
        if not rows:
            break
        await ledger.look(rows)
    if ledger.needs_noise_probe:
        await ledger.look(list(ledger.entries)[:_RERUNS])
    while len(found := list(filter(_is_open, ledger.persistent()))) < wanted / 2:
        if not ledger.lower_the_bar():
            break
    return found


def _longest_unseen(ledger: Ledger, count: int) -> list[Row]:
    passing = sorted(ledger.passing(), key=lambda entry: (not entry.stale, entry.seen_at))
    return [entry.row for entry in passing[:count]]


def deal_briefs(
    search: Search, ledger: Ledger, blame: Blame, failures: list[Entry], most: int
) -> list[Brief]:
    """Briefs with `most` failures between them, each with the passes most like its own."""
    by_component = defaultdict(list)
    for entry in _most_urgent(search, failures, most):
        by_component[blame.culprit(entry)].append(entry)
    passing = list(filter(ledger.is_guard, ledger.passing()))
    briefs = []
    for component, entries in by_component.items():
        count = max(1, round(len(entries) / FAILURES_EACH))
        for own in (entries[start::count] for start in range(count)):
            words = frozenset[str]().union(*(ledger.inputs.words[entry] for entry in own))
            closeness = ledger.inputs.closeness(words)
            alike = sorted((e for e in passing if e not in own), key=lambda e: -closeness.get(e, 0))
            briefs.append(Brief(component, own, alike[:_PASSES_EACH]))
            for entry in own:
                entry.shown[component] += 1
    return briefs


def _is_open(entry: Entry) -> bool:
    """A row that many revisions could not fix may well have a wrong label."""
    return entry.shown.total() < _MOST_SHOWINGS * max(1, len(entry.shown))


def _most_urgent(search: Search, failures: list[Entry], count: int) -> list[Entry]:
    """The worst failures, with those that reflections have seen before further back."""
    scale = search.scale

    def urgency(entry: Entry) -> float:
        # While all scores are alike, only a row with none falls short, and that by a hair.
        shortfall = (scale.high - entry.level) / scale.span
        weight = 1 + (shortfall > 0) if scale.is_flat else shortfall or 1
        return weight * 0.85 ** entry.shown.total()

    return sorted(search.rng.sample(failures, len(failures)), key=urgency, reverse=True)[:count]
