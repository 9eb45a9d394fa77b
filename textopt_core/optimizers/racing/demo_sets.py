"""The sets of few-shot examples that the racing search tries."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from textopt_core.engine.search.search import Search
from textopt_core.optimizers import demos
from textopt_core.optimizers.racing.history import TrainingHistory
from textopt_core.protocols.demos import Demo, format_demos
from textopt_core.protocols.records import Outcome, Row

MOST_DEMOS, _MOST_A_CLASS = 48, 4
_MOST_HARVESTED = 12


async def labelled_set(
    search: Search, rows: Sequence[Row], known: Mapping[Row, Outcome], most_rollouts: int
) -> demos.DemoSet:
    """Some of the rows with their reference answers, the same number of each class."""
    groups = demos.by_label(search, rows)
    chosen = demos.rows_in_turn(search, groups, min(MOST_DEMOS, _MOST_A_CLASS * len(groups)))
    found = await demos.labelled_set(search, search.seed, chosen, known, most_rollouts)
    return _fitted(search, found)


def harvested_set(search: Search, outcomes: Iterable[Outcome]) -> demos.DemoSet:
    """Demos for every step, from a sample of the rollouts that scored best."""
    shuffled = list(outcomes)
    search.rng.shuffle(shuffled)
    return _fitted(search, demos.harvested_set(search, shuffled, _MOST_HARVESTED))


def revised(search: Search, history: TrainingHistory) -> demos.DemoSet:
    """The leader's demos, led by the answers to rows that it fails, or else by its best rollouts.

    Half of the failures are left out, since a demo is never sent with the row that it came from.
    """
    failures, passes = history.failures(), history.passes(2 * _MOST_HARVESTED)
    failures = search.rng.sample(failures, (len(failures) + 1) // 2)
    harvested, found = harvested_set(search, passes), {}
    for name, own in demos.blocks_of(search, history.leader).items():
        fixes = (demos.labelled_demo(search, name, each.row, each) for each in failures)
        new = list(filter(None, fixes)) or harvested.get(name, [])
        origins = set(map(search.origin_of, own))
        if new := [demo for demo in new if demo.origin not in origins][:_MOST_HARVESTED]:
            found[name] = new + own
    return _fitted(search, found)


def _fitted(search: Search, found: demos.DemoSet) -> demos.DemoSet:
    """Of each component's demos, the first that fit, in random order."""
    fitted: demos.DemoSet = {}
    for name, candidates in found.items():
        room = search.room_for_demos(name)
        kept: list[Demo] = []
        for demo in candidates:
            if (size := len(format_demos([demo])) + 1) <= room and len(kept) < MOST_DEMOS:
                kept.append(demo)
                room -= size
        if kept:
            fitted[name] = search.rng.sample(kept, len(kept))
    return fitted
